"""Build and run a TensorRT engine. Nothing outside this package imports TensorRT.

Written for versions 10 and 11, where precision comes from the types in the ONNX graph.
"""

from importlib import import_module

from bertsmith.runtime import hardware as machine

OLDEST_GPU = 7.5  # Turing


def why_unavailable() -> str | None:
    gpus = machine.gpus()
    if not gpus:
        return "this machine has no NVIDIA GPU"
    if gpus[0].capability < OLDEST_GPU:
        return f"TensorRT needs a Turing GPU or later, and this machine has a {gpus[0].name}"
    if not (machine.installed("tensorrt") and machine.installed("cuda.bindings")):
        return (
            "TensorRT is not installed (bertsmith's extra is `tensorrt-cu13` beside PyTorch, and "
            "`tensorrt-cu12` otherwise)"
        )
    found = machine.versions("cuda-bindings", "tensorrt-cu13")
    cuda = 13 if "tensorrt-cu13" in found else int(found.get("cuda-bindings", "12").split(".")[0])
    if problem := machine.why_driver_too_old(cuda):
        return f"the installed TensorRT or cuda-bindings {problem} (upgrade the driver)"
    try:
        import_module("tensorrt")
    except (ImportError, OSError) as error:
        return f"TensorRT cannot be loaded: {error} (install `tensorrt-cu{cuda}` again)"
    return None


def platform() -> dict[str, str]:
    """What an engine is tied to."""
    return {"gpu": machine.gpus()[0].name, "tensorrt": import_module("tensorrt").__version__}


def why_unfit(built_on: dict[str, str]) -> str | None:
    """What keeps an engine from running here."""
    problem = why_unavailable()
    if not problem and (here := platform()) != built_on:
        problem = f"this machine has {_described(here)}"
    return problem and f"it was built for {_described(built_on)}, and {problem}"


def _described(about: dict[str, str]) -> str:
    return f"the {about.get('gpu')} with TensorRT {about.get('tensorrt')}"
