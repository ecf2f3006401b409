"""Download: the data and the model, in parallel."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

from pydantic import Field

from bertsmith.inference.lookup import resolve_checkpoint
from bertsmith.models.download import download_model
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import NO_DATA, as_list
from bertsmith.recipe.tables import SPLITS
from bertsmith.registry import resolve_model
from bertsmith.results import BaseModelChoice
from bertsmith.runtime.threads import run_parallel
from bertsmith.sources.download import DataFiles, download_data
from bertsmith.steps.outcome import Outcome
from bertsmith.store import Artifact, Store


class DataDownloads(Outcome):
    data: dict[str, DataFiles]

    def artifacts(self) -> Iterator[tuple[str, Artifact]]:
        return ((f"{split}: ", x) for split, files in self.data.items() for x in files.artifacts)


class ModelChoice(Outcome):
    """What `model: auto` came to."""

    result: BaseModelChoice
    model: Artifact
    probes: list[Artifact] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)

    def artifacts(self) -> Iterator[tuple[str, Artifact]]:
        return (("", artifact) for artifact in (self.model, *self.probes))

    @property
    def warnings(self) -> list[str]:
        return super().warnings + self.notes


class Downloads(DataDownloads):
    model: Artifact
    # The recipe's `model`, with models:/NAME pinned to a version.
    name: str = ""
    choice: ModelChoice | None = None

    @classmethod
    def of_choice(cls, data: DataDownloads, choice: ModelChoice) -> Self:
        return cls(**dict(data), model=choice.model, name=choice.result.id, choice=choice)

    def artifacts(self) -> Iterator[tuple[str, Artifact]]:
        if not self.choice:
            yield "", self.model
        yield from super().artifacts()

    def resolve(self, recipe: Recipe) -> Recipe:
        """With the chosen model in place of `auto`."""
        return recipe._with_overrides({"model": self.name}) if self.choice else recipe

    def titles(self, split: str) -> list[str]:
        """Of the split's files. Validation rows may come from the training files."""
        return (self.data.get(split) or self.data["train"]).titles

    @property
    def revision(self) -> str | None:
        """The commit of a model from the hub."""
        return self.model.metadata.get("revision")

    def provenance(self, recipe: Recipe) -> dict[str, str | None]:
        return {"model": self.resolve(recipe).model, "revision": self.revision}


def training_sources(recipe: Recipe) -> dict[str, list[str]]:
    return {x: as_list(sources) for x in SPLITS if (sources := getattr(recipe.data, x))}


def scoring_sources(recipe: Recipe) -> dict[str, list[str]]:
    """What the evaluate flow scores: the test data, else validation, else the only one."""
    split, sources = list(training_sources(recipe).items())[-1]
    return {} if sources == [NO_DATA] else {"test" if split == "train" else split: sources}


def download(store: Store, recipe: Recipe, sources: dict[str, list[str]]) -> Downloads:
    resolved = resolve_model(recipe.model, store)
    location = resolve_checkpoint(store, resolved.location)
    jobs = _split_jobs(store, recipe, sources)
    subject = f"{recipe.name}: download model"
    jobs["model"] = partial(download_model, store, location, subject, recipe.allow_pickled_weights)
    downloaded = run_parallel(jobs)
    model: Artifact = downloaded.pop("model")
    if location != resolved.location:
        model = model.with_warning(f"{recipe.model} is an export, so its checkpoint is used.")
    return Downloads(model=model, data=downloaded, name=resolved.name)


def download_data_only(
    store: Store, recipe: Recipe, sources: dict[str, list[str]]
) -> DataDownloads:
    return DataDownloads(data=run_parallel(_split_jobs(store, recipe, sources)))


def _split_jobs(
    store: Store, recipe: Recipe, sources: dict[str, list[str]]
) -> dict[str, Callable[[], Any]]:
    def fetch(split: str) -> DataFiles:
        subject = f"{recipe.name}: download {split}"
        return download_data(store, sources[split], split, recipe.data, subject, recipe.output)

    return {split: partial(fetch, split) for split in sources}
