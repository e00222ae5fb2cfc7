"""Compiles the kernels with Numba and caches them on disk."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, cast

import numba
from filelock import FileLock
from numba.core import event

# Python owns every buffer, so views need no reference counts (_nrt). fastmath is off, since it may discard NaN.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def compile_internal[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, numba.jit(function, no_cpython_wrapper=True, **_OPTIONS))


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `compile_internal`, but inlined: for a thin wrapper, whose large callee Numba would otherwise recompile."""
    return cast(Function, numba.jit(function, inline="always", **_OPTIONS))


def compile_cached[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, and cache its machine code on disk."""
    kernel = numba.jit(function, **_OPTIONS)
    with suppress(RuntimeError):  # Neither the package directory nor the user's cache directory is writable.
        kernel.enable_caching()
    return cast(Function, kernel)


class _KernelRegistry:
    """The kernels that Python calls, each compiled for one signature."""

    def __init__(self) -> None:
        self._signatures: dict[Any, tuple[Any, ...]] = {}
        sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
        self._version = hashlib.sha256(sources).hexdigest()[:8]

    def add[Function: Callable[..., Any]](self, *signature: Any) -> Callable[[Function], Function]:
        """Return a decorator that registers a kernel with the argument types `signature`."""

        def decorate(function: Function) -> Function:
            # Numba keys its cache by function name and ignores changes to callees in other files.
            function.__qualname__ += f"_{self._version}"
            kernel = compile_cached(function)
            self._signatures[kernel] = signature
            return kernel

        return decorate

    def load(self) -> None:
        """Load the kernels from the cache, or compile them with a warning. A file lock makes other processes wait."""
        if missing := [kernel for kernel in self._signatures if not kernel.overloads]:
            with ExitStack() as locks, event.install_listener("numba:compile", _CompilationListener()):
                if cache := missing[0].stats.cache_path:
                    with suppress(OSError, NotImplementedError):  # Some file systems do not support locks.
                        locks.enter_context(FileLock(Path(cache, "kernels.lock")))
                for kernel in missing:
                    kernel.compile(self._signatures[kernel])


KERNELS = _KernelRegistry()


class _CompilationListener(event.Listener):  # type: ignore[misc]
    has_logged = False

    def on_start(self, _: object) -> None:
        if not self.has_logged:
            self.has_logged = True
            logging.getLogger("candlecast").warning(
                "Compiling the recurrent networks for this processor. This happens once and takes a few seconds."
            )

    def on_end(self, _: object) -> None:
        pass
