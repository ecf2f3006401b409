"""TensorFlow's side of the GPU probe."""

import re
from contextlib import suppress
from pathlib import Path

import tensorflow as tf

_HEADER = "third_party/gpus/cuda/cuda_config.h"


def build_info() -> tuple[str | None, list[float]]:
    """Its version of CUDA, and the compute capabilities that it has code for."""
    if not tf.test.is_built_with_cuda():
        return None, []
    header = ""
    with suppress(OSError):  # get_build_info has neither in 2.22
        header = Path(tf.sysconfig.get_include(), _HEADER).read_text()
    defined = dict(re.findall(r'#define TF_CUDA_(\w+) "?([^"\n]*)', header))
    numbers = re.findall(r"\d+", defined.get("COMPUTE_CAPABILITIES", ""))
    return defined.get("VERSION", "12"), [int(number) / 10 for number in numbers]


def run_test_op() -> None:
    """A matmul needs cuBLAS, and the rest TensorFlow's own kernels."""
    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        raise RuntimeError("it cannot load its GPU libraries, or finds no card")
    tf.config.set_visible_devices(gpus[0], "GPU")
    tf.config.experimental.set_memory_growth(gpus[0], True)
    tf.config.set_soft_device_placement(False)
    with tf.device("GPU:0"):
        values = tf.ones([8, 8])
        tf.math.erf(tf.nn.softmax(tf.matmul(values, values))).numpy()
