"""What this machine can really do, found out by doing it."""

import logging
import platform
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal

from pydantic import BaseModel

from bertsmith.doctor.smoke_test import SmokeTest, smoke_test
from bertsmith.engines.probe import TITLES, why_no_gpu
from bertsmith.errors import BertsmithError
from bertsmith.formats import tensorrt
from bertsmith.recipe import Recipe
from bertsmith.redaction import redacted
from bertsmith.runtime import hardware as machine
from bertsmith.store import Store
from bertsmith.training.jobs import Device, EngineName

ENGINES: tuple[EngineName, ...] = ("tensorflow", "torch")
_PACKAGES = ("bertsmith", "prefect", "tensorflow", "torch", "transformers", "tokenizers", "numpy")
_PACKAGES_OF_EXPORTS = ("onnxruntime", "tensorrt-cu12", "tensorrt-cu13", "cuda-bindings")

log = logging.getLogger(__name__)


class Check(BaseModel):
    name: str
    # `unavailable` is what this installation does not have, and may not need.
    status: Literal["ok", "unavailable", "failed"]
    detail: str


def attempt(name: str, work: Callable[[], str]) -> Check:
    """One check's failure, of whatever kind, must not hide the others."""
    try:
        return Check(name=name, status="ok", detail=redacted(work()))
    except Exception as error:
        detail = str(error)
        if not isinstance(error, BertsmithError):
            detail = f"{error!r}. Install bertsmith again, and report this if it persists."
        return Check(name=name, status="failed", detail=redacted(detail))


def check_machine(
    store: Store, recipe: Recipe, required: Sequence[EngineName] = (), device: Device | None = None
) -> list[Check]:
    """A pool's job must have the `required` engines, and they must train on its `device`."""
    checks = [attempt("versions", versions), attempt("cpu", _cpu)]
    if recipe.compute.devices != 0:
        checks += _accelerators(device)
    trained = None
    with smoke_test() as test:
        for engine in ENGINES:
            if not machine.installed(engine):
                checks.append(_missing(engine, engine in required))
                continue
            if not required and recipe.train.engine not in ("auto", engine):
                continue
            on_gaudi = device == "hpu" or (recipe.compute.devices != 0 and machine.gaudi_cards())
            if engine == "tensorflow" and on_gaudi:
                continue  # it cannot run on a Gaudi card, and is never chosen beside one
            log.info("Training and exporting a tiny model on %s.", TITLES[engine])
            run, promised = test(engine, recipe), device if engine in required else None
            checks.append(attempt(f"train on {engine}", partial(run.train, promised)))
            if checks[-1].status == "ok":
                checks.append(attempt(f"export from {engine}", run.export))
                trained = run if checks[-1].status == "ok" else trained
        checks.append(_tensorrt(trained))
    return [*checks, check_store(store)]


def check_store(store: Store) -> Check:
    def work() -> str:
        store.check_writable()
        root, name = store.root, f".{uuid.uuid4().hex}.probe"
        try:
            created = root.create(name, b"first"), root.create(name, b"second")
            content = root.read(name)
        finally:
            root.remove(name)
        if created != (True, False) or content != b"first":
            raise BertsmithError(
                f"{root.uri} does not keep create-only writes, so two runs at once could lose a "
                "promotion. Set BERTSMITH_STORE to a POSIX folder or a Cloud Storage bucket."
            )
        return f"{root.uri}: write, create-only write, read and delete"

    return attempt("store", work)


def versions() -> str:
    found = machine.versions(*_PACKAGES, *_PACKAGES_OF_EXPORTS)
    packages = ", ".join(f"{name} {number}" for name, number in found.items())
    return f"{packages}; Python {platform.python_version()} on {platform.platform()}"


def _cpu() -> str:
    cores, visible = machine.cores(), machine.visible_cores()
    limit = f" (the container's limit, of {visible})" if cores < visible else ""
    return f"{cores} cores{limit}, {'with' if machine.processor_has_bfloat16() else 'no'} bfloat16"


def _accelerators(promised: Device | None) -> Iterator[Check]:
    cards, gpus = machine.gaudi_cards(), machine.gpus()
    if cards:
        usable = machine.installed("habana_frameworks")
        fix = "" if usable else ". habana_frameworks is missing: run in Intel's Gaudi image."
        yield Check(
            name="gaudi", status="ok" if usable else "failed", detail=", ".join(cards) + fix
        )
    elif promised == "hpu":
        detail = (
            "hl-smi is absent or lists no card. Install Intel's driver, and start the container "
            "with `--runtime=habana -e HABANA_VISIBLE_DEVICES=all`."
        )
        yield Check(name="gaudi", status="failed", detail=detail)
    if not gpus and (cards or promised == "hpu"):
        return
    if not gpus:
        detail = "nvidia-smi is absent or lists no GPU. If there is one, install NVIDIA's driver."
        yield Check(
            name="gpu", status="failed" if promised == "cuda" else "unavailable", detail=detail
        )
        return
    names = ", ".join(f"{gpu.name} (compute capability {gpu.capability})" for gpu in gpus)
    driver = machine.driver_version() or "unknown"
    yield Check(name="gpu", status="ok", detail=f"nvidia-smi lists {names}; driver {driver}")
    reasons = {x: why_no_gpu(x, refresh=True) for x in ENGINES if machine.installed(x)}
    for engine, reason in reasons.items():
        # One engine that can use the card is enough.
        status = "failed" if all(reasons.values()) else "unavailable" if reason else "ok"
        detail = reason or "it computed on the card"
        yield Check.model_validate(
            {"name": f"{engine} on the gpu", "status": status, "detail": detail}
        )


def _missing(engine: EngineName, required: bool) -> Check:
    fix = "Install bertsmith's `torch` extra" if engine == "torch" else "Install tensorflow"
    if required:
        fix = "Build the pool's images with `bertsmith deploy --pool POOL --build`"
    return Check(
        name=f"train on {engine}",
        status="failed" if required else "unavailable",
        detail=f"{TITLES[engine]} is not installed. {fix}.",
    )


def _tensorrt(trained: SmokeTest | None) -> Check:
    reason = tensorrt.why_unavailable()
    if reason or not trained:
        return Check(
            name="tensorrt", status="unavailable", detail=reason or "no model was exported"
        )
    return attempt("tensorrt", trained.export_tensorrt)
