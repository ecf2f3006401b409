"""The TensorFlow engine. Nothing outside this package imports TensorFlow."""
