"""Context managers that change PyTorch's process-wide settings for a fit and then restore them."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

import torch

CPU = torch.device("cpu")


class RandomStream:
    """A context in which PyTorch's default generator continues a private stream. The caller's state is restored.

    Layers draw from the default generator, which all threads share, so a lock admits one thread at a time.
    """

    _lock = threading.RLock()

    def __init__(self, seed: int, device: torch.device = CPU) -> None:
        self._device = device
        self._state = torch.Generator(device).manual_seed(seed % 2**64).get_state()

    def __enter__(self) -> None:
        self._lock.acquire()
        self._swap()

    def __exit__(self, *error: object) -> None:
        self._swap()
        self._lock.release()

    def _swap(self) -> None:
        module, device_arguments = (
            (torch, ()) if self._device == CPU else (getattr(torch, self._device.type), (self._device,))
        )
        state, self._state = self._state, module.get_rng_state(*device_arguments)
        module.set_rng_state(state, *device_arguments)


class _ThreadCountState:
    """A thread started during a fit inherits that fit's thread count, so all contexts restore the first one's value."""

    lock = threading.Lock()
    active_count: ClassVar[int] = 0
    original_count: ClassVar[int] = 1


@contextmanager
def limit_torch_threads(count: int) -> Iterator[None]:
    """Set PyTorch's thread count to `count` within the context."""
    with _ThreadCountState.lock:
        # Also runs PyTorch's lazy per-thread setup, which would otherwise override `count`.
        current_count = torch.get_num_threads()
        if not _ThreadCountState.active_count:
            _ThreadCountState.original_count = current_count
        _ThreadCountState.active_count += 1
        torch.set_num_threads(count)
    try:
        yield
    finally:
        with _ThreadCountState.lock:
            _ThreadCountState.active_count -= 1
            torch.set_num_threads(_ThreadCountState.original_count)


@contextmanager
def flush_denormals() -> Iterator[None]:
    """Flush denormals to zero. Vanishing gradients produce them, and many processors are 100 times slower on them."""
    was_flushing = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
