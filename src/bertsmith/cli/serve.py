"""`bertsmith serve`, and the image that runs it."""

import os
import shlex
import shutil
import tempfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter, validators

from bertsmith.cli.commands import help_choices
from bertsmith.cli.flags import Flag, Json, Repeated, print_result
from bertsmith.components import FORMATS
from bertsmith.errors import InputError

if TYPE_CHECKING:
    from bertsmith.serving.settings import Settings

_PORT = 8000
Positive = Annotated[int, Parameter(validator=validators.Number(gt=0))]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ServeFlags:
    """Where it listens, what a request gets by default, and the limits.

    Args:
        host: The address to listen on. By default 127.0.0.1, or 0.0.0.0 if AIP_HTTP_PORT is set.
        port: The port to listen on. By default AIP_HTTP_PORT, or 8000.
        device: The device for inference.
        question: The question to answer from each passage.
        top_k: Also return this many of the best predictions.
        min_score: Abstain when the best prediction's score is below this.
        target_accuracy: Abstain so that the answered rows are this accurate, such as 0.98.
        reject_outliers: Abstain on unusual texts, and on this share of ordinary ones, such as 0.05.
        max_body_bytes: A larger request gets 413.
        max_rows: A request with more rows gets 413.
        max_characters: A row with a longer text gets an error.
        max_requests: With this many in flight, the next gets 429.
        drift_window: How many of the latest rows are compared with the held-out ones.
        log_requests: Log each request's texts and predictions.
    """

    host: Annotated[str | None, Parameter(env_var="BERTSMITH_HOST")] = None
    port: int | None = None
    format: Annotated[str | None, help_choices("The export to use", FORMATS)] = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    question: str | None = None
    top_k: int | None = None
    min_score: float | None = None
    target_accuracy: float | None = None
    reject_outliers: float | None = None
    max_body_bytes: Positive = 2_000_000
    max_rows: Positive = 1024
    max_characters: Positive = 100_000
    max_requests: Positive = 512
    drift_window: int = 1000
    log_requests: Flag = False


def serve(model: str | None = None, /, *, flags: ServeFlags = ServeFlags()) -> None:
    """Serve a model over HTTP. BERTSMITH_API_KEY, if set, is the bearer token that clients need.

    Args:
        model: models:/NAME, which follows the champion; or a hub id, a checkpoint or output folder,
            or an export's uri. By default AIP_STORAGE_URI.
    """
    from bertsmith.serving import server

    vertex_port = os.environ.get("AIP_HTTP_PORT", "")
    if vertex_port and not vertex_port.isdecimal():
        raise InputError(f"AIP_HTTP_PORT should be a port's number, not {vertex_port!r}.")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # for a SavedModel
    # Each core tokenizes its own rows, one at a time, so a thread pool would only be woken in vain.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    host = flags.host or ("0.0.0.0" if vertex_port else "127.0.0.1")
    port = int(vertex_port or _PORT) if flags.port is None else flags.port
    server.serve(settings_from_flags(model, flags), host, port)


def settings_from_flags(model: str | None, flags: ServeFlags) -> "Settings":
    from pydantic import ValidationError

    from bertsmith.inference.drift import MIN_ROWS
    from bertsmith.serving.settings import Limits, Parameters, Settings

    if not (model := model or os.environ.get("AIP_STORAGE_URI")):
        raise InputError("Name a model, as in `bertsmith serve models:/NAME`.")
    if flags.drift_window < MIN_ROWS:
        raise InputError(f"--drift-window should be at least {MIN_ROWS}, or there is no verdict.")
    api_key = os.environ.get("BERTSMITH_API_KEY")
    if api_key is not None and not api_key.strip():
        raise InputError("BERTSMITH_API_KEY is set, but empty. Give it a key, or unset it.")
    try:
        defaults = Parameters(**{name: getattr(flags, name) for name in Parameters.model_fields})
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{problem['loc'][0]}: {problem['msg']}.") from None
    return Settings(
        model=model,
        format=flags.format,
        device="cpu" if flags.reject_outliers and flags.device == "auto" else flags.device,
        defaults=defaults,
        limits=Limits(**{each.name: getattr(flags, each.name) for each in fields(Limits)}),
        api_key=(api_key or "").strip(),
        predict_route=os.environ.get("AIP_PREDICT_ROUTE", ""),
        health_route=os.environ.get("AIP_HEALTH_ROUTE", ""),
        drift_window=flags.drift_window,
        log_requests=flags.log_requests,
    )


def serving_image(
    repository: str,
    /,
    *,
    requirements: Annotated[Repeated, Parameter(name="--requirement")] = None,
    build_args: Annotated[Repeated, Parameter(name="--build-arg")] = None,
    dry_run: Flag = False,
    json: Json = False,
) -> None:
    """Package this installation into a small image that runs `serve`, and push it.

    Args:
        repository: Such as REGISTRY/bertsmith. The tag follows the image's content.
        requirements: A requirement or a requirements file to add to the image. May be repeated.
        build_args: BASE_IMAGE=NAME.
        dry_run: Only write the build context, and print the commands.
    """
    from bertsmith.pools import image

    context = Path(tempfile.mkdtemp(prefix="bertsmith-image-"), "serving")
    try:
        tag = image.write_context(context, context.name, requirements or [], build_args or [])
        name = image.replace_tag(repository, tag)
        commands = image.build_commands(context, name, build_args or [], not dry_run)
        if not dry_run:
            image.run_commands(commands)
    finally:
        if not dry_run:
            shutil.rmtree(context.parent)
    lines = list(map(shlex.join, commands)) if dry_run else [f"Pushed {name}"]
    print_result({"image": name, "commands": commands}, lines, json)
