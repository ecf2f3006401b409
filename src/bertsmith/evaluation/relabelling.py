"""Notice labels that have changed under the same texts.

A model that has learned wrong labels wins on wrong labels, so scores cannot tell.
"""

from collections.abc import Sequence

import numpy as np

from bertsmith.data.examples import Example
from bertsmith.registry.seen import Seen

# Shuffling changes half or more of the labels. Correcting mistakes changes fewer.
_MOST_OF_ALL = 1 / 3
_MOST_OF_A_CLASS = 1 / 2
_FEWEST_CHANGED = 3


def relabelled(old: Seen, new: Seen, examples: Sequence[Example]) -> str | None:
    """`examples` are the validation rows that `new` holds."""
    before = dict(zip(old.held.tolist(), old.answers.tolist(), strict=True))
    shared = np.flatnonzero(np.isin(new.held, old.held))
    was = np.array([before[text] for text in new.held[shared].tolist()], np.uint64)
    changed = ~np.isin(new.held ^ new.answers, old.held ^ old.answers)[shared]
    advice = "Check the data, and promote by hand if that is meant"
    if changed.sum() >= _FEWEST_CHANGED and changed.mean() > _MOST_OF_ALL:
        return (
            f"{changed.sum():,} of the {len(shared):,} validation texts from the champion's time "
            f"now have other labels. {advice}"
        )
    # Texts that move to a new class are no sign of a swap.
    moved = changed & np.isin(new.answers[shared], old.answers)
    for answer in np.unique(was[moved]):
        own = was == answer
        if moved[own].sum() >= _FEWEST_CHANGED and moved[own].mean() > _MOST_OF_A_CLASS:
            row = examples[shared[own & moved][0]]["row"]
            return (
                f"{moved[own].sum():,} of the {own.sum():,} validation texts of one class, such as "
                f"row {row}, now have other labels, as when two classes are swapped. {advice}"
            )
    return None
