"""Flows that keep tokens out of the parameters that the server stores."""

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

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

go_direct()  # for Prefect's own commands, which load a flow and then call the server


class _Flow(Flow[Arguments, Returned]):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        go_direct()
        if not get_current_settings().api.url and not FlowRunContext.get():
            connect()
        return super().__call__(*arguments, **options)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return dict(masked(super().serialize_parameters(parameters)))


def flow(function: Callable[Arguments, Returned]) -> Flow[Arguments, Returned]:
    return _Flow(function, name=function.__name__, persist_result=False)


@contextmanager
def with_secrets(recipe: Recipe) -> Iterator[Recipe]:
    """Give this run the recipe's Secret blocks as variables, and fill in each ${NAME}."""
    tokens = {variable: _token(variable, block) for variable, block in recipe.secrets.items()}
    with environment.using(tokens):
        yield filled_in(recipe)


def _token(variable: str, block: str) -> str:
    try:
        secret: Any = Secret.load(block, _sync=True)  # type: ignore[call-arg]
    except ValueError:
        raise InputError(
            f"secrets.{variable}: the Prefect server has no Secret block of that name. Create one "
            "under Blocks in its UI."
        ) from None
    return str(secret.get())
