"""Compare a challenger with the champion on the validation rows that neither has seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from bertsmith.data import labels
from bertsmith.metrics import intervals
from bertsmith.metrics.jackknife import Floats, count_confusions
from bertsmith.models.inference_config import InferenceConfig, read_inference_config
from bertsmith.objectives import get_objective, is_unbounded, metric_range
from bertsmith.objectives.analysis import MIN_GROUPS, MIN_ROWS
from bertsmith.objectives.examples import (
    Example,
    ScoredRow,
    example_classes,
    group_keys,
    rename_classes,
)
from bertsmith.objectives.scores import score_rows
from bertsmith.recipe.schema import Gate
from bertsmith.registry import Ledger, Version, relabelling
from bertsmith.registry.chance import check_better_than_chance
from bertsmith.registry.entries import UNSEEN_SPLIT
from bertsmith.registry.leakage import read_chunks
from bertsmith.registry.row_hashes import LabelHashes, RowHashes
from bertsmith.registry.rules import Verdict, check_floor, decide, describe_class_changes
from bertsmith.results import Comparison, Difference
from bertsmith.store.artifact import fetch_json_files
from bertsmith.store.digests import FileDigest
from bertsmith.store.file_ref import FileRef

Item = TypeVar("Item")


@dataclass
class Challenger:
    """A newly trained model, with its predictions for the validation examples."""

    tokenizer: FileDigest
    config: InferenceConfig
    metric: str
    examples: list[Example]
    predictions: list[ScoredRow]
    row_hashes: RowHashes
    # Of the train and validation splits.
    label_hashes: LabelHashes
    splits: Sequence[FileRef]
    unigram_loss: Callable[[], float]

    def unseen_indices(self, *others: RowHashes) -> list[int]:
        """The validation rows that neither this model nor these others have seen."""
        seen = np.concatenate([hashes.seen for hashes in (self.row_hashes, *others)])
        return list(np.flatnonzero(~np.isin(self.row_hashes.validation, seen)).tolist())

    @cached_property
    def scored_rows(self) -> dict[str, list[ScoredRow]]:
        unseen = _select(self.predictions, self.unseen_indices())
        return {"validation": self.predictions} | ({UNSEEN_SPLIT: unseen} if unseen else {})

    @cached_property
    def scores(self) -> dict[str, dict[str, float]]:
        return {name: score_rows(self.config.objective, x) for name, x in self.scored_rows.items()}

    @cached_property
    def group_ids(self) -> list[str]:
        return list(group_keys(self.examples))

    def row_number(self, index: int) -> int:
        """The row number, in the user's file, of an index into `label_hashes`."""
        rows = chain.from_iterable(read_chunks(self.splits))
        return int(next(islice(rows, index, None))["row"])

    def check_has_learned(self) -> str | None:
        indices: Sequence[int] = self.unseen_indices()
        if len(indices) < MIN_ROWS:
            # The selection split biases the score upwards a little, but adds to the evidence.
            indices = range(len(self.predictions))
        examples, rows = _select(self.examples, indices), _select(self.predictions, indices)
        objective = self.config.objective
        return check_better_than_chance(objective, self.metric, examples, rows, self.unigram_loss)


@dataclass
class ModelComparison:
    ledger: Ledger
    gate: Gate
    challenger: Challenger
    # A registered version's predictions for the challenger's validation examples.
    predict: Callable[[Ledger, Version], list[ScoredRow]]

    def verdict(self) -> tuple[Verdict, Comparison | None]:
        challenger, metric = self.challenger, self.challenger.metric
        scores = challenger.scores.get(UNSEEN_SPLIT) or challenger.scores["validation"]
        below_floor = check_floor(self.gate, metric, scores[metric])
        if not self.ledger.state.champion:
            if veto := below_floor or challenger.check_has_learned():
                return Verdict(False, veto), None
            reason = "There was no champion yet"
            if (count := len(challenger.predictions)) < MIN_ROWS:
                reason += f". Its {count} validation rows are too few to show that it is good"
            return Verdict(True, reason, new_benchmark=True), None
        champion = self.ledger.champion()
        if obstacle := self._check_comparable(champion) or self._check_enough_rows(champion):
            return Verdict(False, obstacle), None
        rows, indices = self._predictions(champion), self._unseen_by_both(champion)
        comparison = self._compare(champion, rows, indices)
        verdict = decide(self.gate, comparison)
        old = relabelling.load_label_hashes(self.ledger, champion)
        veto = (
            below_floor
            or relabelling.check_shared_texts(old, challenger.label_hashes, challenger.row_number)
            or relabelling.check_new_texts(champion.objective, _select(rows, indices))
            or (challenger.check_has_learned() if verdict.promote else None)
        )
        if veto:
            verdict = Verdict(False, f"{veto}. By its scores alone: {verdict.reason}")
        reason = ". ".join([verdict.reason, *describe_class_changes(comparison)])
        return verdict._replace(reason=reason), comparison

    def _check_comparable(self, champion: Version) -> str | None:
        ours, theirs = self.challenger.config, load_config(self.ledger, champion)
        tokenizers = {champion.checkpoint["tokenizer.json"], self.challenger.tokenizer}
        if theirs.objective != ours.objective:
            cause = f"is for {theirs.objective}, and the challenger for {ours.objective}"
        elif theirs.pairs != ours.pairs:
            cause = f"reads {'two texts' if theirs.pairs else 'one text'}, unlike the challenger"
        elif get_objective(ours.objective).scores_depend_on_tokenizer and len(tokenizers) > 1:
            cause = "has another tokenizer"
        else:
            return None
        return (
            f"The champion {cause}, so the two cannot be compared. Promote the challenger "
            "manually, or give the recipe another name"
        )

    def _check_enough_rows(self, version: Version) -> str | None:
        indices = self._unseen_by_both(version)
        if len(indices) < self.gate.min_rows:
            shortfall = f"gate.min_rows is {self.gate.min_rows}"
        elif (groups := self._count_groups(indices)) < MIN_GROUPS:
            shortfall = f"they come from only {groups} texts or groups"
        else:
            return None
        return (
            f"There are too few unseen rows to compare on: of {len(self.challenger.examples):,} "
            f"validation rows, {len(indices):,} are new to both models, and {shortfall}. Add "
            "rows, or name a larger file with --validation"
        )

    def _compare(self, champion: Version, rows: list[ScoredRow], indices: list[int]) -> Comparison:
        examples = self.challenger.examples
        classes = compare_classes(champion.objective, *self._paired(rows, indices))
        old, new = map(class_names, (load_config(self.ledger, champion), self.challenger.config))
        added = [name for key, name in new.items() if key not in old]
        comparison = Comparison(
            metric=self.challenger.metric,
            overall=self._difference(rows, indices),
            left_out=len(examples) - len(indices),
            worse={name: change for name, change in classes.items() if change.difference < 0},
            added={name: classes[name].challenger if name in classes else None for name in added},
            removed=[name for key, name in old.items() if key not in new],
        )
        rest = [
            i for i in indices if comparison.added.keys().isdisjoint(example_classes(examples[i]))
        ]
        if len(rest) < len(indices) and self._count_groups(rest) >= MIN_GROUPS:
            comparison.old_classes = self._difference(rows, rest)

        benchmark = self.ledger.version(self.ledger.state.benchmark or champion.number)
        if benchmark.checkpoint != champion.checkpoint and not self._check_enough_rows(benchmark):
            rows, indices = self._predictions(benchmark), self._unseen_by_both(benchmark)
            comparison.benchmark = self._difference(rows, indices)
            comparison.benchmark_version = benchmark.number
        return comparison

    def _predictions(self, version: Version) -> list[ScoredRow]:
        rows = self.predict(self.ledger, version)
        # A class is named by its most frequent spelling, which may have changed.
        old, new = map(class_names, (load_config(self.ledger, version), self.challenger.config))
        spellings = {name: new.get(key, name) for key, name in old.items()}
        for row in rows:
            rename_classes(row, spellings)
        return rows

    def _unseen_by_both(self, version: Version) -> list[int]:
        return self.challenger.unseen_indices(RowHashes.read(self.ledger.version_folder(version)))

    def _count_groups(self, indices: list[int]) -> int:
        return len(set(_select(self.challenger.group_ids, indices)))

    def _paired(
        self, rows: list[ScoredRow], indices: list[int]
    ) -> tuple[list[ScoredRow], list[ScoredRow], list[str]]:
        new, group_ids = self.challenger.predictions, self.challenger.group_ids
        return _select(rows, indices), _select(new, indices), _select(group_ids, indices)

    def _difference(self, rows: list[ScoredRow], indices: list[int]) -> Difference:
        objective, metric = self.challenger.config.objective, self.challenger.metric
        return compare_scores(objective, metric, *self._paired(rows, indices))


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


def compare_scores(
    objective: str,
    metric: str,
    old: Sequence[ScoredRow],
    new: Sequence[ScoredRow],
    group_ids: Sequence[str],
) -> Difference:
    groups = intervals.assign_groups(group_ids)
    before, after = (get_objective(objective).jackknife_scores(x, groups) for x in (old, new))
    return paired_difference(before[metric], after[metric], len(new), metric)


def compare_classes(
    objective: str, old: Sequence[ScoredRow], new: Sequence[ScoredRow], group_ids: Sequence[str]
) -> dict[str, Difference]:
    """The change in F1 of each class in these rows, with the largest loss first."""
    label_pairs, groups = get_objective(objective).label_pairs, intervals.assign_groups(group_ids)
    before, after = (
        count_confusions([label_pairs(row) for row in rows], groups) for rows in (old, new)
    )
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
    return {labels.canonical_label(name): name for name in classes}


def _select(items: Sequence[Item], indices: Sequence[int]) -> list[Item]:
    return [items[index] for index in indices]
