"""Where data and base models come from. To add a kind, subclass `Source` and list it here."""

from bertsmith.errors import InputError
from bertsmith.sources.base import Source
from bertsmith.sources.fsspec import FsspecSource
from bertsmith.sources.http import HttpSource
from bertsmith.sources.hub import HubSource
from bertsmith.sources.in_memory import InMemorySource
from bertsmith.sources.local import LocalSource
from bertsmith.sources.sql import SqlSource

# An address belongs to the first that recognises it.
SOURCES: tuple[type[Source], ...] = (
    LocalSource,
    HttpSource,
    HubSource,
    InMemorySource,
    SqlSource,
    FsspecSource,
)


def source_for(address: str, query: str | None = None) -> Source:
    for source in SOURCES:
        if source.recognises(address):
            return source(address, query)
    known = "; ".join(source.syntax for source in SOURCES)
    raise InputError(f"Cannot read from {address.partition('://')[0]}://. Use one of: {known}.")
