"""The registry's records. Their field names are stored: see docs/formats.md."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from bertsmith.store.digests import FileDigest
from bertsmith.store.lease import current_user

FORMAT_VERSION = 1
# The stored name, in a version's scores, of the validation rows that it has never seen.
UNSEEN_SPLIT = "judged"

Action = Literal["promoted", "kept", "unchanged", "rolled_back"]
# A dump by whichever release wrote the record, so it is not validated against today's schema.
StoredJson = dict[str, Any]


class Version(BaseModel):
    number: int
    # Below the store's root. It is laid out like an `output` folder, and never changes.
    folder: str
    objective: str
    metric: str
    checkpoint: dict[str, FileDigest]
    recipe: StoredJson
    # Digests of each source file's content, and of the rows of each split.
    data: dict[str, str]
    base_model: dict[str, str | None]
    libraries: dict[str, str]
    # By split.
    scores: dict[str, dict[str, float]]
    exports: dict[str, StoredJson]
    # Why it cannot be promoted, even manually.
    unfit: str | None = None
    # Older versions lack the fields below. The number of rows behind each of `scores`:
    rows: dict[str, int] = {}
    # data.train and `output` in full, which tell one project's default name from another's.
    source: str | None = None
    output: str | None = None
    default_name: str | None = None


class State(BaseModel):
    champion: int | None = None
    # The last version that was significantly better. Challengers are compared with it too.
    benchmark: int | None = None
    # Earlier champions, each with the benchmark of its time, for rolling back.
    earlier: list[tuple[int, int]] = []
    # For each version, the number of the entry that holds it.
    entries: list[int] = []
    # Digests of checkpoints that were replaced manually. The gate never promotes them again.
    withdrawn: list[str] = []
    # A digest of the inputs of the gate's last decision.
    last_case: str | None = None
    output: str | None = None

    def promote(self, version: int, new_benchmark: bool) -> "State":
        """The state in which this version is the champion."""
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
    by: str = Field(default_factory=current_user)
    added: Version | None = None
    state: State
