"""Print the result of `bertsmith inspect`, as text or JSON."""

from bertsmith.cli import terminal
from bertsmith.recipe import Recipe
from bertsmith.recipe.secrets import expand_variables
from bertsmith.steps.inspect import inspect
from bertsmith.store import Store

_LABELS_SHOWN = 6


def print_inspection(recipe: Recipe, as_json: bool) -> None:
    inspection = inspect(Store(), expand_variables(recipe))
    for warning in inspection.warnings:
        terminal.err(f"Warning: {warning}")
    if as_json:
        terminal.out(inspection.model_dump_json(indent=2, ensure_ascii=True))
        return
    counts = [f"{name!r} {count:,}" for name, count in inspection.labels.items()]
    if len(counts) > 2 * _LABELS_SHOWN + 1:
        counts[_LABELS_SHOWN:-_LABELS_SHOWN] = ["…"]
    lines = {
        "Read as": inspection.read_as,
        "Rows": f"{inspection.rows:,} usable, {inspection.dropped:,} dropped, "
        f"{inspection.repeats:,} duplicates, {inspection.conflicts:,} with conflicting labels",
        "Labels": counts and f"{len(inspection.labels):,}: {', '.join(counts)}",
    }
    if tokens := inspection.tokens:
        lines["Tokens"] = (
            f"median {tokens.median}, 95% within {tokens.p95}, longest {tokens.longest:,} in "
            f"{tokens.sampled_rows:,} sampled rows; {tokens.rows_over:.1%} are over "
            f"{tokens.max_length}, and {tokens.tokens_cut:.1%} of the text is truncated"
        )
    for name, split in inspection.data.items():
        lines[name.title()] = (
            f"{split.rows:,} usable, {split.dropped:,} dropped, "
            f"{split.also_in_train:,} also in train"
        )
    terminal.out("\n".join(f"{title:<11} {text}" for title, text in lines.items() if text))
