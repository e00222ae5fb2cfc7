"""Backbones, heads, the training loop and its CPU kernels. This layer operates on tensors and has no price types."""
