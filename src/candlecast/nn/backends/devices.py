"""Resolves the `device` option."""

import logging
import math
import re
from functools import cache

import torch
from torch import nn

from candlecast import threads
from candlecast.errors import SettingsError
from candlecast.messages import Option
from candlecast.nn.layers import DenseLayers, count_parameters
from candlecast.nn.recurrent import RecurrentLayers
from candlecast.nn.runtime import CPU

_log = logging.getLogger("candlecast")

_CORE_FLOPS = 60e9  # The recurrent kernels' rate with AVX2.
_WINDOWS_PER_CORE = 16
# Typical launch overheads, as estimates: of an update, and of one recurrent layer at one bar.
_GPU_UPDATE_SECONDS, _GPU_STEP_SECONDS = 1e-3, 20e-6
_MIN_GPU_SPEEDUP = 2  # A margin for the error of these estimates.


def choose_training_device(network: nn.Module, window: int, batch_size: int) -> str:
    """Return a GPU's name if an update's arithmetic on the CPU takes far longer than launching it there, else `cpu`."""
    layers = dict(network.named_modules()).get("backbone.layers")
    flop_count = 6 * count_parameters(network) * batch_size * (1 if isinstance(layers, DenseLayers) else window)
    cpu_seconds = flop_count / _CORE_FLOPS / min(threads.get_core_limit(), math.ceil(batch_size / _WINDOWS_PER_CORE))
    step_count = window * (len(layers.sizes) - 1) if isinstance(layers, RecurrentLayers) else 0
    if cpu_seconds < _MIN_GPU_SPEEDUP * (_GPU_UPDATE_SECONDS + _GPU_STEP_SECONDS * step_count):
        return "cpu"
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def resolve_device(name: str) -> torch.device:
    """Return the device named `cpu`, `cuda`, `cuda:N` or `mps`. Raise `SettingsError` if it is not available."""
    if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9]\d?))?", name):
        raise SettingsError(t"{Option('device', name)} is not a device. Choose cpu, cuda, cuda:N, mps or auto.")
    device = torch.device(name)
    if device.type == "cuda" and not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        raise SettingsError(
            t"{Option('device', name)} is not available: PyTorch {torch.__version__} was built without CUDA. "
            t"Install a CUDA build from pytorch.org, or use {Option('device', 'cpu')}."
        )
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise SettingsError(
            t"{Option('device', name)} is not available: PyTorch detects {torch.cuda.device_count()} CUDA GPUs. "
            t"Use {Option('device', 'cpu')}."
        )
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise SettingsError(
            t"{Option('device', name)} is not available: it requires a Mac with Apple silicon. "
            t"Use {Option('device', 'cpu')}."
        )
    return device


def select_device(network: nn.Module, name: str) -> torch.device:
    """Return the device `name`, or the CPU with a warning if PyTorch has no GPU layer for `network`."""
    device = resolve_device(name)
    if device != CPU:
        for layer in network.modules():
            if isinstance(layer, RecurrentLayers) and not layer.has_pytorch_equivalent:
                _warn_cpu_fallback(layer.kind, layer.activation)
                return CPU
    return device


@cache
def _warn_cpu_fallback(kind: str, activation: str) -> None:
    _log.warning("PyTorch has no GPU layer for %s with %s, so this network runs on the CPU.", kind.upper(), activation)
