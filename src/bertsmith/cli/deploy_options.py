"""`deploy`'s flags, checked as far as they can be without a server."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from zoneinfo import available_timezones

from cronsim import CronSim, CronSimError

from bertsmith.cli.recipes import build_recipe
from bertsmith.components import POOLS
from bertsmith.errors import InputError, did_you_mean
from bertsmith.orchestration.sweep import list_candidates
from bertsmith.pools.base import Pool, PoolSettings, get_pool
from bertsmith.recipe import Recipe
from bertsmith.recipe.parsing import parse_override
from bertsmith.recipe.secrets import has_literal_secret
from bertsmith.recipe.small import add_small_suffix

FLOWS = ("train", "retrain", "sweep", "evaluate", "export", "predict")
_BUILD_ARG = re.compile(r"BASE_IMAGE=\S+|TENSORRT=[01]")


@dataclass
class DeployOptions:
    source: str | None = None
    flow: str | None = None
    pool: str | None = None
    cron: str | None = None
    timezone: str | None = None
    activate: bool = False
    variables: Sequence[str] = ()
    build: bool = False
    requirements: Sequence[str] = ()
    small: bool = False
    settings: Sequence[str] = ()
    build_args: Sequence[str] = ()

    @cached_property
    def recipe(self) -> Recipe | None:
        if self.source is None:
            return None
        # Beside --small, which is always local, a pool can only be the one to set up.
        pool = None if self.small or not self.pool else get_pool(self.pool).name
        recipe = build_recipe(self.source, {"compute.pool": pool}, self.settings, self.small)
        return add_small_suffix(recipe) if self.small else recipe

    @property
    def target(self) -> Pool | None:
        """The pool that --var and --build are for."""
        name = self.pool or (self.recipe and self.recipe.compute.pool)
        return get_pool(name) if name else None

    @property
    def pools(self) -> set[str]:
        """Those to set up: with --pool, only that one and any other that the recipe names."""
        if not self.pool:
            return set(POOLS)
        recipes = [self.recipe] if self.recipe else []
        if self.recipe and self.flow == "sweep":
            recipes += (candidate.recipe for candidate in list_candidates(self.recipe))
        named = {pool for x in recipes for pool in (x.compute.pool, x.compute.export_pool) if pool}
        return {name for name in named if not POOLS[name].is_local} | {get_pool(self.pool).name}

    @property
    def changes(self) -> PoolSettings:
        if bad := [text for text in self.variables if "=" not in text]:
            raise InputError(f"--var takes NAME=VALUE, such as region=us-east1, not {bad[0]!r}.")
        return dict(map(parse_override, self.variables))

    def check(self) -> None:
        if self.flow not in (None, *FLOWS):
            raise InputError(f"--flow: there is no flow {self.flow!r}. Use {', '.join(FLOWS)}.")
        recipe_flags = {"--cron": self.cron, "--set": self.settings, "--small": self.small}
        recipe_flags |= {"--activate": self.activate, "--flow": self.flow not in (None, "train")}
        _require(self.source, "a recipe: `bertsmith deploy RECIPE`", recipe_flags)
        _require(self.target, "--pool", {"--var": self.variables, "--build": self.build})
        build_flags = {"--requirement": self.requirements, "--build-arg": self.build_args}
        _require(self.build, "--build", build_flags)
        if bad := [text for text in self.build_args if not _BUILD_ARG.fullmatch(text)]:
            raise InputError(f"--build-arg takes BASE_IMAGE=NAME or TENSORRT=0, not {bad[0]!r}.")
        _require(self.cron, "--cron", {"--timezone": self.timezone})
        if self.target:
            self.target.build_template(None, self.changes)
        if self.cron and self.cron != "none":
            self._check_schedule(self.cron)
        if self.recipe:
            _check_deployable(self.recipe)
            for candidate in list_candidates(self.recipe) if self.flow == "sweep" else ():
                _check_deployable(candidate.recipe)

    def _check_schedule(self, cron: str) -> None:
        try:
            if len(cron.split()) != 5:
                raise CronSimError("it should have five fields")
            next(CronSim(cron, datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            raise InputError(
                f"--cron: {cron!r} is not a cron line: {str(error).lower() or 'it never fires'}. "
                'Write minute, hour, day, month and weekday, such as "0 3 * * 0".'
            ) from None
        zones = available_timezones()
        if self.timezone and self.timezone not in zones:
            advice = did_you_mean(self.timezone, zones) or " Write it like Europe/Paris."
            raise InputError(f"--timezone: there is no zone {self.timezone!r}.{advice}")


def _require(given: object, requirement: str, flags: Mapping[str, object]) -> None:
    if not given and (used := [flag for flag, value in flags.items() if value]):
        raise InputError(f"{used[0]} needs {requirement}.")


def _check_deployable(recipe: Recipe) -> None:
    name = str(recipe.name)
    if name == "default" or set(name) & set("/%&><"):
        raise InputError(
            f"name: a deployment cannot be called {name!r}. Give another with --set name=NAME."
        )
    for key, address in recipe._locations().items():
        if has_literal_secret(address):
            raise InputError(
                f"{key} has a password or signature in it, and a deployment's recipe is stored as "
                "plain text. Write ${NAME} in its place, and set NAME for the worker or under "
                "`secrets`."
            )
