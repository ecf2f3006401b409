"""Store a source's files under a key made of their content.

Local files are hashed on every run. For a remote source a record maps its files'
fingerprints to that content, so nothing is transferred while they stay the same.
"""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bertsmith.errors import BertsmithError
from bertsmith.sources.retry import ATTEMPTS, UnreachableError, with_retries
from bertsmith.store import Artifact, Step, StepOutput, Store
from bertsmith.store.digests import digest_of_files, digest_of_values, hash_file, hash_folder

_STALE_HINT = (
    "It may have changed since it was last fetched. Set data.allow_stale to true to use that copy."
)


@dataclass(frozen=True)
class SourceFile:
    name: str
    # Changes whenever the content does. With None, the content is fetched and hashed on each run.
    fingerprint: str | None
    download: Callable[[Path], object]


@dataclass(frozen=True)
class Snapshot:
    store: Store
    step: str
    subject: str
    # Checks or converts the copied files, in place.
    postprocess: Callable[[Path], None] = lambda _: None
    # Whether a database's rows in another order are other content, as they are for predictions.
    ordered: bool = False

    def from_local(self, paths: Mapping[str, Path]) -> Artifact:
        files = {name: hash_file(path) for name, path in paths.items()}
        content = digest_of_files(files)

        def build(folder: Path) -> StepOutput:
            for name, path in paths.items():
                shutil.copyfile(path, folder / name)
            if hash_folder(folder) != files:
                raise BertsmithError(
                    f"{self.subject}: a file changed while it was read. Run again once it is saved."
                )
            self.postprocess(folder)
            return StepOutput()

        return self.store.get_or_build(self._step(content), build)

    def from_rows(self, content: str, write: Callable[[Path], object]) -> Artifact:
        """One file, whose digest the caller has computed. It is written only if it is new."""

        def build(folder: Path) -> StepOutput:
            write(folder / "000000")
            return StepOutput()

        return self.store.get_or_build(self._step(content), build)

    def find(self, content: str) -> Artifact | None:
        """By the digest of the files as they were copied."""
        return self.store.find(self.step, self._step(content).key)

    def _step(self, content: str) -> Step:
        return Step(self.step, 1, {"the content": content}, self.subject)

    def from_remote(
        self,
        source: str,
        list_files: Callable[[], Mapping[str, SourceFile]],
        title: str,
        fix: str,
        allow_stale: bool,
    ) -> Artifact:
        note = self.store.get_record("sources", [self.step, source])
        previous = self.store.find(self.step, note["key"]) if "key" in note else None
        previous = previous and _with_revision(previous, note.get("revision"))
        try:
            files = with_retries(
                list_files, title, fix, 2 if previous and allow_stale else ATTEMPTS
            )
            digest = digest_of_values({key: [x.name, x.fingerprint] for key, x in files.items()})
            fingerprinted = all(file.fingerprint for file in files.values())
            if previous and fingerprinted and note.get("versions") == digest:
                return previous
            with tempfile.TemporaryDirectory(prefix="bertsmith-") as scratch:
                paths = {name: Path(scratch, name) for name in files}
                for name, file in files.items():
                    with_retries(partial(file.download, paths[name]), title, fix)
                artifact = self.from_local(paths)
        except UnreachableError as error:
            return use_stale_copy(error, previous, allow_stale)
        commits = {file.fingerprint for file in files.values()}
        revision = commits.pop() if self.step == "model" and len(commits) == 1 else None
        if note.get("key") == artifact.key:
            # Or a commit that changed none of these files would alter older models' cards.
            revision = note.get("revision", revision)
        note = {"key": artifact.key, "versions": digest, "revision": revision}
        self.store.put_record("sources", [self.step, source], note)
        return _with_revision(artifact, revision)


def use_stale_copy(error: UnreachableError, previous: Artifact | None, allowed: bool) -> Artifact:
    if previous and allowed:
        return previous.with_warning(
            f"{error} Using the copy that was fetched before, which may be out of date."
        )
    hint = _STALE_HINT if previous else "Check the network and the address, then run again."
    raise UnreachableError(f"{error} {hint}") from None


def _with_revision(artifact: Artifact, revision: str | None) -> Artifact:
    """The revision is not in the manifest, because several commits may hold the same files."""
    metadata = {"revision": revision} if revision else artifact.metadata
    return artifact.model_copy(update={"metadata": metadata})
