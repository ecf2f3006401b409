"""A recipe's addresses: ${NAME} filled in for a run, and tokens taken out for storing."""

from bertsmith.errors import InputError
from bertsmith.recipe.schema import Recipe
from bertsmith.recipe.secrets import REFERENCE
from bertsmith.redaction import has_secret, shown
from bertsmith.runtime import environment


def filled_in(recipe: Recipe) -> Recipe:
    changes = {}
    for key, address in recipe._locations().items():
        if "://" not in address:
            continue
        for name in REFERENCE.findall(address):
            if not environment.get(name):
                raise InputError(
                    f"{key} uses ${{{name}}}, which is not set. Set it in the environment where "
                    "the flow runs, or name a Secret block for it under `secrets`."
                )
        changes[key] = REFERENCE.sub(lambda found: environment.get(found[1]), address)
        if not address.startswith(("http://", "https://")) and has_secret(changes[key]):
            raise InputError(
                f"{key} is {shown(changes[key])} with a password or signature, which only an "
                "https:// address can have. Use a path, https://, gs:// or hf://datasets/."
            )
    return recipe._with(changes)


def without_tokens(recipe: Recipe) -> Recipe:
    return recipe._with({key: shown(address) for key, address in recipe._locations().items()})
