"""`bertsmith inspect`, for a person or for a script."""

from bertsmith.cli import terminal
from bertsmith.recipe import Recipe
from bertsmith.recipe.addresses import filled_in
from bertsmith.steps.inspect import inspect as run
from bertsmith.store import Store

_LABELS_SHOWN = 6


def inspect(recipe: Recipe, as_json: bool) -> None:
    found = run(Store(), filled_in(recipe))
    for warning in found.warnings:
        terminal.err(f"Warning: {warning}")
    if as_json:
        terminal.out(found.model_dump_json(indent=2, ensure_ascii=True))
        return
    counts = [f"{name!r} {count:,}" for name, count in found.labels.items()]
    if len(counts) > 2 * _LABELS_SHOWN + 1:
        counts[_LABELS_SHOWN:-_LABELS_SHOWN] = ["…"]
    lines = {
        "Read as": found.read_as,
        "Rows": f"{found.rows:,} usable, {found.dropped:,} dropped, {found.repeats:,} repeats, "
        f"{found.conflicts:,} with conflicting labels",
        "Labels": counts and f"{len(found.labels):,}: {', '.join(counts)}",
    }
    if tokens := found.tokens:
        lines["Tokens"] = (
            f"median {tokens.median}, 95% within {tokens.p95}, longest {tokens.longest:,} in "
            f"{tokens.sampled_rows:,} sampled rows; {tokens.rows_over:.1%} are over "
            f"{tokens.max_length}, and {tokens.tokens_cut:.1%} of the text is cut"
        )
    for name, split in found.data.items():
        lines[name.title()] = (
            f"{split.rows:,} usable, {split.dropped:,} dropped, "
            f"{split.also_in_train:,} also in train"
        )
    terminal.out("\n".join(f"{title:<11} {text}" for title, text in lines.items() if text))
