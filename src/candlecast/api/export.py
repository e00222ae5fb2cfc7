"""A run's networks as PyTorch modules, with the tensors to call and train them with."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from candlecast.arrays import Ints
from candlecast.data.prices import Bars
from candlecast.errors import SettingsError
from candlecast.evaluation.forecast_table import build_forecast_table
from candlecast.evaluation.walkforward.run import Run
from candlecast.messages import Option
from candlecast.models.capabilities import Examples, SupportsExport
from candlecast.models.distribution import LEVELS
from candlecast.models.protocol import MIN_BAR_COUNT
from candlecast.models.tracks import Track
from candlecast.nn.export import convert_to_torch, export_networks
from candlecast.nn.network import Network
from candlecast.specs.network import NetworkSpec
from candlecast.specs.run import RunSpec

_EXAMPLE_CUTOFF_COUNT = 8  # Above 1, because batch norm rejects one row and `torch.export` fixes a size of 1.
_MAX_CUTOFF_COUNT = 200_000  # `auto` drops bars that precede its last 250,000.


@dataclass(frozen=True, eq=False)
class _Source:
    """One fit's networks, and the bars of one symbol that have trades."""

    name: str
    spec: NetworkSpec
    networks: list[Network]
    bars: Bars
    column: str
    build_examples: Callable[[Ints], Examples]

    def select_last_rows(self, count: int) -> Ints:
        """Return at most `count` cutoffs, each with a full window."""
        first_row = min(max(self.spec.features.window, MIN_BAR_COUNT), len(self.bars)) - 1
        return np.arange(first_row, len(self.bars))[-count:]


class Tensors:
    """The float32 inputs and targets of an exported module, with one row per cutoff. Bars without trades are omitted.

    Attributes:
        cutoffs: The time of each row's last bar.
        inputs: The module's arguments: the windows, (cutoff, bar, input), and for a quantile head the covariates,
            (cutoff, step, covariate). The windows overlap in memory, so clone them before writing to them.
        targets: (cutoff, step), on the scale of the module's outputs; NaN where not yet observed.
        compute_loss: The head's training loss, as a function of outputs and targets.
    """

    def __init__(self, source: _Source, max_count: int) -> None:
        self._source, self._rows = source, source.select_last_rows(max_count)
        windows = source.build_examples(self._rows).windows
        inputs = torch.tensor(windows.values).unfold(0, windows.length, 1).mT
        covariates = () if windows.covariates is None else (torch.tensor(windows.covariates, dtype=torch.float32),)
        self.cutoffs, self.inputs = source.bars.times[self._rows], (inputs, *covariates)
        self.targets = torch.tensor(windows.targets, dtype=torch.float32)
        self.compute_loss = source.networks[0].head.compute_loss

    def to_table(self, outputs: Tensor | np.ndarray) -> pd.DataFrame:
        """Convert the module's `outputs` for the last `len(outputs)` cutoffs to prices, as rows of forecast.csv.

        Raises:
            SettingsError: If `outputs` does not have the shape of the module's outputs.
        """
        source, values = self._source, torch.as_tensor(outputs).float().numpy(force=True)
        shape = (self.targets.shape[1], *([len(LEVELS)] if len(self.inputs) > 1 else []))
        if values.shape[1:] != shape or not 1 <= len(values) <= len(self._rows):
            raise SettingsError(
                f"The outputs must have 1 to {len(self._rows)} rows of shape {shape}; their shape is {values.shape}."
            )
        rows = self._rows[-len(values) :]
        prediction = source.build_examples(rows).decode_outputs(values)
        track = Track(source.name, source.bars, source.column, rows, prediction.quantiles, prediction.p_up)
        return build_forecast_table([track], RunSpec(), tested=False)


def export_module(run: Run, name: str | None, symbol: str | None) -> tuple[nn.Module, tuple[Tensor, ...]]:
    """See `Result.to_torch`."""
    source = _find_source(run, name, symbol)
    inputs = tuple(tensor.contiguous() for tensor in Tensors(source, _EXAMPLE_CUTOFF_COUNT).inputs)
    return export_networks(source.networks, source.spec), inputs


def export_tensors(run: Run, name: str | None, symbol: str | None) -> Tensors:
    """See `Result.to_tensors`."""
    return Tensors(_find_source(run, name, symbol), _MAX_CUTOFF_COUNT)


def _find_source(run: Run, name: str | None, symbol: str | None) -> _Source:
    live_jobs = {
        (job.model.name, job_symbol): job
        for job in run.jobs
        for job_symbol in job.cutoffs
        if isinstance(job.model, SupportsExport) and job.is_live(run.prices[job_symbol])
    }
    if not live_jobs:
        raise SettingsError(
            t"No network forecast from the last bar. Run forecast or fit, with a network such as "
            t"{Option('models', 'lstm')}."
        )
    name = _select_name("name", name, [model for model in run.settings.models if model in dict(live_jobs.keys())])
    symbol = _select_name("symbol", symbol, [other for other in run.symbols if (name, other) in live_jobs])
    job = live_jobs[name, symbol]
    model, fit, prices = job.model, job.fit, job.select_visible_prices(run.prices)
    assert isinstance(model, SupportsExport)
    assert fit is not None
    networks = [convert_to_torch(network) for network in model.restore_networks(fit)]
    build_examples = partial(model.build_examples, fit, prices, symbol)
    return _Source(name, model.spec, networks, prices[symbol], fit.task.column, build_examples)


def _select_name(parameter: str, value: str | None, choices: list[str]) -> str:
    if value is not None and value not in choices:
        raise SettingsError(f"There is no network for {parameter}={value!r}. Choose from {', '.join(choices[:10])}.")
    return value or choices[0]
