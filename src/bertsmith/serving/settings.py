"""What a server is started with."""

from dataclasses import dataclass, field

from pydantic import BaseModel, Field

from bertsmith.formats.base import Device

# Each is paid for again in every row of a request.
MAX_TOP_K, _MAX_QUESTION = 1000, 2000


class Parameters(BaseModel, extra="forbid", strict=True):
    """`Predictor.predict`'s. One that a request leaves out has the server's value."""

    question: str | None = Field(
        None, max_length=_MAX_QUESTION, description="Asked of every passage."
    )
    top_k: int | None = Field(
        None, le=MAX_TOP_K, description="Also return this many of the best predictions."
    )
    min_score: float | None = Field(None, description="Abstain below this score.")
    target_accuracy: float | None = Field(
        None, description="Abstain so that the answered rows are this accurate."
    )
    reject_outliers: float | None = Field(
        None, description="Abstain on unusual texts, and on this share of ordinary ones."
    )


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int
    max_rows: int
    max_characters: int
    max_requests: int


@dataclass(frozen=True)
class Settings:
    model: str
    format: str | None
    device: Device
    defaults: Parameters
    limits: Limits
    api_key: str = field(repr=False)
    # Vertex AI's, which are served beside /predict and /health.
    predict_route: str
    health_route: str
    drift_window: int
    log_requests: bool
