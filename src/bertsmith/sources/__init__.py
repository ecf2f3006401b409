"""Where data and base models come from. To add a kind, subclass `Source` and list it here."""

from bertsmith.errors import InputError
from bertsmith.sources.base import Source
from bertsmith.sources.fsspec import BucketSource
from bertsmith.sources.http import HttpSource
from bertsmith.sources.hub import HubSource
from bertsmith.sources.local import LocalSource

# An address belongs to the first that recognises it.
SOURCES: tuple[type[Source], ...] = (LocalSource, HttpSource, BucketSource, HubSource)


def source_for(address: str) -> Source:
    for source in SOURCES:
        if source.recognises(address):
            return source(address)
    *others, last = (source.syntax for source in SOURCES)
    raise InputError(
        f"Cannot read from {address.partition('://')[0]}://. Use {', '.join(others)} or {last}."
    )
