"""The PyTorch engine. Nothing outside this package imports PyTorch."""
