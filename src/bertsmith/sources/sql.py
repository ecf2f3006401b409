"""The result of `data.query` on a database, streamed in a read-only transaction."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from functools import cache, partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any
from urllib.parse import quote

from bertsmith.errors import InputError, is_out_of_space
from bertsmith.redaction import remove_password, url_password
from bertsmith.sources.base import TIMEOUT_SECONDS, Exclude, Source, exclude_nothing
from bertsmith.sources.parquet import BATCH_ROWS, to_array, to_text, write_parquet
from bertsmith.sources.retry import ATTEMPTS, UnreachableError, with_retries
from bertsmith.sources.snapshot import Snapshot, SourceFile, use_stale_copy
from bertsmith.store import Artifact
from bertsmith.store.digests import digest_of_values

# What to install for each dialect, if its address names no other driver.
_PACKAGES = {
    "postgresql": '"bertsmith[postgres]"',
    "postgres": '"bertsmith[postgres]"',
    "sqlite": "",
    "mysql": "mysqlclient",
    "mariadb": "mysqlclient",
    "mssql": "pyodbc",
    "oracle": "oracledb",
    "bigquery": "sqlalchemy-bigquery",
    "databricks": "databricks-sqlalchemy",
    "duckdb": "duckdb-engine",
    "redshift": "sqlalchemy-redshift",
    "snowflake": "snowflake-sqlalchemy",
    "trino": "trino",
}
# Any other database gets the check of the query's text, and a transaction that is rolled back.
_READ_ONLY = dict.fromkeys(
    ["postgresql", "redshift", "mysql", "mariadb", "oracle"], "SET TRANSACTION READ ONLY"
) | {"sqlite": "PRAGMA query_only = ON"}
_STRING_OR_COMMENT = re.compile(
    r"""(?s)\bE'(?:\\.|[^'\\])*'|'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/|\$(\w*)\$.*?\$\1\$"""
)
_WRITES = re.compile(r"(?i)read.?only|readonly|data-modifying|must not specify INTO")
_OUTAGE = re.compile(
    r"(?i)refused|timed? ?out|timeout expired|unreachable|resolve host|translate host|"
    r"starting up|shutting down|closed the connection|terminating connection|too many clients|"
    r"can't connect"
)
# Values that Arrow holds as they are. Others, such as decimals, UUIDs and JSON, become text.
_PLAIN_TYPES = (str, int, float, bool, bytes, date, type(None))


class SqlSource(Source):
    prefixes = ("postgresql://", "mysql://", "sqlite://")
    syntax = "a SQLAlchemy address, such as postgresql://"

    @classmethod
    def recognises(cls, address: str) -> bool:
        match = re.match(r"(\w+)(\+\w+)?://", address)
        return bool(match and (match[1] in _PACKAGES or match[1] in _installed_dialects()))

    def identity(self, split: str) -> str:
        return f"{self.title} {self.query}"  # no password, even hashed

    def check(self, split: str) -> None:
        """The query itself may be slow, so it runs only once, in the download step."""
        self._check_query()
        try:
            with self._connect():
                pass
        except ConnectionError:
            pass  # the download step retries

    def list_files(self, split: str, exclude: Exclude = exclude_nothing) -> list[SourceFile]:
        def download(target: Path) -> None:
            with self._run_query() as result:
                result.write(target)

        return [SourceFile(self.title, None, download)]

    def fetch(
        self, snapshot: Snapshot, split: str, exclude: Exclude, allow_stale: bool
    ) -> tuple[Artifact, list[str]]:
        """The key ignores the rows' order. They are stored in the order that they first had."""

        def read() -> Artifact:
            with self._run_query() as result:
                return snapshot.from_rows(result.digest(snapshot.ordered), result.write)

        store, record = snapshot.store, [snapshot.step, self.identity(split), snapshot.ordered]
        key = store.get_record("sources", record).get("key")
        previous = store.find(snapshot.step, key) if key else None
        try:
            artifact = with_retries(
                read, self.title, "", 2 if previous and allow_stale else ATTEMPTS
            )
        except UnreachableError as error:
            return use_stale_copy(error, previous, allow_stale), [self.title]
        store.put_record("sources", record, {"key": artifact.key})
        return artifact, [self.title]

    def _check_query(self) -> str:
        if not (self.query or "").strip():
            raise InputError(
                f"{self.title} is a database, so it needs a query. Give one with "
                '--set data.query="SELECT text, label FROM tickets".'
            )
        code = _STRING_OR_COMMENT.sub(" ", str(self.query)).strip().rstrip("; \t\r\n")
        # A second statement could end the transaction, and then write.
        if ";" in code or not re.match(r"(?i)[\s(]*(select|with|table|values|from)\b", code):
            raise InputError("data.query may only read. Give one SELECT statement.")
        return str(self.query).strip().rstrip(";")

    @contextmanager
    def _run_query(self) -> Iterator["_Result"]:
        query = self._check_query()
        with tempfile.TemporaryDirectory(prefix="bertsmith-") as scratch:
            with self._connect() as connection:
                if statement := _READ_ONLY.get(connection.dialect.name):
                    connection.exec_driver_sql(statement)
                # With no parameters, neither `%` nor `:` is a placeholder.
                options = {"stream_results": True, "no_parameters": True}
                with connection.exec_driver_sql(query, execution_options=options) as cursor:
                    result = _Result(Path(scratch), list(cursor.keys()))
                    for rows in iter(partial(cursor.fetchmany, BATCH_ROWS), []):
                        result.add(rows)
            if not result.batches:
                raise InputError(f"data.query found no rows in {self.title}. Check its conditions.")
            yield result

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        """Closing it rolls the transaction back."""
        from sqlalchemy.exc import SQLAlchemyError

        engine, connected = self._create_engine(), False
        try:
            with engine.connect() as connection:
                connected = True
                yield connection
        except SQLAlchemyError as error:
            text = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
            cause = remove_password(text, self.address).rstrip(".")
            lost = getattr(error, "connection_invalidated", False)
            if is_out_of_space(error):
                raise
            if lost or (not connected and _OUTAGE.search(cause)):
                raise ConnectionError(cause) from None
            if not connected:
                message = f"Cannot connect to {self.title}: {cause}. Check the address and login."
            elif _WRITES.search(cause):
                message = f"data.query may only read, so {self.title} refused it: {cause}."
            else:
                message = f"data.query failed on {self.title}: {cause}. Fix the query."
            raise InputError(message) from None

    def _create_engine(self) -> Any:
        from sqlalchemy import NullPool, create_engine, make_url
        from sqlalchemy.exc import ArgumentError, NoSuchModuleError

        address = re.sub(r"^postgres(?=[+:])", "postgresql", self.address)
        dialect, _, driver = address.partition("://")[0].partition("+")
        # SQLAlchemy would end the password at its first @, and look the rest up as a host.
        if password := url_password(address):
            address = address.replace(f":{password}@", f":{quote(password, safe='%')}@", 1)
        try:
            url = make_url(address)
            if dialect == "sqlite" and not url.query and not os.path.isfile(url.database or ""):
                raise InputError(  # connecting would create it
                    f"There is no database at {self.title}. An absolute path has four slashes."
                )
            timeout = dialect == "postgresql" and driver in ("", "psycopg", "psycopg2")
            options = {"connect_timeout": TIMEOUT_SECONDS} if timeout and not url.query else {}
            engine = create_engine(url, poolclass=NullPool, connect_args=options)
        except (ImportError, NoSuchModuleError):
            package = driver or _PACKAGES.get(dialect, f"sqlalchemy-{dialect}")
            raise InputError(f"{self.title} needs a driver. Run `pip install {package}`.") from None
        except (ArgumentError, ValueError):
            raise InputError(
                f"{self.title} is not a database address. Write DIALECT://USER:PASSWORD@HOST/NAME."
            ) from None
        if engine.dialect.is_async:
            raise InputError(f"{self.title} names an asynchronous driver. Remove +{driver}.")
        return engine


@cache
def _installed_dialects() -> set[str]:
    return {entry.name.partition(".")[0] for entry in entry_points(group="sqlalchemy.dialects")}


class _Result:
    """A query's rows, spooled to disk: a column's type is known only once all have come."""

    def __init__(self, folder: Path, names: list[str]) -> None:
        self.folder, self.names = folder, names
        self.batches: list[Path] = []
        self._types: list[set[Any]] = [set() for _ in names]
        self._sum, self._sequence = 0, hashlib.sha256()

    def add(self, rows: Sequence[Any]) -> None:
        import pyarrow

        columns = [_to_plain(values) for values in zip(*rows, strict=True)]
        for row in zip(*columns, strict=True):
            digest = hashlib.sha256(ascii(row).encode()).digest()
            self._sum += int.from_bytes(digest)
            self._sequence.update(digest)
        table = pyarrow.table(list(map(to_array, columns)), names=self.names)
        for seen, kind in zip(self._types, table.schema.types, strict=True):
            seen.update({kind} - {pyarrow.null()})
        self.batches.append(self.folder / str(len(self.batches)))
        with pyarrow.ipc.new_stream(str(self.batches[-1]), table.schema) as file:
            file.write_table(table)

    def digest(self, ordered: bool) -> str:
        return digest_of_values([self.names, self._sequence.hexdigest() if ordered else self._sum])

    def write(self, target: Path) -> None:
        import pyarrow

        types = [next(iter(seen)) if len(seen) == 1 else pyarrow.string() for seen in self._types]
        schema = pyarrow.schema(zip(self.names, types, strict=True))

        def convert(column: Any, kind: Any) -> Any:
            if column.type in (kind, pyarrow.null()):
                return column.cast(kind)
            return pyarrow.array(map(to_text, column.to_pylist()), kind)

        def load(path: Path) -> Any:
            with pyarrow.OSFile(str(path)) as file:
                columns = pyarrow.ipc.open_stream(file).read_all().columns
            return pyarrow.table(list(map(convert, columns, types)), schema=schema)

        write_parquet(target, schema, map(load, self.batches), "a database query")


def _to_plain(values: Sequence[Any]) -> Sequence[Any]:
    if all(issubclass(kind, _PLAIN_TYPES) for kind in set(map(type, values))):
        return values
    return [bytes(x) if isinstance(x, memoryview) else to_text(x) for x in values]
