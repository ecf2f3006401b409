"""Turn a recipe file, or a `--set` flag, into plain values."""

import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import yaml

from bertsmith.errors import InputError

Values = dict[str, Any]

# Of a recipe file. One that does not say has this version.
FORMAT_VERSION = 1

_BOOLEAN, _DATE = "tag:yaml.org,2002:bool", "tag:yaml.org,2002:timestamp"
_SOURCES = ("train", "validation", "test")


class DefaultName(str):
    """A recipe's name that comes from a file's, and that nobody chose."""


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and leaves `no`, `on` and dates as the text they are."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keys = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in keys[:place]:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value!r} appears twice", problem_mark=key.start_mark
                )
        return super().construct_mapping(node, deep)


_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag not in (_BOOLEAN, _DATE)]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _first in "tTfF":
    _Loader.yaml_implicit_resolvers.setdefault(_first, []).append(
        (_BOOLEAN, re.compile(r"(?i)^(true|false)$"))
    )


def read_values(path: Path) -> Values:
    """A recipe file's values, named after the file, with paths that start at its folder."""
    try:
        values = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise InputError(f"Cannot read the recipe {path}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"The recipe {path} is not valid YAML: {_in_a_line(error)}.") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} holds no recipe. The shortest is `data: {{train: FILE}}`.")
    if (version := values.pop("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(
            f"{path} has format_version {version!r}, and this bertsmith reads {FORMAT_VERSION}. "
            "If a newer bertsmith wrote it, upgrade."
        )
    if values.get("name") is None:
        values["name"] = DefaultName(path.stem)

    folder = path.absolute().parent
    sweep = values.get("sweep")
    if isinstance(sweep, dict) and isinstance(vary := sweep.get("vary"), dict):
        for key in (key for key in vary if isinstance(vary[key], list)):
            if key in ("model", "data.train", "data.validation"):
                anchor = _model_anchored if key == "model" else _anchored
                vary[key] = [anchor(value, folder) for value in vary[key]]
    if isinstance(data := values.get("data"), dict):
        data.update({key: _anchored(data[key], folder) for key in _SOURCES if key in data})
    if "output" in values:
        values["output"] = _anchored(values["output"], folder)
    if "model" in values:
        values["model"] = _model_anchored(values["model"], folder)
    return values


def parse_setting(setting: str) -> tuple[str, Any]:
    key, equals, text = setting.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set takes KEY=VALUE, such as train.epochs=3, but got {setting!r}.")
    if key.strip().endswith(("separator", "decimal")) and not re.fullmatch(
        r"null|'.+'|\".+\"", text
    ):
        return key.strip(), text.replace("\\t", "\t")  # YAML would take `|` or a space for syntax
    try:
        return key.strip(), yaml.load(text, _Loader) if "#" not in text else text
    except yaml.YAMLError:
        return key.strip(), text


def parse_variations(flags: Sequence[str]) -> dict[str, list[Any]]:
    """`--vary a.b=V1,V2`. A value that is a list goes in brackets."""
    varied: dict[str, list[Any]] = {}
    for flag in flags:
        key, _, text = flag.partition("=")
        parts = re.findall(r"(?:\[[^]]*\]|\{[^}]*\}|[^,])+", text)
        if not key.strip() or not parts:
            raise InputError(f"--vary takes KEY=V1,V2, such as train.epochs=2,4, but got {flag!r}.")
        values = [parse_setting(f"{key}={part.strip()}")[1] for part in parts]
        varied.setdefault(key.strip(), []).extend(values)
    return varied


def assign(values: Values, dotted_key: str, value: Any) -> None:
    *sections, last = dotted_key.split(".", 2 if dotted_key.startswith("sweep.vary.") else -1)
    for section in sections:
        if not isinstance(values.get(section), dict):
            values[section] = {}
        values = values[section]
    values[last] = value


def _in_a_line(error: yaml.YAMLError) -> str:
    if not isinstance(error, yaml.MarkedYAMLError):
        return str(error).partition("\n")[0]
    parts = ((error.context, error.context_mark), (error.problem, error.problem_mark))
    return ", ".join(
        f"{words} (line {mark.line + 1})" if mark else words for words, mark in parts if words
    )


def _model_anchored(model: Any, folder: Path) -> Any:
    """`owner/name` is a hub id unless such a folder lies beside the recipe."""
    here = isinstance(model, str) and (model.startswith((".", "~")) or (folder / model).is_dir())
    return _anchored(model, folder) if here else model


def _anchored(location: Any, folder: Path) -> Any:
    if not isinstance(location, str) or location in ("", "none") or "://" in location:
        return location
    return str(folder / Path(location).expanduser())
