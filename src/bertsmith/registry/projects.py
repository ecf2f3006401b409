"""Keep two projects that share a store out of each other's models and output folders."""

import glob
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice

import numpy as np

from bertsmith.errors import BertsmithError
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import as_list
from bertsmith.redaction import redact_url
from bertsmith.registry.comparison import class_names, load_config
from bertsmith.registry.leakage import hash_texts
from bertsmith.registry.ledger import Ledger, Version, all_ledgers, model_names
from bertsmith.registry.row_hashes import Hashes, load_row_hashes
from bertsmith.sources.own_outputs import canonical_path
from bertsmith.store import Store
from bertsmith.store.artifact import FileRef
from bertsmith.store.digests import digest_of_values
from bertsmith.store.folder import Folder, is_remote
from bertsmith.store.output import read_output_manifest

# A fraction of the smaller data set. Two projects share a few stock phrases at most.
_MIN_OVERLAP = 0.2
_RECENT_VERSIONS = 30


class Project:
    """What identifies a run's project: its data's path, its output, its classes and its texts."""

    def __init__(
        self, store: Store, recipe: Recipe, config: InferenceConfig, splits: Sequence[FileRef]
    ) -> None:
        self.store, self.recipe, self.config, self.splits = store, recipe, config, splits
        self.default_name = recipe.name if recipe._has_default_name else None
        self.source = ", ".join(canonical_path(redact_url(x)) for x in as_list(recipe.data.train))
        if query := recipe.data._query_for("train"):  # one database serves many projects
            self.source += f" {digest_of_values(query)[:8]}"
        self.output = recipe.output and canonical_path(recipe.output.rstrip("/"))

    def find_ledger(self) -> Ledger:
        """An explicit name always holds. A default name goes to the project that came first."""
        name = str(self.recipe.name)
        first = Ledger(self.store, name)
        if not self.default_name or not first.length or self._has_same_source(first):
            return first
        taken = model_names(self.store)
        others = (Ledger(self.store, other) for other in taken if other.endswith(f"-{name}"))
        candidates = [first, *(x for x in others if x.champion_or_latest().default_name == name)]
        for matches in (self._has_same_source, self._has_moved_from):
            if ledger := next(filter(matches, candidates), None):
                return ledger
        folder = os.path.basename(os.path.dirname(self.source)).strip("*:") or "other"
        if f"{folder}-{name}" in taken:
            folder += f"-{digest_of_values([self.source, self.output, len(taken)])[:6]}"
        return Ledger(self.store, f"{folder}-{name}")

    def has_same_task(self, ledger: Ledger, version: Version) -> bool:
        """Whether the version has this run's objective, and any of its classes."""
        if version.objective != self.config.objective:
            return False
        old, new = class_names(load_config(ledger, version)), class_names(self.config)
        return not new or bool(old.keys() & new.keys())

    def _has_same_source(self, ledger: Ledger) -> bool:
        version = ledger.champion_or_latest()
        recent = (x.source for x in islice(ledger.versions_newest_first(), _RECENT_VERSIONS))
        if self.source not in chain([version.source or version.recipe["data"]["train"]], recent):
            return False
        # Containers may mount each project's data at one path.
        return self._has_same_output(version) is not False or self.has_same_task(ledger, version)

    def _has_moved_from(self, ledger: Ledger) -> bool:
        version = ledger.champion_or_latest()
        if not self.has_same_task(ledger, version):
            return False
        same_output = self._has_same_output(version)
        # An older version has its paths only as they were typed.
        same_path = not version.source and version.recipe["data"]["train"] == self.recipe.data.train
        if same_output or (same_path and same_output is None):
            return True
        old = version.source if same_output is False else None
        if old and (is_remote(old) or os.path.exists(old) or glob.glob(old, recursive=True)):
            return False  # a copy of the project, with an output of its own
        hashes = load_row_hashes(self.store, version)
        texts = np.union1d(hashes.seen, hashes.validation)
        overlap = len(np.intersect1d(texts, self._texts, assume_unique=True))
        return overlap >= _MIN_OVERLAP * min(len(texts), len(self._texts))

    def _has_same_output(self, version: Version) -> bool | None:
        """None unless both have one."""
        output = version.output or version.recipe.get("output")
        if not (output and self.output):
            return None
        return output in (self.output, None if version.output else self.recipe.output)

    @cached_property
    def _texts(self) -> Hashes:
        return np.unique(hash_texts(self.splits))


def models_synced_to(store: Store, output: str | None) -> list[Ledger]:
    """The models whose champion `retrain` keeps in this folder."""
    manifest = read_output_manifest(Folder(output)) if output else None
    if output and manifest and "config.json" in manifest.files:
        path = canonical_path(Folder(output).uri)
        with suppress(BertsmithError):  # a damaged registry must not stop an unrelated run
            synced = (x for x in all_ledgers(store) if x.state.champion and x.state.output)
            return [x for x in synced if canonical_path(str(x.state.output)) == path]
    return []


def overwrite_warning(ledger: Ledger) -> str:
    output, champion = ledger.state.output, ledger.state.champion
    return (
        f"output: {output} is where retrain keeps the champion, {ledger.model_uri(champion)}. This "
        "run replaces it there, and not in the registry. To get it back: bertsmith models promote "
        f"{shlex.quote(ledger.name)} {champion}"
    )
