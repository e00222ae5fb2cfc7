"""Frozen, validated settings, and the one declaration of every public option. Nothing here imports NumPy."""
