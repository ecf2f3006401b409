"""Put a challenger and the champion before the same clean rows, and get a verdict."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bertsmith.data import labels
from bertsmith.data.arrow import example_chunks
from bertsmith.data.examples import Example
from bertsmith.data.splits import content_of, units_of
from bertsmith.models.config import read_config, why_not_built_in
from bertsmith.models.inference_config import SETTINGS_FILE, Settings, read_settings
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives import objective_named
from bertsmith.objectives.analysis import FEWEST_ROWS, FEWEST_UNITS
from bertsmith.objectives.base import Row
from bertsmith.objectives.predictions import read_predictions
from bertsmith.objectives.scores import scores_of
from bertsmith.objectives.windows import StoredWindows
from bertsmith.recipe import Recipe
from bertsmith.registry import Ledger, Version
from bertsmith.registry.chance import loss_of_frequencies, why_unlearned
from bertsmith.registry.comparison import compare, compare_classes
from bertsmith.registry.ledger import PREFIX
from bertsmith.registry.relabelling import contradicted, fingerprints, relabelled
from bertsmith.registry.row_hashes import Labelled, Seen, prints_of
from bertsmith.registry.rules import Verdict, about_classes, below_floor, decide
from bertsmith.results import Comparison, Difference
from bertsmith.steps.leakage import prints
from bertsmith.steps.outcome import Stored
from bertsmith.steps.publish import Run
from bertsmith.steps.tokenize import Splits, encoded_for
from bertsmith.store import Artifact, Store
from bertsmith.store.artifact import small_files

Evaluate = Callable[[Store, Recipe, Artifact, Splits], Stored]

_WEIGHTS = "model.safetensors"


@dataclass
class Judge:
    store: Store
    recipe: Recipe
    run: Run
    evaluate: Evaluate

    def verdict(self, ledger: Ledger) -> tuple[Verdict, Comparison | None]:
        gate, metric = self.recipe.gate, self.run.splits.metric
        low = below_floor(
            gate, metric, (self.scores.get("judged") or self.scores["validation"])[metric]
        )
        if not ledger.state.champion:
            return self._first_verdict(low), None
        champion = ledger.champion()
        if obstacle := self._unlike(ledger, champion) or self._too_few(ledger, champion):
            return Verdict(False, obstacle), None
        places, theirs = self._answers_of(ledger, champion)
        found = self._comparison(ledger, champion, places, theirs)
        verdict = decide(gate, found)
        doubt = low or relabelled(self._labels_of(ledger, champion), *self.labelled)
        doubt = doubt or contradicted(champion.objective, _at(theirs, places))
        if doubt := doubt or (self._unlearned() if verdict.promote else None):
            verdict = Verdict(False, f"{doubt}. By its scores alone: {verdict.reason}")
        return verdict._replace(reason=". ".join([verdict.reason, *about_classes(found)])), found

    @cached_property
    def seen(self) -> Seen:
        splits = self.run.splits
        learned = [
            prints(self.store, x.examples) for x in (splits.encoded["train"], splits.for_picking)
        ]
        classes = (sorted(map(labels.identity, labels.of(row))) for row in self._examples)
        return Seen(
            np.unique(np.concatenate([*learned, *self._inherited()])),
            prints_of(map(content_of, self._examples)),
            prints_of(map("\0".join, classes)),
        )

    @cached_property
    def scores(self) -> dict[str, dict[str, float]]:
        """The challenger's, on all validation rows and on those that it has never met."""
        objective = self.run.splits.settings.objective
        return {name: scores_of(objective, rows) for name, rows in self.rows.items()}

    @cached_property
    def rows(self) -> dict[str, list[Row]]:
        judged = _at(self._rows, self._clean())
        return {"validation": self._rows} | ({"judged": judged} if judged else {})

    @cached_property
    def labelled(self) -> tuple[Labelled, list[int]]:
        """Every row that the challenger had, with its number in its file."""
        numbers: list[int] = []

        def chunks() -> Iterator[list[Example]]:
            for name in ("train", "validation"):
                for chunk in example_chunks(
                    self.run.splits.encoded[name].examples.path(self.store)
                ):
                    numbers.extend(row["row"] for row in chunk)
                    yield chunk

        return fingerprints(chunks()), numbers

    @cached_property
    def _examples(self) -> list[Example]:
        return self.run.splits.encoded["validation"].examples.with_groups(self.store)

    @cached_property
    def _units(self) -> list[str]:
        return list(units_of(self._examples))

    @cached_property
    def _evaluation(self) -> Artifact:
        splits = self.run.splits.without_test()
        return self.evaluate(self.store, self.recipe, self.run.model, splits).artifact

    @cached_property
    def _rows(self) -> list[Row]:
        return read_predictions(self.store.local(self._evaluation))

    def _inherited(self) -> list[Any]:
        """A model that starts from a registered one has met that one's rows too."""
        base, model = self.run.downloads.model.files, self.recipe.model
        if SETTINGS_FILE not in base:
            return []
        named, own = model.startswith(PREFIX), str(self.recipe.name)
        ledger = Ledger.named(self.store, model)[0] if named else Ledger(self.store, own)
        versions = map(ledger.version, range(len(ledger.state.entries), 0, -1))
        parent = next((x for x in versions if x.checkpoint[_WEIGHTS] == base.get(_WEIGHTS)), None)
        return [Seen.read(ledger.files_of(parent)).learned] if parent else []

    def _clean(self, *others: Seen) -> list[int]:
        """The places of the validation rows that none of these, nor the challenger, has met."""
        met = np.concatenate([each.learned for each in (self.seen, *others)])
        return list(np.flatnonzero(~np.isin(self.seen.held, met)).tolist())

    def _unlike(self, ledger: Ledger, rival: Version) -> str | None:
        ours, theirs = self.run.splits.settings, settings_of(ledger, rival)
        tokenizers = {x["tokenizer.json"] for x in (rival.checkpoint, self.run.model.files)}
        if theirs.objective != ours.objective:
            cause = f"is for {theirs.objective}, and the challenger for {ours.objective}"
        elif theirs.pairs != ours.pairs:
            cause = f"reads {'two texts' if theirs.pairs else 'one text'}, and the challenger not"
        elif ours.objective == "masked_lm" and len(tokenizers) > 1:
            cause = "has another tokenizer"
        else:
            return None
        return (
            f"The champion {cause}, so the two cannot be compared. Promote the challenger by "
            "hand, or give the recipe another name"
        )

    def _too_few(self, ledger: Ledger, rival: Version) -> str | None:
        places, least = self._clean(Seen.read(ledger.files_of(rival))), self.recipe.gate.min_rows
        units = len(set(_at(self._units, places)))
        if len(places) >= least and units >= FEWEST_UNITS:
            return None
        lack = f"gate.min_rows is {least}"
        if len(places) >= least:
            lack = f"they come from only {units} texts or groups"
        return (
            f"There are too few clean rows to judge: of {len(self._examples):,} validation rows, "
            f"{len(places):,} are new to both models, and {lack}. Add rows, or name a larger "
            "file with --validation"
        )

    def _first_verdict(self, low: str | None) -> Verdict:
        if fault := low or self._unlearned():
            return Verdict(False, fault)
        reason = "There was no champion yet"
        if len(self._rows) < FEWEST_ROWS:
            reason += f". Its {len(self._rows)} validation rows are too few to show that it is good"
        return Verdict(True, reason, True)

    def _unlearned(self) -> str | None:
        splits, places = self.run.splits, self._clean()
        if (
            len(places) < FEWEST_ROWS
        ):  # the picking rows flatter it a little, but add to the evidence
            places = list(range(len(self._rows)))
        sides = _at(self._examples, places), _at(self._rows, places)
        return why_unlearned(splits.settings.objective, splits.metric, *sides, self._unigram_loss)

    def _unigram_loss(self) -> float:
        paths = (self.run.splits.encoded[name].path(self.store) for name in ("train", "validation"))
        size = load_tokenizer(small_files(self.run.model)).get_vocab_size()
        return loss_of_frequencies(*(StoredWindows(path).target_counts(size) for path in paths))

    def _labels_of(self, ledger: Ledger, version: Version) -> Labelled:
        folder = ledger.files_of(version)
        if kept := Labelled.read(folder):
            return kept
        # An older version has only its validation classes, unless the store still has its rows.
        wanted = {version.data.get(f"{name}_rows") for name in ("train", "validation")}
        paths = {
            file.sha256: self.store.local(artifact) / name
            for artifact in self.store.finished("examples")
            for name, file in artifact.files.items()
            if file.sha256 in wanted
        }
        if paths:
            return fingerprints(chunk for path in paths.values() for chunk in example_chunks(path))
        seen, none = Seen.read(folder), prints_of([])
        known = len(seen.held) * (version.objective in ("classification", "multi_label"))
        return Labelled(seen.held[:known], seen.answers[:known], np.zeros(0), none, none)

    def _comparison(
        self, ledger: Ledger, champion: Version, places: list[int], theirs: list[Row]
    ) -> Comparison:
        kind = objective_named(objective := champion.objective)
        found = Comparison(
            metric=self.run.splits.metric,
            overall=self._difference(theirs, places),
            left_out=len(self._examples) - len(places),
        )
        classes = compare_classes(objective, *self._sides(theirs, places))
        old, new = (
            {labels.identity(name): name for name in kind.classes(settings.labels)}
            for settings in (settings_of(ledger, champion), self.run.splits.settings)
        )
        found.worse = {name: x for name, x in classes.items() if x.difference < 0}
        found.removed = [name for key, name in old.items() if key not in new]
        found.added = {
            name: classes[name].challenger if name in classes else None
            for key, name in new.items()
            if key not in old
        }
        usual = [p for p in places if found.added.keys().isdisjoint(labels.of(self._examples[p]))]
        if len(usual) < len(places) and len(set(_at(self._units, usual))) >= FEWEST_UNITS:
            found.old_classes = self._difference(theirs, usual)

        benchmark = ledger.version(ledger.state.benchmark or champion.number)
        if benchmark.checkpoint != champion.checkpoint and not self._too_few(ledger, benchmark):
            places, theirs = self._answers_of(ledger, benchmark)
            found.benchmark = self._difference(theirs, places)
            found.benchmark_version = benchmark.number
        return found

    def _answers_of(self, ledger: Ledger, rival: Version) -> tuple[list[int], list[Row]]:
        """The clean rows' places, and its answers to all rows, with its own tokenizer."""
        recipe, splits, model = self.recipe, self.run.splits, ledger.checkpoint_of(rival)
        changes: dict[str, Any] = {"name": f"{recipe.name}/{rival.number}"}
        if why_not_built_in(read_config(small_files(model))):
            changes["train.engine"] = "auto"
        recipe, settings = recipe._with(changes), settings_of(ledger, rival)
        examples = splits.encoded["validation"].examples
        encoded = encoded_for(self.store, recipe, "validation", examples, model, settings)
        own = Splits(settings=settings, metric=splits.metric, encoded={"validation": encoded})
        scores = self.evaluate(self.store, recipe, model, own).artifact
        rows, kind = read_predictions(self.store.local(scores)), objective_named(rival.objective)
        # A class is named by its commonest spelling, which may have changed.
        ours = {labels.identity(name): name for name in kind.classes(splits.settings.labels)}
        names = {x: ours.get(labels.identity(x), x) for x in kind.classes(settings.labels)}
        for row in rows:
            labels.rename(row, names)
        return self._clean(Seen.read(ledger.files_of(rival))), rows

    def _sides(
        self, theirs: list[Row], places: list[int]
    ) -> tuple[list[Row], list[Row], list[str]]:
        return _at(theirs, places), _at(self._rows, places), _at(self._units, places)

    def _difference(self, theirs: list[Row], places: list[int]) -> Difference:
        splits = self.run.splits
        return compare(splits.settings.objective, splits.metric, *self._sides(theirs, places))


def settings_of(ledger: Ledger, version: Version) -> Settings:
    settings = read_settings(small_files(ledger.checkpoint_of(version)))
    assert settings
    return settings


def _at(items: Sequence[Any], places: Sequence[int]) -> list[Any]:
    return [items[place] for place in places]
