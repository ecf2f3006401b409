"""The ready recipes in deployments/."""

from pathlib import Path
from typing import Any

from bertsmith.pools.base import SCAFFOLD
from bertsmith.recipe import Recipe


def ready_recipe_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted((SCAFFOLD / "deployments").glob("*.yaml"))}


def recipes() -> dict[str, dict[str, Any]]:
    """A build step of prefect.yaml."""
    return {
        name: Recipe.load(path).model_dump(mode="json")
        for name, path in ready_recipe_files().items()
    }
