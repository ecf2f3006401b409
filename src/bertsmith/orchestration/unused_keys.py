"""Warn of each recipe key that is set but has no effect on the run."""

from collections.abc import Iterable

from bertsmith.components import POOLS
from bertsmith.data.writers import format_from_suffix
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives import get_objective
from bertsmith.objectives.base import OPTIONAL_KEYS
from bertsmith.recipe import Data, Recipe
from bertsmith.recipe.schema import dotted_keys
from bertsmith.sources.sql import SqlSource


def _keys(section: str, names: str) -> tuple[str, ...]:
    return tuple(f"{section}.{name}" for name in names.split())


# The keys that each flow uses; `train.` is a whole section. A new key is warned of until listed.
_PREDICT = (
    *("name", "model", "output", "secrets"),
    *_keys("data", "train validation test query text text_pair allow_stale"),
    *_keys("data", "format encoding separator quoted quote header skip_rows sheet"),
)
_POOL = _keys("compute", "image accelerator max_hours max_restarts start_minutes service_account")
_VERTEX = _keys("compute", "machine_type spot tensorboard")
_KUBERNETES = _keys("compute", "cpus memory shared_memory node_selector tolerations")
_SCORE = (
    *_PREDICT,
    *("objective", "metric", "allow_pickled_weights", "tokenize.", "train.engine"),
    *_keys("data", "label group slices max_eval_rows"),
    *_keys("data", "label_separator label_names unanswerable decimal"),
    *_keys("compute", "pool devices pass_tokens timeout_seconds gaudi_mode"),
    *(*_POOL, *_VERTEX, *_KUBERNETES),
)
_FIT = (*_SCORE, "train.", "compute.workers", *_keys("data", "time day_first max_train_rows"))
_EXPORT = "export.", "compute.export_pool", "predict.min_score"
_USED_BY_FLOW = {
    "train": (*_FIT, *_EXPORT),
    "retrain": (*_FIT, *_EXPORT, "gate."),
    "sweep": (*_FIT, *_EXPORT, "sweep."),
    "evaluate": (*_SCORE, "predict.min_score"),
    "export": (*_SCORE, *_EXPORT),
    "predict": (
        *(*_PREDICT, "predict.", *_POOL, *_VERTEX, *_KUBERNETES),
        *_keys("compute", "pool workers devices timeout_seconds"),
    ),
}
_DEFAULTS = Recipe(data=Data(train="-"))


def used_keys(flow: str) -> list[str]:
    return [key for key in dotted_keys() if _matches_any(key, _USED_BY_FLOW[flow])]


def unused_key_warnings(recipe: Recipe, flow: str) -> list[str]:
    set_keys = [key for key in dotted_keys() if _is_set(recipe, key)]
    used = [key for key in used_keys(flow) if key in set_keys]
    reasons = {f"{flow} has no use for that": [key for key in set_keys if key not in used]}
    for reason, keys in _disabled_keys(recipe, flow).items():
        reasons[reason] = [key for key in used if _matches_any(key, keys)]
    return _format_warnings(reasons)


def objective_key_warnings(recipe: Recipe, settings: InferenceConfig) -> list[str]:
    objective = settings.objective
    used = get_objective(objective).recipe_keys
    unused = [key for key in OPTIONAL_KEYS if key not in used and _is_set(recipe, key)]
    reasons = {f"{objective} has no use for that": unused}
    if settings.stride is None and _is_set(recipe, "tokenize.stride"):
        reasons["the texts are not read in overlapping windows"] = ["tokenize.stride"]
    return _format_warnings(reasons)


def _disabled_keys(recipe: Recipe, flow: str) -> dict[str, tuple[str, ...]]:
    """By reason, the keys that the flow uses but that other settings disable."""
    data, compute = recipe.data, recipe.compute
    pools = [POOLS[name] for name in (compute.pool, compute.export_pool) if name]
    pool_keys = {f"compute.{key}" for pool in pools for key in pool.compute_keys}
    one_file = flow in ("evaluate", "export", "predict")
    output_is_file = format_from_suffix(recipe.output or "")
    has_database = any(SqlSource.recognises(x) or "${" in x for _, x in recipe._locations())
    rules = [
        ("that is for a pool's machines", all(pool.is_local for pool in pools), _POOL),
        ("that is for the vertex pool", True, tuple(set(_VERTEX) - pool_keys)),
        ("that is for Kubernetes", True, tuple(set(_KUBERNETES) - pool_keys)),
        ("only data.test is read", one_file and data.test, ("data.validation",)),
        ("data.validation names the validation rows", data.validation, ("data.time",)),
        ("no source is a database", not has_database, ("data.query",)),
        ("data.time is not set", data.time is None, ("data.day_first",)),
        ("checkpoint_steps is set", recipe.train.checkpoint_steps, ("train.checkpoint_minutes",)),
        ("export.formats is empty", recipe.export.formats == [], ("export.max_drop",)),
        ("sweep.trials is not set", not recipe.sweep.trials, ("sweep.seed",)),
        (
            "without `output`, a sweep only puts that into the best recipe",
            flow == "sweep" and not recipe.output,
            (*_EXPORT, "data.test"),
        ),
        ("`output` names the file", output_is_file, ("predict.file_type",)),
    ]
    return {reason: keys for reason, applies, keys in rules if applies}


def _is_set(recipe: Recipe, key: str) -> bool:
    if key == "tokenize.stride":
        return recipe.tokenize._explicit_stride is not None
    return bool(recipe._get(key) != _DEFAULTS._get(key))


def _matches_any(key: str, patterns: Iterable[str]) -> bool:
    return any(key == x or (x.endswith(".") and key.startswith(x)) for x in patterns)


def _format_warnings(reasons: dict[str, list[str]]) -> list[str]:
    return [f"Ignoring {', '.join(keys)}: {text}." for text, keys in reasons.items() if keys]
