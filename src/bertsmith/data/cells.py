"""Parse lists, numbers, booleans and dates as spreadsheets and pandas write them into a cell."""

import ast
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime
from typing import Any

from bertsmith.data.table import cell_text
from bertsmith.errors import InputError

# A spreadsheet's errors, and the NULL of a MySQL or PostgreSQL dump.
MISSING_VALUES = {"#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#NV", "\\N"}

_TRUE = {"1", "true", "yes", "y", "x", "✓", "✔", "wahr", "vrai", "verdadero", "vero", "waar"}
_TRUE |= {"verdadeiro", "prawda", "истина", "ja", "oui", "sí", "si", "sim", "да", "是"}
_FALSE = {"0", "false", "no", "n", "falsch", "faux", "falso", "onwaar", "fałsz", "ложь"}
_FALSE |= {"nein", "nee", "non", "não", "нет", "否"}
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_NUMPY_ARRAY = re.compile(r"array\((\[.*?\])(,\s*dtype=[^)]+)?\)", re.DOTALL)
_NUMBER_DECORATION = re.compile(r"^'|[\s$€£¥₹]|(?<=\d)['\u2019](?=\d{3})")
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{other}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d{2})\b")
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DATE = re.compile(
    r"((\w{3,9},? )?(\d{1,4}[./-]\d{1,2}[./-]\d{1,4}|\d{4}年\d{1,2}月\d{1,2}日"
    rf"|\d{{1,2}}\.?[ -]({_MONTHS})\w*\.?[ ,-]+\d{{2,4}}|({_MONTHS})\w*\.? \d{{1,2}}\w{{0,2}}\b,?)"
    r"|\d{1,2}:\d\d)([\d\s:.,TZ+-]|[AP]M|UTC|GMT|[A-Z]{2}T)*",
    re.IGNORECASE,
)
# A date that has no year gives another result with each.
_LEAP_YEARS = datetime(2000, 1, 1), datetime(2004, 1, 1)
_MAX_LITERAL_CHARACTERS = 1_000_000
_SURROGATE = re.compile("[\ud800-\udfff]")


def replace_surrogates(value: Any) -> Any:
    """JSON can hold lone surrogates, and UTF-8 cannot. Each becomes U+FFFD, so offsets hold."""
    if isinstance(value, dict):
        return {replace_surrogates(key): replace_surrogates(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [replace_surrogates(item) for item in value]
    is_safe = not isinstance(value, str) or value.isascii()
    return value if is_safe else _SURROGATE.sub("\ufffd", value)


def parse_literal(cell: Any) -> Any:
    """The list or object that a text spells out in JSON or Python. Any other cell as it is."""
    if not isinstance(cell, str) or len(cell) > _MAX_LITERAL_CHARACTERS:
        return cell
    text = cell.strip()
    if text[:1] + text[-1:] not in ("[]", "{}", "()"):
        return cell
    inner = text[1:-1]
    # NumPy prints no commas, and Python would join such strings into one.
    if text[0] == "[" and (items := _QUOTED.findall(inner)) and not _QUOTED.sub("", inner).strip():
        text = f"[{','.join(items)}]"
    elif text[0] == "[" and re.fullmatch(r"[\d\s.-]+", inner):
        text = f"[{','.join(inner.split())}]"
    for parse in (json.loads, _parse_python):
        try:
            value = parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(value, set):
            return replace_surrogates(sorted(value, key=str))
        if isinstance(value, list | tuple | dict):
            return replace_surrogates(value if isinstance(value, dict) else list(value))
    return cell


def _parse_python(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(_NUMPY_ARRAY.sub(r"\1", text) if "array(" in text else text)


def parse_bool(cell: Any) -> bool | None:
    word = re.sub(r"[.,]0+$", "", cell_text(cell).strip().casefold())
    return True if word in _TRUE else False if word in _FALSE else None


def parse_number(cell: Any, decimal: str = ".") -> float | None:
    if isinstance(cell, int | float):
        return float(cell) if abs(cell) < 1e300 else None
    text = unicodedata.normalize("NFKC", cell_text(cell))
    text = _NUMBER_DECORATION.sub("", text).replace("\u2212", "-").lower()
    if text.startswith("(") and text.endswith(")"):  # accounting notation for a negative number
        text = f"-{text[1:-1]}"
    if not _NUMBER_PATTERNS[decimal].fullmatch(digits := text.removesuffix("%")):
        return None
    value = float(digits.replace("," if decimal == "." else ".", "").replace(",", "."))
    return (value if digits == text else value / 100) if math.isfinite(value) else None


def infer_decimal_marks(cells: Iterable[Any]) -> list[str]:
    """The decimal mark that parses the most cells, or both if the choice is ambiguous."""
    values = [(parse_number(cell, "."), parse_number(cell, ",")) for cell in cells]
    point, comma = (sum(pair[side] is not None for pair in values) for side in (0, 1))
    if point != comma or all(a == b for a, b in values):
        return ["," if comma > point else "."]
    return [".", ","]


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
        return [x.toordinal() if isinstance(x, date) else parse_number(x) for x in cells]
    timestamps = {text: _parse_timestamp(text, day_first, where) for text in set(texts)}
    return [timestamps[text] for text in texts]


def _infer_day_first(texts: Sequence[str], where: str) -> bool:
    matches = [match for text in set(texts) if (match := _DAY_AND_MONTH.match(text))]
    first, second = (any(int(match[group]) > 12 for match in matches) for group in (1, 3))
    if first != second or all(match[1] == match[3] for match in matches):
        return first
    if not first and all(match[2] == "." for match in matches):  # nobody writes month.day.year
        return True
    raise InputError(
        f"The dates in {where}, such as {min(match[0] for match in matches)!r}, could have the day "
        "or the month first. Say which with --set data.day_first=true or false."
    )


def _parse_timestamp(text: str, day_first: bool, where: str) -> float | None:
    if not is_date(text):
        return None
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        from dateutil import parser

        text = re.sub("[年月]", "-", text).replace("日", " ")
        day_first = day_first and not re.match(r"\d{4}", text)
        try:
            parsed, other = (parser.parse(text, dayfirst=day_first, default=x) for x in _LEAP_YEARS)
        except (ValueError, OverflowError):
            return None
        if parsed != other:
            raise InputError(
                f"The year is missing from the dates in {where}, such as {text!r}, so the newest "
                "rows are not known. Write them in full, as 2026-12-30."
            ) from None
    return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
