"""Run a step once, and find its result again by its key.

A step writes into a new attempt folder and commits by writing its manifest last, so a killed step
leaves no cache hit. docs/formats.md gives the layout.
"""

import json
import logging
import re
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from platformdirs import user_data_path
from pydantic import ValidationError

from bertsmith.errors import BertsmithError, InputError
from bertsmith.runtime import environment
from bertsmith.store.artifact import Artifact, Step, StepOutput
from bertsmith.store.digests import digest_of_values
from bertsmith.store.folder import Folder, JsonRecord
from bertsmith.store.lease import Lease

FORMAT_VERSION = 1
LAST_USE_RESOLUTION_SECONDS = 3600
# Leases are stored under claims/, and `put_record` writes under notes/.
_CACHE_FOLDERS = ("steps", "checkpoints", "claims", "tensorboard", "notes", "jobs", "timings")
STORE_FOLDERS = (*_CACHE_FOLDERS, "registry")
# The names of inputs are hashed into cache keys, so they are reworded only here, for display.
_DISPLAY_NAMES = {
    "max_length": "tokenize.max_length",
    "stride": "tokenize.stride",
    "keep": "tokenize.keep",
    "pairs": "the use of text pairs",
    "questions": "the use of questions",
    "scale": "the targets' mean and standard deviation",
    "cutting validation from train": "the source of the validation split",
    "the checkpoint that is kept": "the choice of the best or the last checkpoint",
    "the content": "the files' content",
    "the file": "the output file's name",
    "the inputs' suffixes": "the input files' extensions",
    "the picking split": "the selection split",
    "the scored split": "the evaluation split",
}

log = logging.getLogger(__name__)


def default_location() -> str:
    return str(user_data_path("bertsmith") / "store")


class Store:
    def __init__(self, location: str | None = None) -> None:
        default = environment.get("BERTSMITH_STORE") or default_location()
        try:
            self.root = Folder(location or default)
        except InputError as error:
            raise (error if location else InputError(f"BERTSMITH_STORE: {error}")) from None
        # Why steps that had run before were run again, through this object.
        self.rerun_reasons: list[str] = []

    def check_writable(self) -> None:
        fix = "Set BERTSMITH_STORE to a folder, or a gs:// or s3:// prefix, that you can write to."
        self.root.check_writable("the store", fix)

    def get_or_build(
        self, step: Step, build: Callable[[Path], StepOutput], quiet: bool = False
    ) -> Artifact:
        """The step's artifact. On a miss, `build` first writes its files into an empty folder.

        A miss is logged with its reason, unless it is `quiet`.
        """
        if artifact := self.find(step.name, step.key):
            return artifact
        with Lease(self.root, step.name, step.key).acquire(step.title):
            if artifact := self.find(step.name, step.key):
                return artifact
            if not quiet:
                reason = self.explain_miss(step)
                why = f", because {reason}" if reason else " for the first time"
                log.info("%s: running%s.", step.title, why)
            return self._build(step, build)

    def _build(self, step: Step, build: Callable[[Path], StepOutput]) -> Artifact:
        attempt = uuid.uuid4().hex[:12]
        target = self.root / f"steps/{step.name}/{step.key}/{attempt}"
        output, files = target.fill(build, mirror=True)
        if winner := self.find(step.name, step.key):  # another run took over our expired lease
            target.remove_all()
            return winner.model_copy(update={"cached": False})
        manifest = {
            "format_version": FORMAT_VERSION,
            "step": step.name,
            "key": step.key,
            "version": step.version,
            "inputs": dict(step.inputs),
            "attempt": attempt,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "files": {name: file.model_dump() for name, file in files.items()},
            "facts": output.metadata,  # the metadata's stored name
            "warnings": output.warnings,
        }
        self.root.write_json(f"steps/{step.name}/{step.key}.json", manifest)
        self.put_record("latest", [step.name, step.title], {"key": step.key})
        # Through JSON, so that a miss gives exactly what a later hit will.
        return Artifact(**json.loads(json.dumps(manifest)), uri=target.uri, cached=False)

    def find(self, step: str, key: str) -> Artifact | None:
        """A finished step whose files are all present, at their full size."""
        manifest, artifact = self.load_step(step, key)
        if not artifact or not Folder(artifact.uri).has_files(artifact.files):
            return None
        self._mark_used(step, key, manifest.get("created"))
        return artifact

    def iter_artifacts(self, step: str) -> Iterator[Artifact]:
        """Every result of a step. It reads each manifest, so prefer `find` if the key is known."""
        for name in (self.root / f"steps/{step}").sizes():
            key = name.removesuffix(".json")
            artifact = re.fullmatch(r"\w+", key) and self.load_step(step, key)[1]
            if artifact and Folder(artifact.uri).has_files(artifact.files):
                yield artifact

    def manifest(self, step: str, key: str) -> JsonRecord:
        """Empty when it is absent or corrupt."""
        return self.root.read_json(f"steps/{step}/{key}.json", FORMAT_VERSION) or {}

    def load_step(self, step: str, key: str) -> tuple[JsonRecord, Artifact | None]:
        """The manifest, and its artifact if the manifest is valid and is this step's own."""
        manifest = self.manifest(step, key)
        with suppress(ValidationError):
            if re.fullmatch(r"\w{1,64}", attempt := str(manifest.get("attempt", ""))):
                uri = (self.root / f"steps/{step}/{key}/{attempt}").uri
                artifact = Artifact.model_validate(manifest | {"uri": uri, "cached": True})
                if (artifact.step, artifact.key) == (step, key):
                    return manifest, artifact
        return manifest, None

    def artifact_at(self, location: str) -> Artifact | None:
        """The finished step whose folder this is, if it is one of this store's."""
        uri = Folder(location).uri
        parts = uri.removeprefix(f"{self.root.uri}/").split("/")
        if len(parts) != 4 or parts[0] != "steps":
            return None
        artifact = self.find(parts[1], parts[2])
        return artifact if artifact and artifact.uri == uri else None

    def local_path(self, artifact: Artifact) -> Path:
        return Folder(artifact.uri).local_path(artifact.files)

    def get_record(self, namespace: str, key: object) -> JsonRecord:
        """A small key-value record, such as an index entry. Losing one costs only time."""
        return self.root.read_json(_record_path(namespace, key), FORMAT_VERSION) or {}

    def put_record(self, namespace: str, key: object, value: Mapping[str, Any]) -> None:
        record = {"format_version": FORMAT_VERSION, **value}
        if self.get_record(namespace, key) != record:
            self.root.write_json(_record_path(namespace, key), record)

    def _mark_used(self, step: str, key: str, created: Any) -> None:
        """So that garbage collection by age keeps what is old but still needed."""
        cutoff, marker = time.time() - LAST_USE_RESOLUTION_SECONDS, f"steps/{step}/{key}.used"
        with suppress(OSError, BertsmithError, TypeError, ValueError):  # the store may be read-only
            if datetime.fromisoformat(created).timestamp() < cutoff:
                last_use = self.root.stat(marker)
                if not last_use or last_use.modified < cutoff:
                    self.root.write(marker, b"")

    def explain_miss(self, step: Step) -> str | None:
        """Why the step must run again, which is noted in `rerun_reasons`. None on its first run."""
        if self.root.stat(f"steps/{step.name}/{step.key}.json"):
            reason = "its stored files are missing or truncated"
        else:
            latest = self.get_record("latest", [step.name, step.title]).get("key")
            previous = self.manifest(step.name, latest).get("inputs") if latest else None
            if not isinstance(previous, dict):
                return None
            reason = describe_changes(previous, json.loads(json.dumps(dict(step.inputs))))
        self.rerun_reasons += reason.split("; ")
        return reason


def describe_changes(old: JsonRecord, new: JsonRecord) -> str:
    changes = []
    for name in old | new:
        if old.get(name) != new.get(name):
            label = _DISPLAY_NAMES.get(name, name)
            before, after = ("unset" if x.get(name) is None else str(x[name]) for x in (old, new))
            # Only a setting's values tell the reader anything: not digests, nor long lists.
            readable = " " not in label and max(len(before), len(after)) < 32
            changes.append(f"{label} changed" + f" from {before} to {after}" * readable)
    return "; ".join(changes) or "this version of bertsmith computes it differently"


def _record_path(namespace: str, key: object) -> str:
    return f"notes/{namespace}/{digest_of_values(key)}.json"
