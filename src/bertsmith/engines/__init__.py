"""The engines: forward pass, backward pass and update, in TensorFlow and in PyTorch."""
