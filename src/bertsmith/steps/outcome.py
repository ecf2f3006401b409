"""What every step returns."""

from collections.abc import Iterator

from pydantic import BaseModel, Field

from bertsmith.store import Artifact


class Outcome(BaseModel):
    seconds: float = 0
    # Why it ran again. Left out of job specs.
    reason: str = Field("", exclude=True)

    def artifacts(self) -> Iterator[tuple[str, Artifact]]:
        """The step's artifacts, each with the prefix for its warnings."""
        return iter(())

    @property
    def cached(self) -> bool:
        return all(artifact.cached for _, artifact in self.artifacts())

    @property
    def warnings(self) -> list[str]:
        return [prefix + text for prefix, x in self.artifacts() for text in x.warnings]


class ArtifactOutcome(Outcome):
    """The outcome of a step with one artifact."""

    artifact: Artifact

    def artifacts(self) -> Iterator[tuple[str, Artifact]]:
        yield "", self.artifact
