"""Make one class of a label's spellings, and match a file's labels to a model's."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from bertsmith.data.cells import parse_bool
from bertsmith.data.column_names import strip_group
from bertsmith.errors import InputError, format_list

# Three zeros may be a thousand.
_WHOLE = re.compile(r"(?![+-]?[1-9]\d{0,2}[.,]000$)([+-]?\d+)[.,]0+")
_INTEGER = re.compile(r"[+-]?\d{1,100}")
_INVISIBLE = dict.fromkeys([0x200B, 0x200E, 0x200F, 0xFEFF])


def normalize_label(label: str) -> str:
    label = " ".join(unicodedata.normalize("NFC", label).translate(_INVISIBLE).split())
    return whole[1] if (whole := _WHOLE.fullmatch(label)) else label


def canonical_label(label: str) -> str:
    """Equal for all spellings of one class."""
    return normalize_label(label).casefold()


def merge_spellings(labels: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """Each spelling's class, named by its commonest spelling, and a warning if any were merged."""
    spellings: dict[str, list[str]] = defaultdict(list)
    for label, _ in sorted(Counter(labels).items(), key=lambda item: (-item[1], item[0])):
        spellings[canonical_label(label)].append(label)
    classes = {label: normalize_label(group[0]) for group in spellings.values() for label in group}
    merged = [f"{format_list(x)} as {classes[x[0]]!r}" for x in spellings.values() if len(x) > 1]
    more = f"; and {len(merged) - 5} more" if len(merged) > 5 else ""
    return classes, [f"labels were merged: {'; '.join(merged[:5])}{more}."] if merged else []


def find_lookalikes(classes: Iterable[str]) -> list[list[str]]:
    """These may be typos, but `x²` beside `x2` may also be meant, so they are not merged."""
    groups: dict[str, list[str]] = defaultdict(list)
    for name in classes:
        groups[canonical_label(unicodedata.normalize("NFKC", name).rstrip(".,;:。、"))].append(name)
    return [group for stem, group in groups.items() if stem and len(group) > 1]


def sort_classes(classes: Iterable[str]) -> list[str]:
    """Numbers by value, so that class 10 has id 10; names alphabetically."""
    names = sorted(set(classes))
    return sorted(names, key=int) if all(map(_INTEGER.fullmatch, names)) else names


def match_to_model(
    labels: Iterable[str], classes: Sequence[str], title: str
) -> tuple[dict[str, str], list[str]]:
    """Each label's class in the model. One that the model lacks keeps its name, and is wrong."""
    counts = Counter(labels)
    # A model may have been trained on `cats.billing`, the column, where the label is `billing`.
    known = dict(zip(map(canonical_label, strip_group(classes)), classes, strict=True))
    known |= {canonical_label(name): name for name in classes} | {name: name for name in classes}
    matched = {label: known.get(label) or known.get(canonical_label(label)) for label in counts}
    warnings = []
    are_ids = all(_INTEGER.fullmatch(normalize_label(label)) for label in counts)
    if counts and are_ids and not any(map(_INTEGER.fullmatch, classes)):
        by_id = dict(enumerate(classes))
        matched = {label: by_id.get(int(normalize_label(label))) for label in counts}
        meanings = ", ".join(f"{number} is {name!r}" for number, name in enumerate(classes[:3]))
        warnings.append(f"the labels are numbers, read as the model's ids: {meanings}.")

    booleans = {parse_bool(name): name for name in classes}  # TRUE for 1, or WAHR
    if len(classes) == 2 and booleans.keys() == {True, False} and not warnings:
        matched = {x: name or booleans.get(parse_bool(x)) for x, name in matched.items()}
    unseen = [label for label, name in matched.items() if name is None]
    if counts and len(unseen) == len(counts):
        raise InputError(
            f"None of the labels in {title} ({format_list(counts, 5)}) is one of the model's "
            f"classes ({format_list(classes, 5)}). Check --label, or write the model's names or "
            "ids."
        )
    if unseen:
        warnings.append(
            f"{sum(counts[label] for label in unseen):,} rows have a class that the model was not "
            f"trained on, and count as wrong: {format_list(unseen)}."
        )
    return {label: name or label for label, name in matched.items()}, warnings
