"""A recipe's URLs: expand ${NAME} for a run, and strip secrets before storing."""

from bertsmith.errors import InputError
from bertsmith.recipe.schema import Recipe
from bertsmith.recipe.secrets import VARIABLE_REFERENCE
from bertsmith.redaction import has_secret, redact_url
from bertsmith.runtime import environment


def expand_variables(recipe: Recipe) -> Recipe:
    changes = {}
    for key, url in recipe._locations().items():
        if "://" not in url:
            continue
        for name in VARIABLE_REFERENCE.findall(url):
            if not environment.get(name):
                raise InputError(
                    f"{key} uses ${{{name}}}, which is not set. Set it in the environment where "
                    "the flow runs, or name a Secret block for it under `secrets`."
                )
        changes[key] = VARIABLE_REFERENCE.sub(lambda match: environment.get(match[1]), url)
        if not url.startswith(("http://", "https://")) and has_secret(changes[key]):
            raise InputError(
                f"{key} is {redact_url(changes[key])} with a password or signature, which only an "
                "https:// address can have. Use a path, https://, gs:// or hf://datasets/."
            )
    return recipe._with_overrides(changes)


def strip_secrets(recipe: Recipe) -> Recipe:
    return recipe._with_overrides(
        {key: redact_url(url) for key, url in recipe._locations().items()}
    )
