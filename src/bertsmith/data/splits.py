"""Cut a validation split, and take samples.

Both go by a hash of each row's content. So a repeated text falls on one side, the order of the
file does not matter, and rows keep their side when others are added.
"""

import hashlib
import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from bertsmith.data import labels
from bertsmith.data.examples import Example
from bertsmith.errors import InputError

VALIDATION_SHARE = 0.1
# Choosing among a few checkpoints takes fewer rows than telling two good models apart.
PICKING_SHARE = 0.3
# A class with fewer distinct texts needs all of them for training.
FEWEST_TO_LEND = 5


def content_of(example: Example) -> str:
    """What makes two rows the same: their text, or passage, but for case and spacing."""
    parts = [example.get("context") or example["text"], example.get("text_pair") or ""]
    return "\0".join(" ".join(unicodedata.normalize("NFC", p).casefold().split()) for p in parts)


def cut_validation(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """(train, validation). Every class is in train, and in validation unless it is very rare."""
    draws = [_draw("split", unit) for unit in units_of(examples)]
    held = {draw for draw in draws if draw < VALIDATION_SHARE}
    by_class: dict[str, set[float]] = defaultdict(set)
    for stratum, draw in zip(_strata(examples), draws, strict=True):
        by_class[stratum].add(draw)

    # The one exception to rows keeping their side: a class that the hash left on one side lends
    # the other its nearest row, until a new row takes that place.
    for own in [own for own in by_class.values() if len(own) >= FEWEST_TO_LEND and not own & held]:
        held.add(min(own))
    if not held:
        largest = max(by_class.values(), key=len)
        held.add(min(largest))
    for name in sorted(by_class):
        if by_class[name] <= held:
            held.remove(max(by_class[name]))
    if not held:
        raise InputError(
            "There are too few distinct texts to set some aside for validation. "
            "Add rows, or name a file with --validation."
        )
    sides: tuple[list[Example], list[Example]] = ([], [])
    for example, draw in zip(examples, draws, strict=True):
        sides[draw in held].append(example)
    return sides


def cut_newest(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """(train, validation), by `time`. A text or a group goes where its oldest row does."""
    units = list(units_of(examples))
    oldest: dict[str, float] = {}
    for unit, example in zip(units, examples, strict=True):
        oldest[unit] = min(oldest.get(unit, math.inf), float(example["time"]))
    times = sorted(oldest[unit] for unit in units)
    if times[0] == times[-1]:
        raise InputError(
            "data.time: all rows have the same date, so none are the newest. Name another column."
        )
    later = times[int((1 - VALIDATION_SHARE) * len(times)) :]
    border = next(time for time in later if time > times[0])
    sides: tuple[list[Example], list[Example]] = ([], [])
    for unit, example in zip(units, examples, strict=True):
        sides[oldest[unit] >= border].append(example)
    return sides


def cut_picking(validation: Sequence[Example]) -> list[Example]:
    """The validation rows that pick a challenger's checkpoint. The rest are left to judge it."""
    draws = [_draw("pick", unit) for unit in units_of(validation)]
    border = max(PICKING_SHARE, min(draws))
    return [example for example, draw in zip(validation, draws, strict=True) if draw <= border]


def sample(examples: Sequence[Example], most: int | None) -> list[Example]:
    """At most `most` rows, in their order, with every class in proportion and at least once."""
    if most is None or len(examples) <= most:
        return list(examples)
    by_class: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for place, (example, stratum) in enumerate(zip(examples, _strata(examples), strict=True)):
        draw = _draw("sample", content_of(example) + example.get("question", ""))
        by_class[stratum].append((draw, place))
    queue = sorted(
        (rank and (rank + 0.5) / len(members), draw, place)
        for members in by_class.values()
        for rank, (draw, place) in enumerate(sorted(members))
    )
    return [examples[place] for place in sorted(place for *_, place in queue[:most])]


def _strata(examples: Sequence[Example]) -> Iterator[str]:
    """Each row's class. Of several labels, the rarest."""
    counts = labels.counted(examples)
    return (min(sorted(labels.of(x)), key=counts.__getitem__, default="") for x in examples)


def units_of(examples: Sequence[Example]) -> Iterable[str]:
    """For each row, a name shared by all rows that must stay with it: by text or by group."""
    if not any(example.get("group") for example in examples):
        return map(content_of, examples)
    contents = [content_of(example) for example in examples]
    leader: dict[str, str] = {}

    def root(name: str) -> str:
        while leader.setdefault(name, name) != name:
            leader[name] = name = leader[leader[name]]
        return name

    for example, content in zip(examples, contents, strict=True):
        if example["group"]:
            # The mark sorts first, so a unit is named after a group and keeps that as it grows.
            first, second = sorted([root(f"\0{example['group']}"), root(content)])
            leader[second] = first
    return [root(content) for content in contents]


def _draw(purpose: str, content: str) -> float:
    digest = hashlib.blake2b(content.encode(), digest_size=8, person=purpose.encode()).digest()
    return int.from_bytes(digest) / 2**64
