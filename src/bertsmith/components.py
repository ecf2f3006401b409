"""The objectives, export formats and pools, by name. Adding one takes a module and a line here.

The recipe's choices, the command's help and the contract tests all come from these registries.
"""

import pkgutil
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from bertsmith.formats.base import Format
    from bertsmith.objectives.base import Objective
    from bertsmith.pools.base import Pool

T = TypeVar("T")


class Registry(Mapping[str, T]):
    """Classes by `module:Class`, imported and instantiated on first use, so `--help` stays fast."""

    def __init__(self, paths: dict[str, str]) -> None:
        self._paths = paths
        self._instances: dict[str, T] = {}

    def register(self, name: str, path: str) -> None:
        """Add a class from outside this file. Call it before the recipe's schema is imported."""
        self._paths[name] = path

    def __getitem__(self, name: str) -> T:
        if name not in self._instances:
            self._instances[name] = pkgutil.resolve_name(self._paths[name])()
        return self._instances[name]

    def __contains__(self, name: object) -> bool:
        return name in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


OBJECTIVES: "Registry[Objective]" = Registry(
    {
        "classification": "bertsmith.objectives.classification:Classification",
        "multi_label": "bertsmith.objectives.multi_label:MultiLabel",
        "regression": "bertsmith.objectives.regression:Regression",
        "ner": "bertsmith.objectives.ner:NamedEntities",
        "qa": "bertsmith.objectives.qa:QuestionAnswering",
        "masked_lm": "bertsmith.objectives.masked_lm:MaskedLanguage",
    }
)

FORMATS: "Registry[Format]" = Registry(
    {
        "onnx": "bertsmith.formats.onnx:Onnx",
        "onnx_int8": "bertsmith.formats.onnx_int8:OnnxInt8",
        "tensorrt": "bertsmith.formats.tensorrt:TensorRt",
        "saved_model": "bertsmith.formats.saved_model:SavedModel",
    }
)

POOLS: "Registry[Pool]" = Registry(
    {
        "local": "bertsmith.pools.local:Local",
        "vertex": "bertsmith.pools.vertex:Vertex",
        "kubernetes": "bertsmith.pools.kubernetes:Kubernetes",
        "gaudi": "bertsmith.pools.gaudi:Gaudi",
        "gaudi-kubernetes": "bertsmith.pools.gaudi:GaudiKubernetes",
    }
)


def snapshot_table(rows: object) -> str:
    """The address of an in-memory table's copy in the store, which lies above the recipe."""
    return str(pkgutil.resolve_name("bertsmith.sources.in_memory:snapshot_table")(rows))
