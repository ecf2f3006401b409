"""Keep two projects that share a store out of each other's models and output folders."""

import glob
import os
import shlex
from contextlib import suppress
from functools import cached_property
from itertools import chain

import numpy as np

from bertsmith.data import labels
from bertsmith.errors import BertsmithError
from bertsmith.export.lookup import checkpoint_behind
from bertsmith.objectives import objective_named
from bertsmith.recipe import Recipe
from bertsmith.redaction import shown
from bertsmith.registry import Ledger, Version, model_names
from bertsmith.registry.ledger import PREFIX
from bertsmith.registry.row_hashes import Prints, Seen
from bertsmith.sources.own_outputs import real
from bertsmith.steps.compare import settings_of
from bertsmith.steps.leakage import prints
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Store
from bertsmith.store.digests import digest_of_values
from bertsmith.store.folder import Folder, is_remote
from bertsmith.store.output import read_record

# Of the smaller data set. Two projects share a few stock phrases at most.
_LEAST_SHARED = 0.2
_RECENT_VERSIONS = 30


class Project:
    """A run, as far as it can be told whose it is."""

    def __init__(self, store: Store, recipe: Recipe, splits: Splits) -> None:
        self.store, self.recipe, self.splits = store, recipe, splits
        self.source = real(shown(recipe.data.train))
        self.output = recipe.output and real(recipe.output.rstrip("/"))

    def ledger(self) -> Ledger:
        """A chosen name always stands. A file's name goes to the project that came first."""
        name = str(self.recipe.name)
        first = Ledger(self.store, name)
        if not self.recipe._has_default_name or not first.length or self._is_at(first):
            return first
        taken = model_names(self.store)
        others = (Ledger(self.store, other) for other in taken if other.endswith(f"-{name}"))
        rivals = [first, *(each for each in others if _leader(each).default_name == name)]
        for matches in (self._is_at, self._has_moved_from):
            if own := next(filter(matches, rivals), None):
                return own
        folder = os.path.basename(os.path.dirname(self.source)).strip("*") or "other"
        if f"{folder}-{name}" in taken:
            folder += f"-{digest_of_values([self.source, self.output, len(taken)])[:6]}"
        return Ledger(self.store, f"{folder}-{name}")

    def is_like(self, ledger: Ledger, version: Version) -> bool:
        """Whether it has this run's objective, and any of its classes."""
        ours = self.splits.settings
        if version.objective != ours.objective:
            return False
        kind = objective_named(ours.objective)
        old, new = (
            set(map(labels.identity, kind.classes(settings.labels)))
            for settings in (settings_of(ledger, version), ours)
        )
        return not new or bool(old & new)

    def _is_at(self, ledger: Ledger) -> bool:
        version, count = _leader(ledger), len(ledger.state.entries)
        recent = (ledger.version(n).source for n in range(count, 0, -1)[:_RECENT_VERSIONS])
        if self.source not in chain([version.source or version.recipe["data"]["train"]], recent):
            return False
        # Containers may mount each project's data at one path.
        return self._has_output_of(version) is not False or self.is_like(ledger, version)

    def _has_moved_from(self, ledger: Ledger) -> bool:
        version = _leader(ledger)
        if not self.is_like(ledger, version):
            return False
        output = self._has_output_of(version)
        # An older version has its paths only as they were typed.
        typed = not version.source and version.recipe["data"]["train"] == self.recipe.data.train
        if output or (typed and output is None):
            return True
        if output is False and version.source and _is_still_there(version.source):
            return False  # a copy of the project, with an output of its own
        seen = Seen.read(ledger.files_of(version))
        theirs = np.union1d(seen.learned, seen.held)
        shared = len(np.intersect1d(theirs, self._texts, assume_unique=True))
        return shared >= _LEAST_SHARED * min(len(theirs), len(self._texts))

    def _has_output_of(self, version: Version) -> bool | None:
        """None unless both have one."""
        theirs = version.output or version.recipe.get("output")
        if not (theirs and self.output):
            return None
        return theirs in (self.output, None if version.output else self.recipe.output)

    @cached_property
    def _texts(self) -> Prints:
        splits = (self.splits.encoded[name].examples for name in ("train", "validation"))
        return np.unique(np.concatenate([prints(self.store, split) for split in splits]))


def _is_still_there(source: str) -> bool:
    return is_remote(source) or os.path.exists(source) or bool(glob.glob(source, recursive=True))


def _leader(ledger: Ledger) -> Version:
    return ledger.version(ledger.state.champion or len(ledger.state.entries))


def champion_replaced(store: Store, recipe: Recipe, flow: str) -> list[str]:
    """A warning, if this run will write another model over a champion in its output folder."""
    if flow in ("evaluate", "predict"):  # those two refuse such a folder
        return []
    for ledger in delivering_to(store, recipe.output):
        champion = ledger.champion()
        if flow == "retrain" and recipe.name in (ledger.name, champion.default_name):
            continue  # the gate will know whose it is
        own = real(Folder(str(recipe.output)).uri), real(ledger.files_of(champion).uri)
        if flow != "export" or real(checkpoint_behind(store, recipe.model)) not in own:
            return [replacement_warning(ledger)]
    return []


def delivering_to(store: Store, output: str | None) -> list[Ledger]:
    """The models whose champion `retrain` keeps in this folder."""
    if not output or "config.json" not in (read_record(Folder(output)) or {}).get("files", {}):
        return []
    with suppress(BertsmithError):  # a damaged registry must not stop a run that has no use for it
        ledgers = (Ledger(store, name) for name in model_names(store))
        delivering = (each for each in ledgers if each.state.champion and each.state.output)
        return [x for x in delivering if real(str(x.state.output)) == real(Folder(output).uri)]
    return []


def replacement_warning(ledger: Ledger) -> str:
    state = ledger.state
    return (
        f"output: {state.output} is where retrain keeps the champion, {PREFIX}{ledger.name}/"
        f"{state.champion}. This run replaces it there, and not in the registry. To get it "
        f"back: bertsmith models promote {shlex.quote(ledger.name)} {state.champion}"
    )
