"""A training run's resumable checkpoints: each complete or absent, and only the last two."""

import re
import uuid
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from bertsmith.errors import BertsmithError, InputError, InterruptionError
from bertsmith.store.artifact import FileRef
from bertsmith.store.folder import Folder

FORMAT_VERSION = 1
_MAX_TO_KEEP = 2


class Checkpoints:
    def __init__(self, location: str) -> None:
        self.folder = Folder(location)

    def save(self, step: int, write: Callable[[Path], None]) -> str:
        """`write` fills an empty folder. The manifest comes last, and commits the checkpoint."""
        name = f"{step}-{uuid.uuid4().hex[:8]}"
        target = self.folder / name
        files = {file: digest.model_dump() for file, digest in target.fill(write)[1].items()}
        manifest = {"format_version": FORMAT_VERSION, "step": step, "files": files}
        self.folder.write_json(f"{name}.json", manifest)
        # Any from a later step was skipped as damaged when this run resumed.
        earlier = [other for other_step, other in self.list_saved() if other_step < step]
        self._remove_all_except([name, *earlier][:_MAX_TO_KEEP])
        return target.uri

    def newest(self) -> tuple[FileRef | None, list[str]]:
        """The last checkpoint that matches its checksums, and a warning for each that does not."""
        warnings: list[str] = []
        for step, name in self.list_saved():
            if (ref := self.read_manifest(name)) and _is_intact(ref):
                return ref, warnings
            warnings.append(f"The checkpoint of step {step} is damaged, so it is not used.")
        return None, warnings

    def clear(self) -> None:
        self._remove_all_except([])  # manifests first, so that a kill leaves no damaged one
        self.folder.remove_all()

    def list_saved(self) -> list[tuple[int, str]]:
        """Each checkpoint's step and name, the newest first."""
        matches = (re.fullmatch(r"((\d+)-\w+)\.json", name) for name in self.folder.sizes())
        return sorted(((int(match[2]), match[1]) for match in matches if match), reverse=True)

    def read_manifest(self, name: str) -> FileRef | None:
        manifest = self.folder.read_json(f"{name}.json", FORMAT_VERSION) or {}
        try:
            return FileRef(uri=(self.folder / name).uri, files=manifest["files"])
        except (KeyError, ValidationError):
            return None

    def _remove_all_except(self, keep: list[str]) -> None:
        names = {path.partition("/")[0].removesuffix(".json") for path in self.folder.sizes()}
        for name in names - set(keep):
            self.folder.remove(f"{name}.json")
            (self.folder / name).remove_all()


def _is_intact(ref: FileRef) -> bool:
    if not Folder(ref.uri).has_files(ref.files):
        return False
    try:
        ref.verified_path()
    except (InputError, InterruptionError):  # a bucket that is down has damaged nothing
        raise
    except BertsmithError:
        return False
    return True
