"""The server process of `bertsmith up`: Prefect's API and UI, and our pages, on one port."""

import sys

import uvicorn
from prefect.server.api.server import create_app
from prefect.settings import get_current_settings
from starlette.routing import Mount
from starlette.types import Receive, Scope, Send

from bertsmith.orchestration.sqlite import use_immediate_transactions
from bertsmith.report import server
from bertsmith.runtime.running_up import PAGES_PATH
from bertsmith.runtime.startup import raise_gc_threshold
from bertsmith.store import Store

_HOST = "127.0.0.1"
# Longer than browsers keep an idle connection, so none is closed as a request is sent on it.
_KEEP_ALIVE_SECONDS = 330


def main(port: int) -> None:
    use_immediate_transactions()
    prefect, login = create_app(final=True), get_current_settings().server.api.auth_string
    pages = server.create_app(Store(), _HOST, login.get_secret_value() if login else "")
    mount = Mount(PAGES_PATH, pages)

    # Not mounted in Prefect's app, whose CORS headers would let any web page read a report.
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (matched := mount.matches(scope)[1]):
            await pages({**scope, **matched}, receive, send)
        else:
            await prefect(scope, receive, send)

    uvicorn.run(
        app, host=_HOST, port=port, timeout_keep_alive=_KEEP_ALIVE_SECONDS, log_level="warning"
    )


if __name__ == "__main__":
    raise_gc_threshold()
    main(int(sys.argv[1]))
