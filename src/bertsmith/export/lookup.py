"""From a checkpoint to its exports in the store, and back."""

from collections.abc import Mapping

from bertsmith.errors import InputError
from bertsmith.export.package import Record, folder_named, read_export_record
from bertsmith.models.inference_config import SETTINGS_FILE
from bertsmith.models.pickled import PICKLED_FILE
from bertsmith.models.tokenizer import TOKENIZER_FILES
from bertsmith.registry import located
from bertsmith.store import Artifact, Store
from bertsmith.store.digests import File, digest_of_files
from bertsmith.store.folder import Folder
from bertsmith.store.output import changed_files, read_record

# Among an export's facts: whether it has the checkpoint's own lengths, and so stands for it.
AS_TRAINED = "as_trained"
_WEIGHTS = ".safetensors", PICKLED_FILE


def remember(
    store: Store, checkpoint: Artifact, export: Artifact, platform: Mapping[str, str]
) -> None:
    """The latest verdict on labelled rows stands: a rejection withdraws an earlier export."""
    if export.files:
        source = {"step": checkpoint.step, "key": checkpoint.key}
        store.write_note("checkpoints", checkpoint.digest, source)
    about, scored = _about(checkpoint.digest, export.step, platform), "metrics" in export.facts
    earlier = find_export(store, checkpoint.digest, export.step, platform)
    outranked = earlier and "metrics" in earlier.facts and not scored
    if export.facts[AS_TRAINED] and not outranked:
        store.write_note("exports", about, {"key": export.key} if export.files else {})


def find_export(
    store: Store, checkpoint: str, kind: str, platform: Mapping[str, str] | None = None
) -> Artifact | None:
    """`checkpoint` is a digest."""
    note = store.read_note("exports", _about(checkpoint, kind, platform or {}))
    return store.find(kind, note["key"]) if "key" in note else None


def checkpoint_behind(store: Store, model: str) -> str:
    """Where the checkpoint is, if `model` names an export or a version. Otherwise `model`."""
    model = located(model, store)
    folder = folder_named(model)
    record = folder and read_export_record(folder)
    if not folder or not record:
        return model
    beside = Folder(folder.uri.removesuffix(f"/exports/{record.format}"))
    if beside.size("config.json") is not None and is_export_of(beside, record):  # in an `output`
        return beside.uri
    note = store.read_note("checkpoints", record.checkpoint)
    checkpoint = store.find(note["step"], note["key"]) if note else None
    if not checkpoint or checkpoint.digest != record.checkpoint:
        raise InputError(
            f"{model} is an export whose checkpoint is not in this store. Name the checkpoint or "
            "its `output` folder."
        )
    return checkpoint.uri


def is_export_of(output: Folder, export: Record) -> bool:
    """False once the checkpoint beside the export has changed. Its files may have been deleted."""
    names = [name for name in output.sizes() if _is_of_a_checkpoint(name)]
    record = read_record(output)
    if record is None:
        if not any(name.endswith(_WEIGHTS) for name in names):
            return True
        found = {name: file for name in names if (file := output.describe(name))}
        return digest_of_files(found) == export.checkpoint
    written = {n: File(**x) for n, x in record["files"].items() if _is_of_a_checkpoint(n)}
    return (
        digest_of_files(written) == export.checkpoint
        and all(name in written for name in names if name.endswith(_WEIGHTS))
        and not changed_files(output, written)
    )


def _is_of_a_checkpoint(name: str) -> bool:
    weights = "/" not in name and name.startswith(("model", "pytorch")) and name.endswith(_WEIGHTS)
    return weights or name in ("config.json", SETTINGS_FILE, *TOKENIZER_FILES)


def _about(checkpoint: str, kind: str, platform: Mapping[str, str]) -> list[object]:
    return [checkpoint, kind, *([dict(platform)] if platform else [])]
