"""Run a step once, and find it again by its key.

A step writes into a folder of its own attempt and commits by writing its manifest last, so a
killed step leaves no hit. docs/formats.md gives the layout.
"""

import json
import logging
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from platformdirs import user_data_path
from pydantic import ValidationError

from bertsmith.errors import BertsmithError
from bertsmith.runtime import environment
from bertsmith.store.artifact import Artifact, Built, Step
from bertsmith.store.digests import describe_folder, digest_of_values
from bertsmith.store.folder import Folder, keep_in_mirror, workplace
from bertsmith.store.lease import Claim

FORMAT_VERSION = 1
# How exactly a step's last use is known.
USE_NOTED_SECONDS = 3600
PARTS = ("steps", "checkpoints", "claims", "tensorboard", "notes", "jobs", "timings", "registry")

log = logging.getLogger(__name__)


class Store:
    def __init__(self, location: str | None = None) -> None:
        default = environment.get("BERTSMITH_STORE") or str(user_data_path("bertsmith") / "store")
        self.root = Folder(location or default)

    def check_writable(self) -> None:
        self.root.check_writable(
            "the store", "Set BERTSMITH_STORE to a folder or gs:// prefix that you can write to."
        )

    def cached(self, step: Step, build: Callable[[Path], Built]) -> Artifact:
        """The step's artifact. On a miss, `build` first writes its files into an empty folder."""
        if artifact := self.find(step.name, step.key):
            return artifact
        with Claim(self.root, step.name, step.key).take(step.subject):
            return self.find(step.name, step.key) or self._build(step, build)

    def _build(self, step: Step, build: Callable[[Path], Built]) -> Artifact:
        log.info("%s: %s.", step.subject, self._why_missed(step))
        attempt = uuid.uuid4().hex[:12]
        target = self.root / f"steps/{step.name}/{step.key}/{attempt}"
        with workplace(target) as folder:
            built = build(folder)
            files = describe_folder(folder)
            if target.remote:
                for name in files:
                    target.put(folder / name, name)
                    keep_in_mirror(files, name, folder / name)
        if first := self.find(step.name, step.key):  # by a run that took this one for dead
            target.remove_all()
            return first.model_copy(update={"cached": False})
        manifest = {
            "format_version": FORMAT_VERSION,
            "step": step.name,
            "key": step.key,
            "version": step.version,
            "inputs": dict(step.inputs),
            "attempt": attempt,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "files": {name: file.model_dump() for name, file in files.items()},
            "facts": built.facts,
            "warnings": built.warnings,
        }
        self.root.write_json(f"steps/{step.name}/{step.key}.json", manifest)
        self.write_note("latest", [step.name, step.subject], {"key": step.key})
        # Through JSON, so that a miss gives exactly what a later hit will.
        return Artifact(**json.loads(json.dumps(manifest)), uri=target.uri, cached=False)

    def find(self, step: str, key: str) -> Artifact | None:
        """A finished step whose files are all there, at their full size."""
        manifest = self.manifest(step, key) or {}
        artifact = self.described(step, key, manifest)
        if not artifact or not Folder(artifact.uri).holds(artifact.files):
            return None
        self._note_use(step, key, manifest.get("created"))
        return artifact

    def finished(self, step: str) -> Iterator[Artifact]:
        """Every result of a step. It reads each manifest, so it is for what has no key at hand."""
        for name in (self.root / f"steps/{step}").sizes():
            key = name.removesuffix(".json")
            found = re.fullmatch(r"\w+", key) and self.described(
                step, key, self.manifest(step, key) or {}
            )
            if found and Folder(found.uri).holds(found.files):
                yield found

    def described(self, step: str, key: str, manifest: dict[str, Any]) -> Artifact | None:
        """What a manifest says, if it is sound and is this step's own."""
        with suppress(ValidationError):
            if re.fullmatch(r"\w{1,64}", attempt := str(manifest.get("attempt", ""))):
                uri = (self.root / f"steps/{step}/{key}/{attempt}").uri
                artifact = Artifact.model_validate(manifest | {"uri": uri, "cached": True})
                return artifact if (artifact.step, artifact.key) == (step, key) else None
        return None

    def artifact_at(self, location: str) -> Artifact | None:
        """The finished step whose folder this is, if it is one of this store's."""
        uri = Folder(location).uri
        parts = uri.removeprefix(f"{self.root.uri}/").split("/")
        if len(parts) != 4 or parts[0] != "steps":
            return None
        artifact = self.find(parts[1], parts[2])
        return artifact if artifact and artifact.uri == uri else None

    def local(self, artifact: Artifact) -> Path:
        return Folder(artifact.uri).local(artifact.files)

    def read_note(self, kind: str, about: Any) -> dict[str, Any]:
        """A note points at a step. Losing one costs time, never a result."""
        return self.root.read_json(_note(kind, about), FORMAT_VERSION) or {}

    def write_note(self, kind: str, about: Any, note: dict[str, Any]) -> None:
        record = {"format_version": FORMAT_VERSION, **note}
        if self.read_note(kind, about) != record:
            self.root.write_json(_note(kind, about), record)

    def manifest(self, step: str, key: str) -> dict[str, Any] | None:
        return self.root.read_json(f"steps/{step}/{key}.json", FORMAT_VERSION)

    def _note_use(self, step: str, key: str, created: Any) -> None:
        """So that cleaning by age spares what is old but still needed."""
        recently, marker = time.time() - USE_NOTED_SECONDS, f"steps/{step}/{key}.used"
        with suppress(OSError, BertsmithError, TypeError, ValueError):  # the store may be read-only
            if datetime.fromisoformat(created).timestamp() < recently:
                last = self.root.listed(marker)
                if not last or last.modified < recently:
                    self.root.write(marker, b"")

    def _why_missed(self, step: Step) -> str:
        if self.root.size(f"steps/{step.name}/{step.key}.json") is not None:
            return "running again, because its stored files are missing or cut short"
        latest = self.read_note("latest", [step.name, step.subject]).get("key")
        earlier = self.manifest(step.name, latest) if latest else None
        if not earlier or not isinstance(earlier.get("inputs"), dict):
            return "running for the first time"
        old, new = earlier["inputs"], json.loads(json.dumps(dict(step.inputs)))
        changes = [
            _change(name, old.get(name), new.get(name))
            for name in {**old, **new}
            if old.get(name) != new.get(name)
        ]
        return "running, because " + ("; ".join(changes) or "bertsmith's method changed")


def _note(kind: str, about: Any) -> str:
    return f"notes/{kind}/{digest_of_values(about)}.json"


def _change(name: str, old: Any, new: Any) -> str:
    readable = max(len(str(old)), len(str(new))) < 32  # digests and long lists say nothing
    return f"{name} changed from {old} to {new}" if readable else f"{name} changed"
