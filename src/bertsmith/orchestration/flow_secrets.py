"""Flows that keep secrets out of the parameters that the server stores."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from prefect import Flow
from prefect.blocks.system import Secret
from prefect.context import FlowRunContext
from prefect.settings import get_current_settings

from bertsmith.errors import InputError
from bertsmith.orchestration.server import connect, go_direct
from bertsmith.recipe import Recipe
from bertsmith.recipe.addresses import filled_in
from bertsmith.recipe.secrets import masked
from bertsmith.runtime import environment

P = ParamSpec("P")
R = TypeVar("R")

go_direct()  # for Prefect's own commands, which load a flow and then call the server


class _SecretMaskingFlow(Flow[P, R]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        go_direct()
        if not get_current_settings().api.url and not FlowRunContext.get():
            connect()
        return super().__call__(*args, **kwargs)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return dict(masked(super().serialize_parameters(parameters)))


def flow(function: Callable[P, R]) -> Flow[P, R]:
    return _SecretMaskingFlow(function, name=function.__name__, persist_result=False)


@contextmanager
def with_secrets(recipe: Recipe) -> Iterator[Recipe]:
    """Load the recipe's Secret blocks as this run's variables, and expand each ${NAME}."""
    secrets = {name: _load_secret(name, block) for name, block in recipe.secrets.items()}
    with environment.using(secrets):
        yield filled_in(recipe)


def _load_secret(variable: str, block: str) -> str:
    try:
        secret: Any = Secret.load(block, _sync=True)  # type: ignore[call-arg]
    except ValueError:
        raise InputError(
            f"secrets.{variable}: the Prefect server has no Secret block of that name. Create one "
            "under Blocks in its UI."
        ) from None
    return str(secret.get())
