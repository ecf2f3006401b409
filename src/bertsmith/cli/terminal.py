"""Print users' text safely: no encoding errors, and no terminal escape codes."""

import sys

from bertsmith.redaction import escape_control_chars, redact_text


def out(text: str) -> None:
    print(escape_control_chars(text), flush=True)


def err(text: str) -> None:
    # sys.stderr is looked up each time, because a progress bar replaces it.
    print(redact_text(text), file=sys.stderr)


def as_yaml(document: object) -> str:
    """Use YAML's escapes for characters that the terminal lacks, so that it parses back."""
    import yaml

    unicode = (sys.stdout.encoding or "utf").lower().startswith("utf")
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=unicode).rstrip()
