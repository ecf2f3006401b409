"""Make the writers of Prefect's SQLite database wait their turn.

Prefect begins most transactions as DEFERRED. One that reads and then writes fails at once, whatever
the busy timeout, if any other has written in between, and its request gets a 503. Runs write all
the time: logs, events, heartbeats and progress. An IMMEDIATE transaction takes the write lock
first, and waits for it. Requests that only read begin no transaction, and never wait.
"""

from contextlib import AbstractAsyncContextManager

from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import set_database_config
from prefect.settings import get_current_settings
from sqlalchemy.ext.asyncio import AsyncSession, AsyncSessionTransaction


class _ImmediateTransactions(AioSqliteConfiguration):
    def begin_transaction(  # type: ignore[override]
        self, session: AsyncSession, with_for_update: bool = False
    ) -> AbstractAsyncContextManager[AsyncSessionTransaction]:
        return super().begin_transaction(session, with_for_update=True)


def use_immediate_transactions() -> None:
    url = get_current_settings().server.database.connection_url
    if url and url.get_secret_value().startswith("sqlite"):
        set_database_config(_ImmediateTransactions(url.get_secret_value()))
