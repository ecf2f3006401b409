"""Escape users' text for Markdown."""

import html
import re

# The last three keep a URL or an email address from becoming a link.
_SPECIAL = re.compile(r"[\\`*\[\]|~#$!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@", re.I)
_LIST_MARK = re.compile(r"^(\d*)([-+=.)])(?=\s|[-=]|$)")


def escape_markdown(text: object) -> str:
    line = _SPECIAL.sub(r"\\\g<0>", " ".join(str(text).split()))
    return html.escape(_LIST_MARK.sub(r"\1\\\2", line), quote=False)


def escape_table_cell(text: str) -> str:
    """For Prefect's tables, which one of its UIs renders as Markdown and the other does not."""
    line = " ".join(text.split())
    return line if escape_markdown(line) == line else inline_code(line)


def code_block(text: str) -> str:
    fence = _fence(text).ljust(3, "`")
    return f"{fence}\n{text}\n{fence}"


def inline_code(text: str) -> str:
    line = " ".join(text.split())
    fence = _fence(line)
    return f"{fence} {line} {fence}"


def _fence(text: str) -> str:
    """More backticks than the text has in a row."""
    return "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
