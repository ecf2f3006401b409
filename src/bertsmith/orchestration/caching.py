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

from bertsmith.orchestration.reporting import expect_task_run, progress_shown
from bertsmith.recipe import Recipe
from bertsmith.steps.outcome import Outcome
from bertsmith.store import Store

Arguments = ParamSpec("Arguments")
Done = TypeVar("Done", bound=Outcome)


def cached_task(
    name: str, step: Callable[Concatenate[Store, Recipe, Arguments], Done]
) -> Callable[Concatenate[Recipe, Arguments], Done]:
    @task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)
    def run(recipe: Recipe, *inputs: Any, **options: Any) -> Any:
        expect_task_run()
        began = time.perf_counter()
        with progress_shown(name):
            outcome = step(Store(), recipe, *inputs, **options)
        outcome.seconds = time.perf_counter() - began
        return Completed(name="Cached", data=outcome) if outcome.cached else outcome

    def call(recipe: Recipe, /, *inputs: Arguments.args, **options: Arguments.kwargs) -> Done:
        # Asked for plainly, a task that returns a state would give that state, not its data.
        state = cast(Any, run)(recipe, *inputs, **options, return_state=True)
        return cast(Done, state.result())

    return call
