"""Download: the data and the model, in parallel."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from bertsmith.inference.lookup import resolve_checkpoint
from bertsmith.models.download import download_model
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import NO_DATA, as_list
from bertsmith.recipe.tables import SPLITS
from bertsmith.registry import resolve_model
from bertsmith.runtime.threads import run_parallel
from bertsmith.sources.download import DataFiles, download_data
from bertsmith.steps.outcome import Outcome
from bertsmith.store import Artifact, Store


class Downloads(Outcome):
    model: Artifact
    data: dict[str, DataFiles]
    # The recipe's `model`, with models:/NAME pinned to a version.
    name: str = ""

    def artifacts(self) -> Iterator[tuple[str, Artifact]]:
        yield "", self.model
        yield from (
            (f"{split}: ", x) for split, files in self.data.items() for x in files.artifacts
        )

    def titles(self, split: str) -> list[str]:
        """Of the split's files. Validation rows may come from the training files."""
        return (self.data.get(split) or self.data["train"]).titles

    @property
    def revision(self) -> str | None:
        """The commit of a model from the hub."""
        return self.model.metadata.get("revision")

    def provenance(self, recipe: Recipe) -> dict[str, str | None]:
        return {"model": recipe.model, "revision": self.revision}


def training_sources(recipe: Recipe) -> dict[str, list[str]]:
    return {x: as_list(sources) for x in SPLITS if (sources := getattr(recipe.data, x))}


def scoring_sources(recipe: Recipe) -> dict[str, list[str]]:
    """What the evaluate flow scores: the test data, else validation, else the only one."""
    split, sources = list(training_sources(recipe).items())[-1]
    return {} if sources == [NO_DATA] else {"test" if split == "train" else split: sources}


def download(store: Store, recipe: Recipe, sources: dict[str, list[str]]) -> Downloads:
    resolved = resolve_model(recipe.model, store)
    location = resolve_checkpoint(store, resolved.location)

    def fetch_split(split: str) -> DataFiles:
        subject = f"{recipe.name}: download {split}"
        return download_data(store, sources[split], split, recipe.data, subject, recipe.output)

    jobs: dict[str, Callable[[], Any]] = {split: partial(fetch_split, split) for split in sources}
    subject = f"{recipe.name}: download model"
    jobs["model"] = partial(download_model, store, location, subject, recipe.allow_pickled_weights)
    downloaded = run_parallel(jobs)
    model: Artifact = downloaded.pop("model")
    if location != resolved.location:
        model = model.with_warning(f"{recipe.model} is an export, so its checkpoint is used.")
    return Downloads(model=model, data=downloaded, name=resolved.name)
