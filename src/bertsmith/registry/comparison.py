"""Compare a challenger with the champion on the validation rows that neither has seen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, compress, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bertsmith.data.labels import canonical_label
from bertsmith.metrics import intervals
from bertsmith.metrics.intervals import MIN_GROUPS, MIN_ROWS
from bertsmith.metrics.jackknife import Floats, count_confusions
from bertsmith.models.inference_config import InferenceConfig, read_inference_config
from bertsmith.objectives import get_objective, is_unbounded, metric_range, signed_score
from bertsmith.objectives.examples import (
    Example,
    ScoredRow,
    example_classes,
    rename_classes,
    row_name,
)
from bertsmith.objectives.scores import score_rows
from bertsmith.recipe.schema import Gate
from bertsmith.registry import relabelling
from bertsmith.registry.leakage import read_chunks
from bertsmith.registry.ledger import UNSEEN_SPLIT, Ledger, Version
from bertsmith.registry.row_hashes import RowHashes, load_row_hashes
from bertsmith.registry.rules import (
    Verdict,
    check_floor,
    decide,
    describe_class_changes,
    describe_slices,
)
from bertsmith.results import Comparison, Difference
from bertsmith.store.artifact import FileRef, fetch_json_files
from bertsmith.store.digests import FileDigest


@dataclass
class Challenger:
    """A newly trained model, with its predictions for the validation examples."""

    tokenizer: FileDigest
    config: InferenceConfig
    metric: str
    examples: list[Example]
    group_ids: list[str]
    predictions: list[ScoredRow]
    row_hashes: RowHashes
    # Train and validation.
    splits: Sequence[FileRef]
    unigram_loss: Callable[[], float]
    # A registered version's predictions for the same examples.
    predict_version: Callable[[Ledger, Version], list[ScoredRow]]
    # The titles of each of the splits' files.
    sources: Sequence[Sequence[str]] = ((), ())
    # By column and value, the examples' indices.
    slices: Mapping[str, Mapping[str, list[int]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.objective = get_objective(self.config.objective)
        self.label_hashes = relabelling.hash_labels(self.objective.name, read_chunks(self.splits))
        self.unseen = ~np.isin(self.row_hashes.validation, self.row_hashes.seen)
        self.scored_rows = {"validation": self.predictions}
        if self.unseen.any():
            self.scored_rows[UNSEEN_SPLIT] = list(compress(self.predictions, self.unseen))
        self.scores = {k: score_rows(self.objective.name, x) for k, x in self.scored_rows.items()}

    def row_name(self, index: int) -> str:
        """The row, in the user's files, of an index into `label_hashes`."""
        rows = (
            row_name(example, titles)
            for split, titles in zip(self.splits, self.sources, strict=True)
            for example in chain.from_iterable(read_chunks([split]))
        )
        return next(islice(rows, index, None))

    def check_has_learned(self) -> str | None:
        """It must beat a constant prediction and pass a permutation test."""
        objective, metric = self.objective, self.metric
        # With few unseen rows, the selection split adds more evidence than it adds bias.
        examples, rows = self.examples, self.predictions
        if self.unseen.sum() >= MIN_ROWS:
            examples, rows = list(compress(examples, self.unseen)), self.scored_rows[UNSEEN_SPLIT]
        if why := objective.undefined_metrics(rows).get(metric):
            return f"The challenger's {metric} is undefined, because {why}"
        if why := objective.why_at_chance(metric, examples, rows, self.unigram_loss):
            score = f"{objective.score(examples, rows)[metric]:.4f} on {len(rows):,} rows"
            return f"The challenger has learned nothing: its {metric} of {score} is {why}"
        return None

    def check_comparable(self, ledger: Ledger, champion: Version) -> str | None:
        ours, theirs = self.config, load_config(ledger, champion)
        same_tokenizer = champion.checkpoint["tokenizer.json"] == self.tokenizer
        if theirs.objective != ours.objective:
            cause = f"is for {theirs.objective}, and the challenger for {ours.objective}"
        elif theirs.pairs != ours.pairs:
            cause = f"reads {'two texts' if theirs.pairs else 'one text'}, unlike the challenger"
        elif self.objective.scores_depend_on_tokenizer and not same_tokenizer:
            cause = "has another tokenizer"
        else:
            return None
        return (
            f"The champion {cause}, so the two cannot be compared. Promote the challenger "
            "manually, or give the recipe another name"
        )


class ModelComparison:
    """A registered version against the challenger. `unseen` masks the rows that are new to both."""

    def __init__(self, ledger: Ledger, version: Version, challenger: Challenger) -> None:
        self.ledger, self.version, self.challenger = ledger, version, challenger
        seen = load_row_hashes(ledger.store, version).seen
        self.unseen = challenger.unseen & ~np.isin(challenger.row_hashes.validation, seen)

    def check_enough_rows(self, gate: Gate) -> str | None:
        if (count := self.unseen.sum()) < gate.min_rows:
            shortfall = f"gate.min_rows is {gate.min_rows}"
        elif (groups := self._count_groups(self.unseen)) < MIN_GROUPS:
            shortfall = f"they come from only {groups} texts or groups"
        else:
            return None
        return (
            f"There are too few unseen rows to compare on: of {len(self.unseen):,} validation "
            f"rows, {count:,} are new to both models, and {shortfall}. Add rows, or name a larger "
            "file in data.validation"
        )

    def compare(self, gate: Gate) -> Comparison:
        ledger, challenger = self.ledger, self.challenger
        classes = compare_classes(self.version.objective, *self._select(self.unseen))
        old, new = class_names(load_config(ledger, self.version)), class_names(challenger.config)
        added = [name for key, name in new.items() if key not in old]
        comparison = Comparison(
            metric=challenger.metric,
            overall=self._difference(self.unseen),
            left_out=int((~self.unseen).sum()),
            worse={name: change for name, change in classes.items() if change.difference < 0},
            worse_slices=self._worse_slices(),
            added={name: classes[name].challenger if name in classes else None for name in added},
            removed=[name for key, name in old.items() if key not in new],
        )
        is_old = map(comparison.added.keys().isdisjoint, map(example_classes, challenger.examples))
        rest = self.unseen & np.fromiter(is_old, bool)
        if rest.sum() < self.unseen.sum() and self._count_groups(rest) >= MIN_GROUPS:
            comparison.old_classes = self._difference(rest)

        benchmark = ledger.version(ledger.state.benchmark or self.version.number)
        if benchmark.checkpoint != self.version.checkpoint:
            other = ModelComparison(ledger, benchmark, challenger)
            if not other.check_enough_rows(gate):
                comparison.benchmark = other._difference(other.unseen)
                comparison.benchmark_version = benchmark.number
        return comparison

    def check_shared_texts(self) -> str | None:
        challenger = self.challenger
        old = relabelling.labels_of_version(self.ledger.store, self.version)
        return relabelling.check_shared_texts(old, challenger.label_hashes, challenger.row_name)

    def check_relabelling(self) -> str | None:
        objective, rows = self.challenger.objective, list(compress(self._predictions, self.unseen))
        return self.check_shared_texts() or relabelling.check_new_texts(objective, rows)

    @cached_property
    def _predictions(self) -> list[ScoredRow]:
        rows = self.challenger.predict_version(self.ledger, self.version)
        respell_classes(rows, load_config(self.ledger, self.version), self.challenger.config)
        return rows

    def _worse_slices(self) -> dict[str, dict[str, Difference]]:
        worse, metric = {}, self.challenger.metric
        for column, values in self.challenger.slices.items():
            losses = []
            for value, indices in values.items():
                mask = np.zeros_like(self.unseen)
                mask[indices] = self.unseen[indices]
                if self._count_groups(mask) >= MIN_GROUPS:
                    change = self._difference(mask)
                    losses.append((signed_score(metric, change.difference), value, change))
            worse[column] = {value: change for gain, value, change in sorted(losses) if gain < 0}
        return {column: values for column, values in worse.items() if values}

    def _count_groups(self, mask: NDArray[np.bool_]) -> int:
        return len(set(compress(self.challenger.group_ids, mask)))

    def _select(self, mask: NDArray[np.bool_]) -> list[list[Any]]:
        """The version's predictions, the challenger's, and the group ids, on these rows."""
        columns = self._predictions, self.challenger.predictions, self.challenger.group_ids
        return [list(compress(column, mask)) for column in columns]

    def _difference(self, mask: NDArray[np.bool_]) -> Difference:
        (old, new, group_ids), metric = self._select(mask), self.challenger.metric
        groups = intervals.assign_groups(group_ids)
        before, after = (self.challenger.objective.jackknife_scores(x, groups) for x in (old, new))
        return paired_difference(before[metric], after[metric], len(new), metric)


def assess(ledger: Ledger, gate: Gate, challenger: Challenger) -> tuple[Verdict, Comparison | None]:
    scores = challenger.scores.get(UNSEEN_SPLIT) or challenger.scores["validation"]
    below_floor = check_floor(gate, challenger.metric, scores[challenger.metric])
    if not ledger.state.champion:
        if veto := below_floor or challenger.check_has_learned():
            return Verdict(False, veto), None
        reason = "There was no champion yet"
        if (count := len(challenger.predictions)) < MIN_ROWS:
            reason += f". Its {count} validation rows are too few to show that it is good"
        elif (unseen := challenger.unseen.sum()) < gate.min_rows:
            reason += (
                f". Only {unseen} validation rows are unseen, and gate.min_rows is "
                f"{gate.min_rows}, so no challenger can replace it until there are more"
            )
        return Verdict(True, reason, new_benchmark=True), None
    if obstacle := challenger.check_comparable(ledger, champion := ledger.champion()):
        return Verdict(False, obstacle), None
    models = ModelComparison(ledger, champion, challenger)
    if obstacle := models.check_enough_rows(gate):
        return Verdict(
            False, ". ".join(filter(None, [models.check_shared_texts(), obstacle]))
        ), None
    verdict = decide(gate, comparison := models.compare(gate))
    changed = models.check_relabelling()
    veto = below_floor or changed or (challenger.check_has_learned() if verdict.promote else None)
    if veto:
        verdict = Verdict(False, f"{veto}. By its scores alone: {verdict.reason}")
    reason = ". ".join(
        [verdict.reason, *describe_class_changes(comparison), *describe_slices(gate, comparison)]
    )
    return verdict._replace(reason=reason), comparison


def paired_difference(old: Floats, new: Floats, rows: int, metric: str) -> Difference:
    """A paired difference, from each model's jackknife scores. The last score is on all rows."""
    interval = intervals.t_interval(new - old, 0 if is_unbounded(metric) else 1 / max(rows, 1))
    low, high = metric_range(metric)
    return Difference(
        champion=old[-1],
        challenger=new[-1],
        difference=new[-1] - old[-1],
        interval=intervals.clip_interval(interval, low - high, high - low),
        rows=rows,
    )


def compare_classes(
    objective: str, old: list[ScoredRow], new: list[ScoredRow], group_ids: list[str]
) -> dict[str, Difference]:
    """The change in F1 of each class in these rows, with the largest loss first."""
    label_pairs, groups = get_objective(objective).label_pairs, intervals.assign_groups(group_ids)
    before, after = (count_confusions([*map(label_pairs, rows)], groups) for rows in (old, new))
    old_f1 = dict(zip(before.classes, before.f1.T, strict=True))
    changes = {
        name: paired_difference(old_f1.get(name, np.zeros_like(f1)), f1, int(support), "f1")
        for name, f1, support in zip(after.classes, after.f1.T, after.expected[-1], strict=True)
        if support
    }
    return dict(sorted(changes.items(), key=lambda change: change[1].difference))


def load_config(ledger: Ledger, version: Version) -> InferenceConfig:
    config = read_inference_config(fetch_json_files(ledger.checkpoint(version)))
    assert config
    return config


def class_names(config: InferenceConfig) -> dict[str, str]:
    """Each class's name, by its normalised spelling."""
    classes = get_objective(config.objective).class_names(config.labels)
    return {canonical_label(name): name for name in classes}


def respell_classes(rows: list[ScoredRow], config: InferenceConfig, other: InferenceConfig) -> None:
    """A class is named by its most frequent spelling, which may differ in the other model."""
    theirs = class_names(other)
    spellings = {name: theirs.get(key, name) for key, name in class_names(config).items()}
    for row in rows:
        rename_classes(row, spellings)
