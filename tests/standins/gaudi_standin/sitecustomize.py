"""A Gaudi image has no TensorFlow."""

import sys

sys.modules["tensorflow"] = None
