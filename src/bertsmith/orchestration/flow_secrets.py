"""Flows that keep secrets out of the parameters that the server stores."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from prefect import Flow
from prefect.blocks.system import Secret
from prefect.context import FlowRunContext
from prefect.settings import get_current_settings

from bertsmith.errors import InputError
from bertsmith.orchestration.server import bypass_proxy_for_server, connect
from bertsmith.recipe import Recipe
from bertsmith.recipe.secrets import mask_secrets
from bertsmith.recipe.urls import expand_variables
from bertsmith.runtime import environment

P = ParamSpec("P")
R = TypeVar("R")

bypass_proxy_for_server()  # for Prefect's own commands, which load a flow and then call the server


class _SecretMaskingFlow(Flow[P, R]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bypass_proxy_for_server()
        if not get_current_settings().api.url and not FlowRunContext.get():
            connect()
        return super().__call__(*args, **kwargs)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return dict(mask_secrets(super().serialize_parameters(parameters)))


def flow(function: Callable[P, R]) -> Flow[P, R]:
    return _SecretMaskingFlow(function, name=function.__name__, persist_result=False)


@contextmanager
def with_secrets(recipe: Recipe) -> Iterator[Recipe]:
    """Load the recipe's Secret blocks as this run's variables, and expand each ${NAME}."""
    secrets = {name: _load_secret(name, block) for name, block in recipe.secrets.items()}
    with environment.use_secrets(secrets):
        yield expand_variables(recipe)


def _load_secret(variable: str, block: str) -> str:
    try:
        secret: Any = Secret.load(block, _sync=True)  # type: ignore[call-arg]
    except ValueError:
        raise InputError(
            f"secrets.{variable}: the Prefect server has no Secret block of that name. Create one "
            "under Blocks in its UI."
        ) from None
    return str(secret.get())
