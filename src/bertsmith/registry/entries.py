"""What the registry stores. docs/formats.md gives the layout."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from bertsmith.store.digests import File
from bertsmith.store.lease import user

FORMAT_VERSION = 1

Action = Literal["promoted", "kept", "unchanged", "rolled_back"]


class Version(BaseModel):
    number: int
    # Below the store's root. It is laid out like an `output` folder, and never changes.
    folder: str
    objective: str
    metric: str
    checkpoint: dict[str, File]
    recipe: dict[str, Any]
    # Digests of each source file's content, and of the rows of each split.
    data: dict[str, str]
    base_model: dict[str, str | None]
    libraries: dict[str, str]
    # By split. `judged` is the part of validation that the gate reads.
    scores: dict[str, dict[str, float]]
    exports: dict[str, dict[str, Any]]
    # Why nobody may promote it.
    unfit: str | None = None
    # The rest is missing from older versions. The rows behind each of `scores`:
    rows: dict[str, int] = {}
    # data.train and `output` in full, which tell one project's default name from another's.
    source: str | None = None
    output: str | None = None
    default_name: str | None = None


class State(BaseModel):
    champion: int | None = None
    # The last version that proved itself. Challengers must hold against it too.
    benchmark: int | None = None
    # Earlier champions, each with the benchmark of its time, for rolling back.
    earlier: list[tuple[int, int]] = []
    # For each version, the number of the entry that holds it.
    entries: list[int] = []
    # Digests of checkpoints that a person replaced. The gate never brings them back.
    withdrawn: list[str] = []
    # A digest of all that the gate's last decision rested on.
    last_case: str | None = None
    output: str | None = None

    def crowned(self, version: int, new_benchmark: bool) -> "State":
        earlier = [(self.champion, self.benchmark)] if self.champion else []
        changes = {"champion": version, "earlier": [*self.earlier, *earlier]}
        return self.model_copy(update=changes | ({"benchmark": version} if new_benchmark else {}))


class Entry(BaseModel):
    """One event in a model's history, and the state after it."""

    format_version: int = FORMAT_VERSION
    name: str
    number: int
    time: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    action: Action
    version: int
    reason: str
    by: str = Field(default_factory=user)
    added: Version | None = None
    state: State
