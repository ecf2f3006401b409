"""Make a step a Prefect task whose cache is the store.

Prefect's own cache pickles, and stays Cached after the files behind it are deleted. So it is off,
and a task that computed nothing names its own state Cached.
"""

import time
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed

from bertsmith.orchestration.reporting import progress_bar, register_task_run
from bertsmith.recipe import Recipe
from bertsmith.steps.outcome import Outcome
from bertsmith.store import Store

P = ParamSpec("P")
OutcomeT = TypeVar("OutcomeT", bound=Outcome)


def cached_task(
    name: str, step: Callable[Concatenate[Store, Recipe, P], OutcomeT]
) -> Callable[Concatenate[Recipe, P], OutcomeT]:
    @task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)
    def run(recipe: Recipe, *inputs: Any, **options: Any) -> Any:
        register_task_run()
        start = time.perf_counter()
        with progress_bar(name):
            outcome = step(Store(), recipe, *inputs, **options)
        outcome.seconds = time.perf_counter() - start
        return Completed(name="Cached", data=outcome) if outcome.cached else outcome

    def call(recipe: Recipe, /, *inputs: P.args, **options: P.kwargs) -> OutcomeT:
        # Without return_state, a task that returns a state would give that state, not its data.
        state = cast(Any, run)(recipe, *inputs, **options, return_state=True)
        return cast(OutcomeT, state.result())

    return call
