"""TensorFlow's side of the GPU probe."""

import re

import tensorflow as tf


def build() -> tuple[str | None, list[float]]:
    """Its version of CUDA, and the compute capabilities that it has code for."""
    about = tf.sysconfig.get_build_info()
    names = " ".join(about.get("cuda_compute_capabilities", ()))
    return about.get("cuda_version"), [int(number) / 10 for number in re.findall(r"\d+", names)]


def compute() -> None:
    """A product needs cuBLAS, and the rest TensorFlow's own kernels."""
    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        raise RuntimeError("it cannot load its GPU libraries, or finds no card")
    tf.config.set_visible_devices(gpus[0], "GPU")
    tf.config.experimental.set_memory_growth(gpus[0], True)
    tf.config.set_soft_device_placement(False)
    with tf.device("GPU:0"):
        values = tf.ones([8, 8])
        tf.math.erf(tf.nn.softmax(tf.matmul(values, values))).numpy()
