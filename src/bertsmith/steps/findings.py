"""What a file's owner should know: its class counts, duplicates and conflicting labels."""

from bertsmith.data.labels import find_lookalikes
from bertsmith.errors import format_list
from bertsmith.objectives import get_objective
from bertsmith.objectives.dataset import Dataset
from bertsmith.objectives.examples import Example, count_classes, example_classes, input_key
from bertsmith.results import Findings

_IMBALANCE_RATIO = 50


def inspect_dataset(dataset: Dataset) -> Findings:
    """Also adds to the data set's warnings."""
    first: dict[int, Example] = {}
    duplicates, conflicts = 0, []
    for example in dataset.examples:
        if (earlier := first.setdefault(hash(input_key(example)), example)) is example:
            continue
        duplicates += 1
        # Only classes conflict: two scores or two answers may differ a little, and both be right.
        if sorted(example_classes(earlier)) != sorted(example_classes(example)):
            conflicts.append(f"{earlier['row']} and {example['row']}")
    if duplicates:
        dataset.warnings.append(
            f"{duplicates:,} duplicate row{'s' * (duplicates > 1)} (ignoring case and whitespace)."
        )
    if conflicts:
        dataset.warnings.append(
            f"duplicate texts with conflicting labels: {len(conflicts):,} (rows "
            f"{'; '.join(conflicts[:3])}{'; …' * (len(conflicts) > 3)})."
        )
    counts = count_classes(dataset.examples)
    if lookalikes := find_lookalikes(counts):
        dataset.warnings.append(
            f"labels that look alike are kept apart: {'; '.join(map(format_list, lookalikes[:5]))}. "
            "If they mean the same, spell them the same."
        )
    largest = max(counts.values(), default=0)
    if rare := [name for name, count in counts.items() if _IMBALANCE_RATIO * count < largest]:
        dataset.warnings.append(
            f"the commonest label has over {_IMBALANCE_RATIO} times the rows of {format_list(rare, 5)}."
            + " If those matter, set metric to macro_f1, or train.class_weights to balanced."
            * get_objective(dataset.objective).classifies_texts
        )
    return Findings(
        read_as=dataset.read_as,
        labels=dict(counts.most_common()),
        repeats=duplicates,
        conflicts=len(conflicts),
    )
