"""Download: the data and the model, in parallel."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from bertsmith.inference.lookup import resolve_checkpoint
from bertsmith.models.download import download_model
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import NO_DATA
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
        yield from ((f"{split}: ", files.artifact) for split, files in self.data.items())

    @property
    def revision(self) -> str | None:
        """The commit of a model from the hub."""
        return self.model.metadata.get("revision")

    def provenance(self, recipe: Recipe) -> dict[str, str | None]:
        return {"model": recipe.model, "revision": self.revision}


def training_sources(recipe: Recipe) -> dict[str, str]:
    data = recipe.data
    sources = {"train": data.train, "validation": data.validation, "test": data.test}
    return {split: source for split, source in sources.items() if source}


def scoring_sources(recipe: Recipe) -> dict[str, str]:
    """What the evaluate flow scores: the test file, else validation, else the only one."""
    split, source = list(training_sources(recipe).items())[-1]
    return {} if source == NO_DATA else {"test" if split == "train" else split: source}


def download(store: Store, recipe: Recipe, sources: dict[str, str]) -> Downloads:
    resolved = resolve_model(recipe.model, store)
    location = resolve_checkpoint(store, resolved.location)

    def fetch_split(split: str) -> DataFiles:
        subject, allow_stale = f"{recipe.name}: download {split}", recipe.data.allow_stale
        return download_data(store, sources[split], split, allow_stale, subject, recipe.output)

    jobs: dict[str, Callable[[], Any]] = {split: partial(fetch_split, split) for split in sources}
    subject = f"{recipe.name}: download model"
    jobs["model"] = partial(download_model, store, location, subject, recipe.allow_pickled_weights)
    downloaded = run_parallel(jobs)
    model: Artifact = downloaded.pop("model")
    if location != resolved.location:
        model = model.with_warning(f"{recipe.model} is an export, so its checkpoint is used.")
    return Downloads(model=model, data=downloaded, name=resolved.name)
