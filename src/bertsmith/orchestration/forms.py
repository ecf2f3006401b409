"""Each flow's run form: the JSON schema that Prefect's UIs draw for its `recipe` parameter.

Neither UI can fold a section, but both draw `anyOf` as tabs. So the keys that a flow needs stand in
their places in the recipe, and the others in a tab under `more`. That, and any dotted key, is
merged into the recipe when the run starts.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from bertsmith.orchestration.unused_keys import used_keys
from bertsmith.recipe import Recipe
from bertsmith.recipe.parsing import RecipeDict, flatten_recipe, set_dotted_keys
from bertsmith.recipe.schema import AUTO_MODEL, Data, dotted_keys

JsonSchema = dict[str, Any]

_MORE = "more"
_ADDRESS = "A path, glob, URL, bucket or hub address."
_TRAINED = "Model", "models:/NAME, an output folder, a bucket prefix or a hub id."
_TEXT, _LABEL, _POOL = ("Text column", ""), ("Label column", ""), ("Pool", "")
_TRAINING = {
    "data.train": ("Labelled text", f"{_ADDRESS} Its columns are inferred if unambiguous."),
    "data.text": _TEXT,
    "data.label": _LABEL,
    "model": (
        "Base model",
        "auto chooses one for your data. Or a hub id, a folder or models:/NAME.",
    ),
    "compute.pool": _POOL,
    "output": ("Output folder or bucket", ""),
}
# By flow, the keys that come first, each with its title and help. They must fit one screen.
_NEEDED = {
    "train": _TRAINING,
    "retrain": _TRAINING | {"output": ("Output folder or bucket, for the champion", "")},
    "sweep": {
        "sweep.vary": ("What to try", 'Such as {"train.learning_rate": [3e-5, 1e-4]}'),
        **_TRAINING,
        "output": ("Output folder or bucket, for the best model", ""),
    },
    "evaluate": {
        "model": _TRAINED,
        "data.train": ("Labelled text to score on", _ADDRESS),
        "data.text": _TEXT,
        "data.label": _LABEL,
        "compute.pool": _POOL,
        "output": ("Output folder or bucket, for the predictions and report", ""),
    },
    "export": {
        "model": _TRAINED,
        "data.train": ("Labelled text to verify on", "Without it, only outputs are compared."),
        "export.formats": ("Formats", "By default onnx, and tensorrt where it can be built."),
        "output": _TRAINING["output"],
    },
    "predict": {
        "model": _TRAINED,
        "data.train": ("Texts to predict", _ADDRESS),
        "data.text": _TEXT,
        "compute.pool": _POOL,
        "output": ("Output", "A .csv, .tsv, .jsonl or .parquet file, or a folder."),
    },
}
_REQUIRED = {
    "train": ("data.train",),
    "retrain": ("data.train",),
    "sweep": ("data.train", "sweep.vary"),
    "evaluate": ("model", "data.train"),
    "export": ("model",),
    "predict": ("model", "data.train"),
}
_DEFAULTS = flatten_recipe(Recipe(data=Data(train="-")).model_dump(mode="json"))
_DEFAULTS |= {"name": None, "data.train": None}


def form_schema(flow: str, stored: RecipeDict | None = None, enforced: bool = False) -> JsonSchema:
    """The keys that a deployment's `stored` recipe sets come first too.

    A field that takes a text or a list is drawn with tabs, so the needed ones are narrowed to one
    type, unless the server will enforce this schema on what programs send.
    """
    fields, values, needed = _fields(), flatten_recipe(stored), _NEEDED[flow]
    used = used_keys(flow)
    changed = [key for key in used if values.get(key, _DEFAULTS[key]) != _DEFAULTS[key]]
    first = {}
    for key in dict.fromkeys([*needed, *changed]):
        first[key] = fields[key] if enforced else _narrow(fields[key], values.get(key))
        if key in needed:
            first[key] = first[key] | dict(zip(("title", "description"), needed[key], strict=True))
        # Not where a deployment's own recipe has left the model out, which means DistilBERT.
        if key == "model" and needed[key] is _TRAINING[key] and "data.train" not in values:
            first[key] = first[key] | {"default": AUTO_MODEL}
        if key in _REQUIRED[flow]:
            first[key] = {name: x for name, x in first[key].items() if name != "default"}
    others = {key: _without_default(fields[key]) for key in used if key not in first}
    tabs = [{"type": "null", "title": "Defaults"}, _nest(others, ()) | {"title": "Change"}]
    first[_MORE] = {"title": "More settings", "anyOf": tabs}
    if enforced:
        return _nest(first, ()) | {"title": "Recipe"}
    # A section of one empty field is not worth its frame.
    sizes = Counter(key.partition(".")[0] for key in first)
    flat = [key for key in first if sizes[key.partition(".")[0]] == 1 and key not in values]
    return _nest(first, _REQUIRED[flow], flat) | {"title": "Recipe"}


def from_form(values: Any) -> Any:
    """A form's values, as a recipe's. Anything else is left for the schema to refuse."""
    if not isinstance(values, Mapping) or not isinstance(more := values.get(_MORE) or {}, dict):
        return values
    dotted = {key: values[key] for key in _fields() if "." in key and key in values}
    recipe = {
        key: dict(value) if isinstance(value, Mapping) else value
        for key, value in values.items()
        if key != _MORE and key not in dotted
    }
    changes = dotted | flatten_recipe(more)
    # A field that is left empty has None, or for JSON, no keys.
    return set_dotted_keys(recipe, {key: x for key, x in changes.items() if x not in (None, {})})


@cache
def _fields() -> dict[str, JsonSchema]:
    schema, fields = Recipe.model_json_schema(), {}
    for key in dotted_keys():
        section, _, name = key.rpartition(".")
        parent = schema["$defs"][section.capitalize()] if section else schema
        fields[key] = parent["properties"][name]
    return fields


def _narrow(field: JsonSchema, value: Any) -> JsonSchema:
    """To the one type that its value has. Without a value, a text if it takes one."""
    field = {key: x for key, x in field.items() if x not in (None, {})}
    types = {str: ["string"], list: ["array"], int: ["integer", "number"], float: ["number"]}
    wanted = ["string", "array"] if value is None else types.get(type(value), [])
    choices = [x for name in wanted for x in field.get("anyOf", ()) if x.get("type") == name]
    if not choices:
        return field
    return {key: x for key, x in field.items() if key != "anyOf"} | dict(choices[0])


def _without_default(field: JsonSchema) -> JsonSchema:
    """The UI would send a default as a value, which would replace the deployment's own."""
    field = dict(field)
    if (default := field.pop("default", None)) not in (None, [], {}):
        field["description"] += f" The default is {str(default).lower()}."
    choices = [x for x in field.pop("anyOf", ()) if x.get("type") != "null"]
    choices.sort(key=lambda choice: choice.get("type") != "string")
    # The first UI sends a switch that nobody has touched as off.
    if "boolean" in (field.get("type"), *(x.get("type") for x in choices)):
        return field | {"type": "string", "enum": ["true", "false"]}
    return field | ({"anyOf": choices} if len(choices) > 1 else choices[0] if choices else {})


def _nest(
    fields: Mapping[str, JsonSchema], required: Collection[str], flat: Collection[str] = ()
) -> JsonSchema:
    """An object with these keys, in this order. Those in `flat` keep their dots."""
    root: JsonSchema = {"type": "object", "properties": {}}
    for position, (key, field) in enumerate(fields.items()):
        parent, names = root, [key] if key in flat else key.split(".")
        section = {"type": "object", "title": names[0].capitalize(), "properties": {}}
        for name, child in zip(names, [section, field][-len(names) :], strict=True):
            if key in required and name not in parent.setdefault("required", []):
                parent["required"].append(name)
            parent = parent["properties"].setdefault(name, child | {"position": position})
    return root
