"""A training run's resumable checkpoints: each whole or absent, and only the last two."""

import re
import uuid
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from bertsmith.errors import BertsmithError, InputError, InterruptionError
from bertsmith.store.digests import describe_folder
from bertsmith.store.file_ref import Place
from bertsmith.store.folder import Folder, workplace

FORMAT_VERSION = 1
_KEPT = 2


class Checkpoints:
    def __init__(self, location: str) -> None:
        self.folder = Folder(location)

    def save(self, step: int, write: Callable[[Path], None]) -> str:
        """`write` fills an empty folder. The manifest comes last, so a kill leaves no half."""
        name = f"{step}-{uuid.uuid4().hex[:8]}"
        target = self.folder / name
        with workplace(target) as folder:
            write(folder)
            files = describe_folder(folder)
            if target.remote:
                for file in files:
                    target.put(folder / file, file)
        described = {file: about.model_dump() for file, about in files.items()}
        self.folder.write_json(
            f"{name}.json", {"format_version": FORMAT_VERSION, "step": step, "files": described}
        )
        # Any from a later step was passed over as damaged when this run resumed.
        earlier = [other for number, other in self.finished() if number < step]
        self._remove_all_but([name, *earlier][:_KEPT])
        return target.uri

    def newest(self) -> tuple[Place | None, list[str]]:
        """The last checkpoint that matches its checksums, and a warning for each that does not."""
        warnings: list[str] = []
        for step, name in self.finished():
            if place := self._whole(name):
                return place, warnings
            warnings.append(f"The checkpoint of step {step} is damaged, so it is not used.")
        return None, warnings

    def clear(self) -> None:
        self._remove_all_but([])  # manifests first, so that a kill leaves no damaged one
        self.folder.remove_all()

    def finished(self) -> list[tuple[int, str]]:
        found = (re.fullmatch(r"((\d+)-\w+)\.json", name) for name in self.folder.sizes())
        return sorted(((int(match[2]), match[1]) for match in found if match), reverse=True)

    def described(self, name: str) -> Place | None:
        manifest = self.folder.read_json(f"{name}.json", FORMAT_VERSION) or {}
        try:
            place = {"uri": (self.folder / name).uri, "files": manifest.get("files")}
            return Place.model_validate(place)
        except ValidationError:
            return None

    def _whole(self, name: str) -> Place | None:
        place = self.described(name)
        if not place or not Folder(place.uri).holds(place.files):
            return None
        try:
            place.checked()
        except (InputError, InterruptionError):  # a bucket that is down has damaged nothing
            raise
        except BertsmithError:
            return None
        return place

    def _remove_all_but(self, kept: list[str]) -> None:
        names = {path.partition("/")[0].removesuffix(".json") for path in self.folder.sizes()}
        for name in names - set(kept):
            self.folder.remove(f"{name}.json")
            (self.folder / name).remove_all()
