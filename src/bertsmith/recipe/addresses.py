"""A recipe's addresses: ${NAME} filled in for a run, and tokens taken out for storing."""

import os

from bertsmith.errors import InputError
from bertsmith.recipe.schema import Recipe
from bertsmith.recipe.tokens import REFERENCE, shown


def filled_in(recipe: Recipe) -> Recipe:
    changes = {}
    for key, address in recipe._locations().items():
        if "://" not in address:
            continue
        for name in REFERENCE.findall(address):
            if not os.environ.get(name):
                raise InputError(
                    f"{key} uses ${{{name}}}, which is not set. Set it in the environment where "
                    "the flow runs, or name a Secret block for it under `secrets`."
                )
        changes[key] = REFERENCE.sub(lambda found: os.environ[found[1]], address)
    return recipe._with(changes)


def without_tokens(recipe: Recipe) -> Recipe:
    return recipe._with({key: shown(address) for key, address in recipe._locations().items()})
