"""Download a model from the hub, a folder or a bucket, and convert it to a checkpoint."""

import fnmatch
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from bertsmith.errors import InputError
from bertsmith.models.config import (
    ModelConfig,
    check_supported,
    parse_architecture,
    parse_sizes,
    read_config,
    why_unsupported_architecture,
)
from bertsmith.models.inference_config import INFERENCE_CONFIG_FILE
from bertsmith.models.pooling import POOLING_FILE, SENTENCE_CONFIG_FILE
from bertsmith.models.tokenizer import TOKENIZER_FILES, VOCABULARY_FILES, standardize_tokenizer
from bertsmith.models.weights import PICKLED_FILE, convert_pickled, find_stored_names, stored_shapes
from bertsmith.redaction import redact_url
from bertsmith.sources.fsspec import remote_files
from bertsmith.sources.hub import SPECIAL_REVISION, list_repository
from bertsmith.sources.retry import UnreachableError, with_retries
from bertsmith.sources.snapshot import Snapshot, SourceFile
from bertsmith.store import Artifact, Store
from bertsmith.store.bucket import is_bucket
from bertsmith.store.digests import hash_folder
from bertsmith.store.folder import Folder, is_remote
from bertsmith.store.output import MODEL_CARD_FILE, check_complete, read_lock

_ADVICE = "Check the name. For a private or gated model, set HF_TOKEN."
# These steps' folders are usable in place.
_CHECKPOINT_STEPS = ("model", "fine_tune")
# Where sentence-transformers keeps it.
_POOLING_GLOB = "?_Pooling/config.json"

AnyFile = TypeVar("AnyFile")


def download_model(
    store: Store, model: str, subject: str = "download (model)", pickled: bool = False
) -> Artifact:
    """`pickled` allows pickled weights, for a model that has no safetensors."""
    snapshot = Snapshot(store, "model", subject, _validate_and_convert)

    def checked_files() -> dict[str, SourceFile]:
        files = _list_model_files(model, pickled)
        if not store.get_record("sources", ["model", model]):
            check_supported(_fetch_config(files))  # before hundreds of megabytes are fetched
        return files

    with read_lock(model):
        folder = _local_folder(model)
        if folder or is_bucket(model):
            check_complete(Folder(model))
        stored = store.artifact_at(model) if folder or is_remote(model) else None
        if stored and stored.step in _CHECKPOINT_STEPS:
            on_disk = hash_folder(folder) if folder else {}
            on_disk.pop(MODEL_CARD_FILE, None)  # it is written later, once there are scores
            if not folder or on_disk == stored.files:
                return stored
        if folder:
            return snapshot.from_local(_local_files(folder, model, pickled))
        try:
            return snapshot.from_remote(model, checked_files, f"the model {model}", _ADVICE, True)
        except UnreachableError:
            if is_remote(model) or not (folder := _find_in_hub_cache(model)):
                raise
        return snapshot.from_local(_local_files(folder, model)).with_warning(
            f"Cannot reach the model {model}. Using the copy in this machine's Hugging Face "
            "cache, which may be out of date."
        )


def download_tokenizer(store: Store, model: str, pickled: bool = False) -> Path:
    """The model's config and tokenizer, without its weights. From the store, if it has them."""
    folder = _local_folder(model)
    subject = model if folder else f"{model}: download its tokenizer"
    snapshot = Snapshot(store, "tokenizer", subject, _convert_tokenizer)
    if folder:
        paths = _without_weights(_local_files(folder, model, pickled))
        is_ours = INFERENCE_CONFIG_FILE in paths
        return folder if is_ours else store.local_path(snapshot.from_local(paths))
    for step in ("model", "tokenizer"):
        note = store.get_record("sources", [step, model])
        if "key" in note and (stored := store.find(step, note["key"])):
            return Folder(stored.uri).local_path(_without_weights(stored.files))

    def files() -> dict[str, SourceFile]:
        return _without_weights(_list_model_files(model, pickled))

    return store.local_path(snapshot.from_remote(model, files, f"the model {model}", _ADVICE, True))


def _without_weights(files: dict[str, AnyFile]) -> dict[str, AnyFile]:
    weights = ".safetensors", PICKLED_FILE
    return {name: file for name, file in files.items() if not name.endswith(weights)}


def _convert_tokenizer(folder: Path) -> None:
    if not (folder / "tokenizer.json").exists():
        standardize_tokenizer(folder, parse_sizes(read_config(folder)).vocabulary)


def try_fetch_config(model: str, pickled: bool = False) -> ModelConfig | None:
    """The model's config, without its weights. None if the first request fails."""
    if folder := _local_folder(model):
        _local_files(folder, model, pickled)  # raises if a required file is missing
        return read_config(folder)
    try:
        return with_retries(
            lambda: _fetch_config(_list_model_files(model, pickled)),
            f"the model {model}",
            _ADVICE,
            1,
        )
    except UnreachableError:
        return None


def _local_folder(model: str) -> Path | None:
    if is_remote(model):
        return None
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    slashes = SPECIAL_REVISION.sub("", model).count("/")
    if path.exists() or model.startswith((".", "/", "~")) or slashes > 1:
        raise InputError(
            f"There is no model folder at {model}. Name the folder that holds config.json."
        )
    return None


def _local_files(folder: Path, model: str, pickled: bool = False) -> dict[str, Path]:
    paths = [*folder.iterdir(), *folder.glob(_POOLING_GLOB)]
    return _required_files({x.relative_to(folder).as_posix(): x for x in paths}, model, pickled)


def _list_model_files(model: str, pickled: bool) -> dict[str, SourceFile]:
    if is_bucket(model):
        listing = remote_files(f"{model.rstrip('/')}/*")
        files = {file.name.rpartition("/")[2]: file for file in listing}
        if "modules.json" in files:
            with suppress(InputError):  # it has no pooling
                files[_POOLING_GLOB] = remote_files(f"{model.rstrip('/')}/{_POOLING_GLOB}")[0]
    elif is_remote(model):
        raise InputError(
            f"Cannot get a model from {redact_url(model)}. Name a hub id, a folder, gs:// or s3://."
        )
    else:
        files = {file.name: file for file in list_repository(model, "model")[0]}
    return _required_files(files, model, pickled)


def _required_files(files: dict[str, AnyFile], model: str, pickled: bool) -> dict[str, AnyFile]:
    if "config.json" not in files:
        raise InputError(f"{model} has no config.json. Name a Hugging Face model or checkpoint.")
    shards = [name for name in files if re.fullmatch(r"model-\d+-of-\d+\.safetensors", name)]
    weights = ["model.safetensors"] if "model.safetensors" in files else shards
    if not weights and pickled and PICKLED_FILE in files:
        weights = [PICKLED_FILE]
    if not weights:
        raise InputError(
            f"{model} has no model.safetensors, and pickled weights are not read because they can "
            f"run code. If you trust its {PICKLED_FILE}, set allow_pickled_weights to true. Or "
            "load it with transformers and call save_pretrained() to convert it."
        )
    if not any(name in files for name in VOCABULARY_FILES):
        raise InputError(
            f"{model} has no tokenizer. Save the model's tokenizer there with save_pretrained()."
        )
    metadata = ["config.json", INFERENCE_CONFIG_FILE, *TOKENIZER_FILES]
    if pooling := sorted(fnmatch.filter(files, _POOLING_GLOB)) or {POOLING_FILE} & files.keys():
        files = files | {POOLING_FILE: files[min(pooling)]}
        metadata += POOLING_FILE, SENTENCE_CONFIG_FILE
    return {name: files[name] for name in (*metadata, *sorted(weights)) if name in files}


def _fetch_config(files: dict[str, SourceFile]) -> ModelConfig:
    with tempfile.TemporaryDirectory() as scratch:
        files["config.json"].download(Path(scratch, "config.json"))
        return read_config(Path(scratch))


def _validate_and_convert(folder: Path) -> None:
    config = read_config(folder)
    check_supported(config)
    if (folder / PICKLED_FILE).exists():
        convert_pickled(folder)
    if why_unsupported_architecture(config):
        stored_shapes(folder)  # refuses a damaged file
    else:
        find_stored_names(folder, parse_architecture(config), "sequence")
    if not (folder / INFERENCE_CONFIG_FILE).exists():
        standardize_tokenizer(folder, parse_sizes(config).vocabulary)


def _find_in_hub_cache(model: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    name, _, revision = model.partition("@")
    weights = try_to_load_from_cache(name, "model.safetensors", revision=revision or None)
    return Path(weights).parent if isinstance(weights, str) else None
