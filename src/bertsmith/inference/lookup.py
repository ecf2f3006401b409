"""From a checkpoint to its exports in the store, and back."""

from typing import NamedTuple

from bertsmith.errors import InputError
from bertsmith.formats.base import Platform
from bertsmith.formats.package import ExportRecord, model_folder, read_export
from bertsmith.models.inference_config import INFERENCE_CONFIG_FILE
from bertsmith.models.tokenizer import TOKENIZER_FILES
from bertsmith.models.weights import PICKLED_FILE
from bertsmith.store import Artifact, Store
from bertsmith.store.digests import digest_of_files
from bertsmith.store.folder import Folder
from bertsmith.store.output import changed_files, read_output_manifest

# In an export's metadata: whether it has the checkpoint's own lengths, and so stands for it.
AS_TRAINED = "as_trained"
_WEIGHTS = ".safetensors", PICKLED_FILE


def resolve_address(model: str, store: Store | None = None) -> str:
    """The folder that a registry address stands for. Any other name is returned as it is."""
    if not model.startswith("models:"):  # so that other models do not load the registry
        return model
    from bertsmith.registry import resolve_model

    return resolve_model(model, store).location


class PinnedModel(NamedTuple):
    """A registered model at one version. Any other model has only its name, as its address too."""

    name: str
    version: int | None
    address: str
    # Whether the name stands for the champion, and so may mean another version later.
    follows: bool = False


def pin_model(model: str) -> PinnedModel:
    if not model.startswith("models:/"):
        return PinnedModel(model, None, model)
    from bertsmith.registry import Ledger

    ledger, named = Ledger.lookup(Store(), model)
    number = (named or ledger.champion()).number
    return PinnedModel(ledger.name, number, ledger.model_uri(number), follows=named is None)


def index_export(store: Store, checkpoint: Artifact, export: Artifact, platform: Platform) -> None:
    """The latest verification on labelled rows stands: a rejection withdraws an earlier export."""
    if export.files:
        source = {"step": checkpoint.step, "key": checkpoint.key}
        store.put_record("checkpoints", checkpoint.digest, source)
    note_key = _note_key(checkpoint.digest, export.step, platform)
    earlier = find_export(store, checkpoint.digest, export.step, platform)
    keep_earlier = earlier and "metrics" in earlier.metadata and "metrics" not in export.metadata
    if export.metadata[AS_TRAINED] and not keep_earlier:
        store.put_record("exports", note_key, {"key": export.key} if export.files else {})


def find_export(
    store: Store, checkpoint: str, format: str, platform: Platform | None = None
) -> Artifact | None:
    """`checkpoint` is a digest."""
    note = store.get_record("exports", _note_key(checkpoint, format, platform or {}))
    return store.find(format, note["key"]) if "key" in note else None


def resolve_checkpoint(store: Store, model: str) -> str:
    """Where the checkpoint is, if `model` names an export or a version. Otherwise `model`."""
    model = resolve_address(model, store)
    folder = model_folder(model)
    if not folder or not (export := read_export(folder)):
        return model
    record = export.record
    output = Folder(folder.uri.removesuffix(f"/exports/{record.format}"))
    if output.size("config.json") is not None and is_export_of(output, record):
        return output.uri
    note = store.get_record("checkpoints", record.checkpoint)
    checkpoint = store.find(note["step"], note["key"]) if note else None
    if not checkpoint or checkpoint.digest != record.checkpoint:
        raise InputError(
            f"{model} is an export whose checkpoint is not in this store. Name the checkpoint or "
            "its `output` folder."
        )
    return checkpoint.uri


def is_export_of(output: Folder, export: ExportRecord) -> bool:
    """False once the checkpoint beside the export has changed. Its files may have been deleted."""
    names = [name for name in output.sizes() if _is_checkpoint_file(name)]
    record = read_output_manifest(output)
    if record is None:
        if not any(name.endswith(_WEIGHTS) for name in names):
            return True
        found = {name: file for name in names if (file := output.hash_file(name))}
        return digest_of_files(found) == export.checkpoint
    written = {n: x for n, x in record.files.items() if _is_checkpoint_file(n)}
    return (
        digest_of_files(written) == export.checkpoint
        and all(name in written for name in names if name.endswith(_WEIGHTS))
        and not changed_files(output, written)
    )


def _is_checkpoint_file(name: str) -> bool:
    weights = "/" not in name and name.startswith(("model", "pytorch")) and name.endswith(_WEIGHTS)
    return weights or name in ("config.json", INFERENCE_CONFIG_FILE, *TOKENIZER_FILES)


def _note_key(checkpoint: str, format: str, platform: Platform) -> list[object]:
    return [checkpoint, format, *([platform] if platform else [])]
