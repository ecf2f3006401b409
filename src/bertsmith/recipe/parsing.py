"""Parse a recipe file, or a `--set` or `--vary` flag, into plain values."""

import os
import re
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from bertsmith.errors import InputError
from bertsmith.recipe.tables import SPLITS

# Nested as in the YAML file, and not yet validated.
RecipeDict = dict[str, Any]

# Of recipe files. A file without `format_version` has this one.
FORMAT_VERSION = 1

_BOOL_TAG, _DATE_TAG = "tag:yaml.org,2002:bool", "tag:yaml.org,2002:timestamp"
_STR_TAG, _NULL_TAG = "tag:yaml.org,2002:str", "tag:yaml.org,2002:null"
# Their values are names, which YAML would turn into numbers: 007 into 7, and 1.10 into 1.1.
_NAME_KEYS = {"name", "label_names", "label_separator", "class_weights", "sheet", "slices"}
_NAME_KEYS |= {"text", "text_pair", "label", "group", "time"}
_MAX_BYTES, _MAX_DEPTH, _MAX_VALUES = 2**21, 20, 200_000


class DefaultName(str):
    """A recipe's name that was derived from a file name, not set by the user."""


class _Loader(yaml.SafeLoader):
    """Rejects duplicate keys, and keeps `no`, `on` and dates as strings."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keys = set()
        for key, value in node.value:
            if str(key.value) in keys:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value!r} appears twice", problem_mark=key.start_mark
                )
            keys.add(str(key.value))
            _keep_names_as_typed(str(key.value), value)
        return super().construct_mapping(node, deep)


_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag not in (_BOOL_TAG, _DATE_TAG)]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_implicit_resolver(_BOOL_TAG, re.compile(r"(?i)^(true|false)$"), "tTfF")


def _keep_names_as_typed(key: str, value: yaml.Node) -> None:
    if key.rpartition(".")[2] not in _NAME_KEYS:
        return
    if isinstance(value, yaml.SequenceNode):
        for item in value.value:
            _keep_names_as_typed(key, item)
    elif isinstance(value, yaml.MappingNode):
        for name, _ in value.value:
            _keep_names_as_typed(key, name)
    elif value.tag != _NULL_TAG and not re.fullmatch(r"0|-?[1-9]\d*", value.value):
        value.tag = _STR_TAG


def _load(text: str | bytes, key: str = "") -> Any:
    """Sizes are checked first, since each alias can multiply them. `key` is whose value it is."""
    sizes: dict[str | None, int] = {}
    total, open_nodes = 0, list[tuple[str | None, int]]()
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            sizes[anchor] = total - start
        elif isinstance(event, yaml.AliasEvent):
            is_cycle = any(anchor == event.anchor for anchor, _ in open_nodes)
            total += _MAX_VALUES if is_cycle else sizes.get(event.anchor, 0)
        total += 1
        if total > _MAX_VALUES or len(open_nodes) > _MAX_DEPTH:
            raise yaml.YAMLError(
                f"it is past the limit of {_MAX_VALUES:,} values, nested {_MAX_DEPTH} deep"
            )
    loader = _Loader(text)
    if not (node := loader.get_single_node()):
        return None
    _keep_names_as_typed(key, node)
    return loader.construct_document(node)


def read_recipe_file(file: str | os.PathLike[str]) -> RecipeDict:
    """The name defaults to the file's stem, and relative paths resolve against its folder."""
    path = Path(file).expanduser()
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is too large for a recipe, and YAML data is not read.")
        values = _load(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the recipe {path}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"The recipe {path} is not valid YAML: {_summarize(error)}.") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} holds no recipe. The shortest is `data: {{train: FILE}}`.")
    if (version := values.pop("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(
            f"{path} has format_version {version!r}, and this bertsmith reads {FORMAT_VERSION}. "
            "If a newer bertsmith wrote it, upgrade."
        )
    if values.get("name") is None:
        values["name"] = DefaultName(path.stem)
    _resolve_paths(values, path.absolute().parent)
    return values


def parse_override(flag: str) -> tuple[str, Any]:
    key, equals, text = flag.partition("=")
    if not equals or not (key := key.strip()):
        raise InputError(f"--set takes KEY=VALUE, such as train.epochs=3, but got {flag!r}.")
    if key.endswith(("separator", "decimal")) and not re.fullmatch(r"null|'.+'|\".+\"", text):
        return key, text.replace("\\t", "\t")  # YAML would take `|` or a space for syntax
    if key.startswith("data.query") and text != "null":
        return key, text
    if key == "data.quote" and text in ("'", '"'):
        return key, text
    try:
        return key, _load(text, key) if "#" not in text else text
    except yaml.YAMLError:
        return key, text


def parse_search_space(flags: Sequence[str]) -> dict[str, list[Any]]:
    """`--vary a.b=V1,V2`. A value that is a list goes in brackets."""
    search_space: dict[str, list[Any]] = {}
    for flag in flags:
        key, _, text = flag.partition("=")
        parts = re.findall(r"(?:\[[^]]*\]|\{[^}]*\}|[^,])+", text)
        if not key.strip() or not parts:
            raise InputError(f"--vary takes KEY=V1,V2, such as train.epochs=2,4, but got {flag!r}.")
        values = [parse_override(f"{key}={part.strip()}")[1] for part in parts]
        search_space.setdefault(key.strip(), []).extend(values)
    return search_space


def set_dotted_key(values: RecipeDict, dotted_key: str, value: Any) -> None:
    *sections, last = dotted_key.split(".", 2 if dotted_key.startswith("sweep.vary.") else -1)
    for section in sections:
        if not isinstance(values.get(section), dict):
            values[section] = {}
        values = values[section]
    values[last] = value


def set_dotted_keys(values: RecipeDict, changes: Mapping[str, Any]) -> RecipeDict:
    for key, value in changes.items():
        set_dotted_key(values, key, value)
    return values


def flatten_recipe(values: RecipeDict | None) -> RecipeDict:
    """By dotted key."""
    values = values or {}
    flat = {key: x for key, x in values.items() if key == "secrets" or not isinstance(x, dict)}
    for section in (key for key in values if key not in flat):
        flat |= {f"{section}.{key}": value for key, value in values[section].items()}
    return flat


def _summarize(error: yaml.YAMLError) -> str:
    if not isinstance(error, yaml.MarkedYAMLError):
        return str(error).partition("\n")[0]
    parts = ((error.context, error.context_mark), (error.problem, error.problem_mark))
    return ", ".join(
        f"{text} (line {mark.line + 1})" if mark else text for text, mark in parts if text
    )


def _resolve_paths(values: RecipeDict, folder: Path) -> None:
    def resolve(key: str, location: Any) -> Any:
        if isinstance(location, list):
            return [resolve(key, item) for item in location]
        if not isinstance(location, str) or re.search(r"^(none|\$\{.*)?$|://", location):
            return location
        if key == "model" and not (location.startswith((".", "~")) or (folder / location).is_dir()):
            return location  # a hub id
        return str(folder / Path(location).expanduser())

    values |= {key: resolve(key, values[key]) for key in ("model", "output") if key in values}
    if isinstance(data := values.get("data"), dict):
        data |= {key: resolve(key, data[key]) for key in SPLITS if key in data}
    sweep = values.get("sweep")
    if isinstance(sweep, dict) and isinstance(vary := sweep.get("vary"), dict):
        for key in ("model", "data.train", "data.validation"):
            if isinstance(vary.get(key), list):
                vary[key] = [resolve(key, location) for location in vary[key]]
