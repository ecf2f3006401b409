"""Parse dates in their common formats into timestamps."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import Any

from bertsmith.data.cells import parse_number
from bertsmith.data.table import cell_text
from bertsmith.errors import InputError

_DAY_AND_MONTH = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d{2})\b")
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DATE = re.compile(
    r"((\w{3,9},? )?(\d{1,4}[./-]\d{1,2}[./-]\d{1,4}|\d{4}年\d{1,2}月\d{1,2}日"
    rf"|\d{{1,2}}\.?[ -]({_MONTHS})\w*\.?[ ,-]+\d{{2,4}}|({_MONTHS})\w*\.? \d{{1,2}}\w{{0,2}}\b,?)"
    r"|\d{1,2}:\d\d)([\d\s:.,TZ+-]|[AP]M|UTC|GMT|[A-Z]{2}T)*",
    re.IGNORECASE,
)


def is_date(text: str) -> bool:
    return len(text) < 50 and _DATE.fullmatch(text) is not None


def parse_timestamps(
    cells: Sequence[Any], day_first: bool | None, where: str
) -> list[float | None]:
    """None for a cell that is no date. Plain numbers, such as Unix times, stand for themselves."""
    texts = [cell_text(cell).strip() for cell in cells]
    if day_first is None:
        day_first = _infer_day_first(texts, where)
    if not any(map(is_date, texts)):
        return [
            cell.toordinal() if isinstance(cell, date) else parse_number(cell) for cell in cells
        ]
    timestamps = {text: _parse_timestamp(text, day_first) for text in set(texts)}
    return [timestamps[text] for text in texts]


def _infer_day_first(texts: Sequence[str], where: str) -> bool:
    matches = [match for text in set(texts) if (match := _DAY_AND_MONTH.match(text))]
    first, second = (any(int(match[place]) > 12 for match in matches) for place in (1, 3))
    if first != second or all(match[1] == match[3] for match in matches):
        return first
    if not first and all(match[2] == "." for match in matches):  # nobody writes month.day.year
        return True
    raise InputError(
        f"The dates in {where}, such as {min(match[0] for match in matches)!r}, could have the day "
        "or the month first. Say which with --set data.day_first=true or false."
    )


def _parse_timestamp(text: str, day_first: bool) -> float | None:
    if not is_date(text):
        return None
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        from dateutil import parser

        text = re.sub("[年月]", "-", text).replace("日", " ")
        try:
            parsed = parser.parse(text, dayfirst=day_first and not re.match(r"\d{4}", text))
        except (ValueError, OverflowError):
            return None
    return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
