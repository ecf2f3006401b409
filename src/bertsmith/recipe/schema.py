"""Every recipe key, with its default and meaning."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from operator import attrgetter
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictInt,
    ValidationError,
    field_validator,
    model_validator,
)

from bertsmith.components import FORMATS, OBJECTIVES, POOLS
from bertsmith.errors import InputError, did_you_mean
from bertsmith.recipe.parsing import DefaultName, RecipeDict, read_recipe_file, set_dotted_keys
from bertsmith.recipe.tables import SPLITS, snapshot_tables, to_addresses
from bertsmith.redaction import redact_text, redact_url

DEFAULT_STRIDE = 128
# The value of data.train in an export flow that has no data.
NO_DATA = "none"
AUTO_MODEL = "auto"
_FULL_DUMP_KEYS = {"fresh_dropout", "checkpoint_minutes", "profile", "calibrate", "optimizer"}

T = TypeVar("T")


def as_list(value: T | list[T] | None) -> list[T]:
    return value if isinstance(value, list) else [] if value is None else [value]


Column = StrictInt | str
Name = Annotated[str, Field(coerce_numbers_to_str=True)]
Location = Annotated[
    str,
    Field(min_length=1),
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value),
]
Sources = Annotated[
    Location | Annotated[list[Location], Field(min_length=1)], BeforeValidator(to_addresses)
]
if TYPE_CHECKING:
    ObjectiveName = str
    FormatName = str
    PoolName = str
else:
    ObjectiveName, FormatName, PoolName = (Literal[*x] for x in (OBJECTIVES, FORMATS, POOLS))
KeepStrategy = Literal["head", "tail", "head_tail", "windows"]
GpuName = Literal["T4", "V100", "L4", "A10", "L40S", "A100", "A100-80GB", "H100"]
Quantity = Annotated[str, Field(pattern=r"^\d+(\.\d+)?[MGT]i?$")]


class _Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        use_attribute_docstrings=True,
        validate_assignment=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,  # it may hold a secret
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        for key in values:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}.{_suggest_key(str(key), cls)}")
        # A section whose lines are all commented out arrives as None.
        return {
            key: value
            for key, value in values.items()
            if value is not None or cls.model_fields[key].default_factory is None
        }


class Data(_Section):
    """The labelled text."""

    train: Sources
    """A path, glob, URL, bucket, hub or database address, a DataFrame, or a list of those."""
    validation: Sources | None = None
    """Data for selecting the best checkpoint. By default 10% of train is held out."""
    test: Sources | None = None
    """Data for the final scores. By default the validation data."""
    query: str | dict[Literal["train", "validation", "test"], str] | None = None
    """The SELECT statement for a database address, or one for each split."""
    text: Column | list[Column] | None = None
    """The text column, by name or 0-based index, or several to join. Inferred if unambiguous."""
    text_pair: Column | None = None
    """The second text column, for sentence pairs."""
    label: Column | list[Column] | None = None
    """The label column, or one column for each label. Inferred if unambiguous."""
    group: Column | None = None
    """A column for a grouped split, such as a thread id: no group spans train and validation."""
    time: Column | None = None
    """A date column for a time-based split: the newest rows are the validation data."""
    slices: Annotated[list[Column], BeforeValidator(lambda x: as_list(x) if x != "" else [])] = []
    """Columns, such as a language or a channel, whose every value gets scores of its own."""
    max_train_rows: int | None = Field(None, ge=2)
    """Train on a seeded sample of this many rows."""
    max_eval_rows: int | None = Field(None, ge=1)
    """Validate and test on seeded samples of this many rows."""
    format: Literal["delimited", "json", "conll", "fasttext", "lines"] | None = None
    """A text file's format. Like the parsing keys below, it is detected when left empty."""
    encoding: str | None = None
    """The files' encoding, such as cp1252."""
    separator: Annotated[str, Field(min_length=1, max_length=1)] | Literal["tab"] | None = None
    """The field delimiter: one character, or `tab`."""
    quoted: bool | None = None
    """Whether quotes wrap fields. Otherwise they are part of the text."""
    quote: Literal['"', "'"] | None = None
    """The character that wraps fields."""
    header: bool | None = None
    """Whether the first row names the columns."""
    skip_rows: int | None = Field(None, ge=0)
    """How many rows to skip above the table, such as a title."""
    sheet: Column | None = None
    """A workbook's sheet, by name or 0-based index."""
    label_separator: str | None = Field(None, min_length=1)
    """The delimiter between several labels in one cell."""
    label_names: list[Name] | None = None
    """Class names for integer labels, in order from 0."""
    unanswerable: bool | None = None
    """Whether an empty answer marks an unanswerable question. Otherwise the row is dropped."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of regression targets."""
    day_first: bool | None = None
    """Whether 01/02/2026 in data.time is the first of February."""
    allow_stale: bool = False
    """Use the last downloaded copy when a remote source is unreachable."""

    def _query_for(self, split: str) -> str | None:
        if not isinstance(self.query, dict):
            return self.query
        # A flow that only scores takes data.train as its test split.
        key: Any = split if getattr(self, split) else "train"
        return self.query.get(key)

    def _parsing_keys(self, exclude: Collection[str] = ()) -> dict[str, object]:
        """For a cache key. Keys newer than the first release count only when they are set."""
        values = self.model_dump(exclude={*SPLITS, "query", "allow_stale", *exclude})
        return {f"data.{k}": x for k, x in values.items() if x or k not in ("slices", "quote")}


class Tokenize(_Section):
    """How text becomes tokens."""

    max_length: int | None = Field(None, ge=8)
    """The maximum sequence length. By default the model's limit, at most 512, or 384 for qa."""
    stride: int = Field(DEFAULT_STRIDE, ge=0)
    """The overlap of sliding windows, in tokens. Outside qa, by default at most 25% of one."""
    keep: KeepStrategy | None = None
    """What to keep of a text over max_length. By default the end that the tokenizer keeps."""

    @property
    def _explicit_stride(self) -> int | None:
        return self.stride if "stride" in self.model_fields_set else None


class Train(_Section):
    """How the model is fine-tuned."""

    engine: Literal["auto", "tensorflow", "torch"] = "auto"
    """The framework. auto is TensorFlow unless the pool or the model needs PyTorch."""
    epochs: float | None = Field(None, ge=0)
    """The epochs, which may be fractional. 0 fits the head alone. By default chosen by the data."""
    batch_size: int = Field(32, ge=1)
    """The global batch size: rows per optimizer step, over all workers."""
    learning_rate: float | None = Field(None, gt=0)
    """The peak learning rate. By default chosen from the model's size."""
    warmup: float = Field(0.1, ge=0, lt=1)
    """The fraction of steps for learning rate warmup. Linear decay follows."""
    weight_decay: float = Field(0.01, ge=0)
    """Decoupled weight decay, applied to the dense layers' matrices."""
    optimizer: Literal["adamw", "lamb"] = "adamw"
    """The optimizer. lamb is for batches of hundreds of rows."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """The compute precision. auto chooses by device. Weights are kept in float32."""
    seed: int = Field(42, ge=0)
    """The seed for the head's initialization, shuffling and dropout."""
    dropout: float | None = Field(None, ge=0, lt=1)
    """The dropout rate, replacing all of the model's own."""
    fresh_dropout: bool = False
    """On a CPU, draw a new dropout mask each time. Slicing one cached random mask is faster."""
    class_weights: Literal["balanced"] | dict[Name, Annotated[float, Field(gt=0)]] | None = None
    """Loss weights for imbalanced classes: `balanced`, or a weight by class name."""
    patience: int | None = Field(None, ge=1)
    """Early stopping: stop after this many validations in a row without improvement."""
    checkpoint_steps: int | None = Field(None, ge=1)
    """Steps between resumable checkpoints. By default checkpoint_minutes applies."""
    checkpoint_minutes: float = Field(10, gt=0)
    """Minutes between resumable checkpoints, unless checkpoint_steps is set."""
    compile: bool | None = None
    """Use XLA or torch.compile. By default on Gaudi, and for long runs on a GPU."""
    profile: bool = False
    """Profile a few steps, and show where their time went."""
    calibrate: bool = True
    """Calibrate the scores on the validation data, so that they can be read as probabilities."""


class Export(_Section):
    """What is built for serving."""

    formats: list[FormatName] | None = None
    """The formats to export. By default onnx, and tensorrt where it can be built. [] is none."""
    max_drop: float = Field(0.01, ge=0, le=1)
    """The largest relative drop in the main metric with which an export passes verification."""


class Gate(_Section):
    """When the retrain flow promotes a new model."""

    margin: float = Field(0.01, ge=0, le=1)
    """How much worse than the champion the challenger may score. Relative for rmse and loss."""
    floor: float | None = None
    """The worst value of the metric that any champion may have."""
    max_class_drop: float | None = Field(None, ge=0, le=1)
    """The most F1 that any one class may lose."""
    allow_removed_classes: bool = False
    """Promote a challenger that lacks some of the champion's classes."""
    min_rows: int = Field(20, ge=5)
    """The fewest rows to compare the two models on. With fewer, the champion is kept."""


class Sweep(_Section):
    """What the sweep flow tries."""

    vary: dict[str, list[Any]] = {}
    """The search space, by recipe key: {"train.learning_rate": [3e-5, 1e-4]}."""
    trials: int | None = Field(None, ge=1)
    """Try a random sample of this many combinations. By default all."""
    seed: int = Field(0, ge=0)
    """The seed for that sample."""
    parallel: int | None = Field(None, ge=1)
    """The most trials to run at once. By default 4 on a pool, 2 on the CPU, 1 on a local GPU."""


class Predict(_Section):
    """Options for the predict flow and command."""

    format: FormatName | None = None
    """The export to use. By default the fastest verified one."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The device for inference."""
    top_k: int | None = Field(None, ge=1)
    """Also return this many of the best predictions."""
    min_score: float | None = Field(None, ge=0, le=1)
    """Abstain when the best prediction's score is below this."""
    target_accuracy: float | None = Field(None, gt=0, le=1)
    """Abstain so that the answered rows are this accurate, judged by the held-out rows."""
    reject_outliers: float | None = Field(None, gt=0, lt=1)
    """Abstain on texts unlike the training data. The share of ordinary rows that this may cost."""
    question: str | None = None
    """The question to answer from every passage."""
    file_type: Literal["csv", "tsv", "jsonl", "parquet"] = "jsonl"
    """The type of the predictions file in `output`, unless that names a file."""


class Compute(_Section):
    """Where the work runs."""

    pool: PoolName = "local"
    """Where training, scoring and the predict flow run."""
    workers: int = Field(1, ge=1)
    """The number of machines, or of the predict flow's jobs; on the local pool, processes."""
    devices: int | None = Field(None, ge=0)
    """Accelerators on each machine. By default all, or the pool's number. 0 uses the CPU."""
    pass_tokens: int | None = Field(None, ge=1)
    """The most tokens in one micro-batch. By default chosen from the model's size."""
    timeout_seconds: float = Field(600, gt=0, le=86400)
    """The timeout for workers to rendezvous, and for a worker's or job's heartbeat."""
    gaudi_mode: Literal["eager", "lazy"] = "eager"
    """PyTorch's execution mode on Gaudi."""
    image: str | None = None
    """The container image. By default the pool's one for the engine."""
    export_pool: PoolName | None = None
    """Where TensorRT engines are built. By default the training pool, if it has an NVIDIA GPU."""
    accelerator: GpuName | None = None
    """The GPU type. Vertex AI and GKE provision it; elsewhere it states what the nodes have."""
    max_hours: int = Field(24, ge=1, le=168)
    """A job's time limit. Running the recipe again resumes a job that reached it."""
    max_restarts: int = Field(3, ge=0)
    """How many times a crashed or pre-empted job is restarted."""
    start_minutes: float = Field(30, gt=0)
    """How long a job may wait for a worker and a machine before the run fails."""
    service_account: str | None = None
    """The account that a job runs as, on Vertex AI or Kubernetes. By default the pool's."""
    machine_type: str | None = None
    """Vertex AI: the machine type, such as n1-standard-8. By default a small one for the GPUs."""
    spot: bool = False
    """Vertex AI: use Spot VMs, which are cheaper and may be pre-empted."""
    tensorboard: str | None = None
    """Vertex AI: a managed TensorBoard's full resource name. By default the pool's."""
    cpus: float | None = Field(None, gt=0)
    """Kubernetes: each pod's CPU request. By default the pool's."""
    memory: Quantity | None = None
    """Kubernetes: each pod's memory, such as 32Gi. By default the pool's."""
    shared_memory: Quantity | None = None
    """Kubernetes: the size of /dev/shm, such as 4Gi. By default the pool's."""
    node_selector: dict[str, str] = {}
    """Kubernetes: labels that a node must have, besides the pool's."""
    tolerations: list[dict[str, str | int]] = []
    """Kubernetes: tolerations, written as in a pod spec, besides the pool's."""


class Recipe(_Section):
    """What to train, on what, and where. Only data.train is required."""

    name: str | None = Field(None, coerce_numbers_to_str=True)
    """Names the registered model, log lines, report and artifacts. By default the file's name."""
    objective: ObjectiveName | None = None
    """The task that the model learns. Inferred from the data if unambiguous."""
    model: Location = "distilbert/distilbert-base-uncased"
    """The base model: auto, a hub id with optional @REVISION, a folder, bucket or models:/NAME."""
    allow_pickled_weights: bool = False
    """Read a model that has only pytorch_model.bin. Set it only for a source that you trust."""
    metric: str | None = None
    """The main metric, for checkpoints, exports and the gate. By default the objective's first."""
    data: Data
    tokenize: Tokenize = Field(default_factory=Tokenize)
    train: Train = Field(default_factory=Train)
    export: Export = Field(default_factory=Export)
    gate: Gate = Field(default_factory=Gate)
    sweep: Sweep = Field(default_factory=Sweep)
    predict: Predict = Field(default_factory=Predict)
    compute: Compute = Field(default_factory=Compute)
    output: Location | None = None
    """A folder or bucket prefix that gets a copy of the model, exports and report."""
    secrets: dict[str, str] = {}
    """Environment variables from Prefect Secret blocks: {"HF_TOKEN": "hub-token"}."""

    @field_validator("secrets")
    @classmethod
    def _check_block_names(cls, secrets: dict[str, str]) -> dict[str, str]:
        for variable, block in secrets.items():
            if not is_block_name(block):
                raise ValueError(
                    f"{variable} takes the name of a Secret block (lower-case letters, digits and "
                    "dashes), never the secret itself."
                )
        return secrets

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a YAML recipe. Relative paths resolve against its folder."""
        return cls._from_dict(read_recipe_file(path))

    @classmethod
    def _from_dict(cls, values: Mapping[str, Any]) -> Self:
        try:
            recipe = cls.model_validate(values)
        except ValidationError as error:
            raise InputError(format_errors(error)) from None
        if isinstance(values.get("name"), DefaultName):
            recipe.model_fields_set.discard("name")
        return recipe

    @property
    def _has_default_name(self) -> bool:
        """A default name comes from a file name, so two projects may share it."""
        return "name" not in self.model_fields_set

    @property
    def _chooses_model(self) -> bool:
        """A model's folder may have that name."""
        return self.model == AUTO_MODEL and not os.path.exists(f"{AUTO_MODEL}/config.json")

    def _non_default_values(self) -> RecipeDict:
        """The keys that differ from their defaults, and the name."""
        values = self.model_dump(exclude_defaults=True)
        if self.tokenize._explicit_stride == DEFAULT_STRIDE:
            values.setdefault("tokenize", {})["stride"] = DEFAULT_STRIDE
        return values

    def _locations(self) -> list[tuple[str, str]]:
        """Every path or address, with its key."""
        keys = "data.train", "data.validation", "data.test", "model", "output"
        return [(key, x) for key in keys for x in as_list(self._get(key)) if x != NO_DATA]

    def _map_locations(self, change: Callable[[str, str], str]) -> Self:
        """A copy in which each path or address is `change(key, location)`."""
        changes: dict[str, Any] = {}
        for key, location in self._locations():
            changes.setdefault(key, []).append(change(key, location))
        singles = {key: x[0] for key, x in changes.items() if isinstance(self._get(key), str)}
        return self._with_overrides(changes | singles)

    def _get(self, dotted_key: str) -> Any:
        return attrgetter(dotted_key)(self)

    def _with_overrides(self, changes: Mapping[str, Any]) -> Self:
        """A validated copy, with new values for these dotted keys."""
        values = self._non_default_values()
        if self._has_default_name:
            values["name"] = DefaultName(self.name)
        return self._from_dict(set_dotted_keys(values, changes))

    @model_validator(mode="before")
    @classmethod
    def _snapshot_tables(cls, values: Any) -> Any:
        return snapshot_tables(values)

    @model_validator(mode="before")
    @classmethod
    def _unset_dumped_default_stride(cls, values: Any) -> Any:
        """Deployments, the UI's form and `model_dump` write out the default stride too."""
        match values:
            case {"train": {**train}, "tokenize": {"stride": stride, **tokenize}}:
                if stride == DEFAULT_STRIDE and train.keys() >= _FULL_DUMP_KEYS:
                    return {**values, "tokenize": tokenize}
        return values

    @model_validator(mode="after")
    def _set_default_name(self) -> Self:
        if not self.name:
            self.name = self._default_name()
            self.model_fields_set.discard("name")
        return self

    def _default_name(self) -> str:
        source = self.model if self.data.train == NO_DATA else as_list(self.data.train)[0]
        stem = PurePosixPath(redact_url(source).split("?")[0]).name.split(".")[0]
        return stem.strip("*_- ${}") or "model"


def is_block_name(text: Any) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r"[a-z0-9-]+", text))


def _default_to_no_data(values: Any) -> Any:
    if isinstance(values, Mapping) and isinstance(data := values.get("data") or {}, Mapping):
        return {**values, "data": {"train": NO_DATA, **data}}
    return values


RecipeWithOptionalData = Annotated[Recipe, BeforeValidator(_default_to_no_data)]


def dotted_keys() -> Iterator[str]:
    for name, field in Recipe.model_fields.items():
        section = field.annotation
        if isinstance(section, type) and issubclass(section, _Section):
            yield from (f"{name}.{key}" for key in section.model_fields)
        else:
            yield name


# By the last part of the key. Of two sections that share one, the later has it: predict.format.
KEYS_BY_NAME = {key.rpartition(".")[2]: key for key in dotted_keys()}


def _suggest_key(key: str, section: type[_Section]) -> str:
    if key in KEYS_BY_NAME:
        return f" Did you mean {KEYS_BY_NAME[key]!r}?"
    return (
        did_you_mean(key, section.model_fields)
        or did_you_mean(key, dotted_keys())
        or f" The keys here are {', '.join(section.model_fields)}."
    )


def format_errors(error: ValidationError) -> str:
    problems: dict[str, str] = {}
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"][:2])
        if problem["type"] == "missing":
            key, text = "data.train", "is required: name the file of labelled text."
        elif problem["type"] == "value_error":
            text = problem["msg"].removeprefix("Value error, ")
        elif problem["type"] == "model_type":
            text = f"should be a section of keys, not {_show(problem['input'])}."
        else:
            text = f"{problem['msg'].removeprefix('Input ')}, not {_show(problem['input'])}."
        problems.setdefault(key, f"{key}: {text}" if key else text)
    return "The recipe cannot be used: " + "\n  ".join(problems.values())


def _show(value: Any) -> str:
    text = redact_text(repr(value))
    return text if len(text) <= 200 else f"{text[:200]}…"
