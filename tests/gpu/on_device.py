"""These tests use the GPU where there is one. Without one, those that can run on the CPU do."""

import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
NEEDS_GPU = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
HALF_PRECISIONS = ["bfloat16", pytest.param("float16", marks=NEEDS_GPU)]
