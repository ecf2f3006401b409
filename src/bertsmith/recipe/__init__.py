"""The recipe: the YAML file, the Python argument and the Prefect UI's form."""

from bertsmith.recipe.schema import Data, Recipe

__all__ = ["Data", "Recipe"]
