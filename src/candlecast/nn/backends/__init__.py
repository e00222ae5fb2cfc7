"""The implementations of a training step: NumPy, PyTorch autograd and the fused recurrent kernels."""
