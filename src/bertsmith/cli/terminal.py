"""Print users' text safely: no encoding errors, and no terminal escape codes."""

import sys
import textwrap
from collections.abc import Mapping

from bertsmith.redaction import escape_control_chars, redact_text

FIELD_NEWLINE = "\n" + " " * 13


def out(text: str) -> None:
    print(escape_control_chars(text), flush=True)


def err(text: str) -> None:
    # sys.stderr is looked up each time, because a progress bar replaces it.
    print(redact_text(text), file=sys.stderr)


def format_fields(fields: Mapping[str, object]) -> str:
    """A line for each that has a value. `FIELD_NEWLINE` continues a value below itself."""
    return "\n".join(f"{title:<12} {text}" for title, text in fields.items() if text)


def wrap_field(text: str) -> str:
    return FIELD_NEWLINE.join(textwrap.wrap(text, 86, break_on_hyphens=False))


def link_or_path(link: str | None, path: str | None) -> str | None:
    """A path is of more use in a terminal than a file:// link to it."""
    return link if link and link.startswith("http") else path


def as_yaml(document: object) -> str:
    """Use YAML's escapes for characters that the terminal lacks, so that it parses back."""
    import yaml

    unicode = (sys.stdout.encoding or "utf").lower().startswith("utf")
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=unicode).rstrip()
