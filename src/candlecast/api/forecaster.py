"""A fitted model kept in memory, with the bars that it has seen."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import Any, Self

lazy from torch import Tensor, nn

from candlecast.api.every_bar import predict_every_bar
from candlecast.api.resolution import Resolver
from candlecast.api.result import Result
from candlecast.data import Source
from candlecast.data.feed import convert_feed_message
from candlecast.data.history import assign_single_symbol, find_first_row, prepend_history, update_history
from candlecast.data.prices import Bars, Finding, Prices
from candlecast.data.quotes import Quotes
from candlecast.data.reading import Cleaner, list_source_files, read_prices
from candlecast.errors import DataError, ModelError, SettingsError
from candlecast.evaluation.walkforward.loading import plan_saved_model
from candlecast.evaluation.walkforward.run import Run
from candlecast.messages import Option
from candlecast.models.storage.store import SavedModel, load_model, save_model
from candlecast.specs.base import copy_method_signature, copy_signature
from candlecast.specs.live import (
    LoadOptions,
    PredictOptions,
    UpdateOptions,
)
from candlecast.specs.source import SourceSpec
from candlecast.text import format_count

MAX_HISTORY_BARS = 250_000
"""Per symbol. `auto` is fitted on no more."""


class Forecaster:
    """Created by `fit` or `load`. It never retrains, and a call that raises leaves it unchanged."""

    def __init__(self, saved: SavedModel, options: Mapping[str, Any] | None = None) -> None:
        """`options` apply to every call that does not give its own."""
        self._saved, self._options, self._lock = saved, dict(options or {}), Lock()

    @classmethod
    def from_result(cls, result: Result, **options: Any) -> Self:
        """Wrap the fitted models of `result`."""
        return cls(result.saved, options)

    @property
    def history(self) -> Prices:
        """The bars seen so far."""
        return self._saved.history or Prices([])

    @property
    def verdict(self) -> Mapping[str, Any]:
        """The verdict of the backtest at the time of the fit."""
        return self._saved.verdict

    @copy_method_signature(PredictOptions)
    def predict(self, source: Source | None = None, **keywords: Any) -> Result:
        """Forecast from the last bar of `source`. The history supplies earlier bars, and is not modified.

        Args:
            source: Prices in any form that `read` takes, or bars as rows, dicts or OHLCV lists; by default the
                history.
            **keywords: Levels and reading options. With `backtest=True`, the bars since the fit are scored too.
                With `every_bar=True`, the result's `table` has a forecast from each bar of `source` after the fit.

        Raises:
            ModelError: If there is neither a `source` nor a history, or the model cannot forecast these prices.
        """
        if source is None and not self.history:
            raise ModelError("This model was saved without its history. Give it the prices.")
        source = self.history if source is None else convert_feed_message(source)
        options = PredictOptions.from_keywords(self._merge_keywords(keywords))
        resolver = Resolver(source, options)
        if options.every_bar:
            return self._predict_every_bar(source, resolver, backtest=options.backtest)
        return Result(self.run(source, resolver, backtest=options.backtest), inputs=resolver.input_paths)

    @copy_method_signature(UpdateOptions)
    def update(self, new_bars: Source, **keywords: Any) -> Result:
        """Add `new_bars` to the history, and forecast every symbol from its last bar.

        Args:
            new_bars: As `source` in `predict`. A correction replaces a stored bar. A stale or unfinished bar is
                skipped, with a finding.
            **keywords: Levels and reading options.

        Raises:
            DataError: If the bars cannot be read or do not continue the history.
        """
        new_bars = convert_feed_message(new_bars)
        resolver = Resolver(new_bars, UpdateOptions.from_keywords(self._merge_keywords(keywords), new_bars=new_bars))
        with self._lock:
            history = self.history
            merged = self._read_prices(new_bars, resolver.source_spec, partial(update_history, history))
            if failures := [finding for finding in merged.findings if finding.code == "unreadable"]:
                raise DataError(t"{failures[0].cause} No bar was added.")
            truncated = self._truncate_history(Prices({**history, **merged}.values(), merged.findings))
            prices, settings = resolver.resolve(truncated, self._saved.settings, history)
            run = resolver.run(plan_saved_model(self._saved, prices, settings, resolver.custom_models, backtest=False))
            self._saved = replace(
                self._saved,
                settings=self._saved.settings.copy_with(trades=settings.trades),
                history=Prices({**truncated, **prices}.values()),  # A symbol that the run leaves out is retained.
            )
        return Result(run, inputs=resolver.input_paths)

    def save(self, folder: str | PathLike[str]) -> None:
        """Store the model and its history in the directory `folder`, for `load` or `forecast --load`."""
        save_model(self._saved, Path(folder).expanduser())

    def to_torch(self, name: str | None = None, symbol: str | None = None) -> tuple[nn.Module, tuple[Tensor, ...]]:
        """Return a copy of the network `name` in PyTorch's stock layers, and example inputs. See `Result.to_torch`."""
        return self.predict().to_torch(name, symbol)

    def run(self, source: Source, resolver: Resolver, *, backtest: bool) -> Run:
        """Read `source` and forecast it. This is the part of `predict` that `forecast(load=...)` shares."""
        prices = self._read_with_history(source, resolver.source_spec, partial(prepend_history, self.history))
        prices, settings = resolver.resolve(self._truncate_history(prices), self._saved.settings)
        return resolver.run(plan_saved_model(self._saved, prices, settings, resolver.custom_models, backtest=backtest))

    def _predict_every_bar(self, source: Source, resolver: Resolver, *, backtest: bool) -> Result:
        saved, history, first_rows = self._saved, self.history, {}

        def clean_quotes(quotes: Quotes, spec: SourceSpec) -> tuple[Bars, list[Finding]]:
            bars, findings = prepend_history(history, quotes, spec)
            first_rows[bars.symbol] = find_first_row(bars, quotes, spec)
            return bars, findings

        prices = self._read_with_history(source, resolver.source_spec, clean_quotes)
        return predict_every_bar(saved, prices, first_rows, resolver, self._history_limit, backtest=backtest)

    def _read_with_history(self, source: Source, spec: SourceSpec, cleaner: Cleaner) -> Prices:
        """Read `source`, with `cleaner` unless it needs no earlier bars."""
        history = self.history
        is_complete = not history or spec.start or (isinstance(source, Prices) and _covers_history(source, history))
        return read_prices(source, spec) if is_complete else self._read_prices(source, spec, cleaner)

    def _read_prices(self, source: Source, spec: SourceSpec, cleaner: Cleaner) -> Prices:
        is_one_file = not isinstance(source, Mapping) and len(list_source_files(source)) == 1
        if not is_one_file:
            return read_prices(source, spec, cleaner)
        return read_prices(source, spec, lambda quotes, spec: cleaner(assign_single_symbol(self.history, quotes), spec))

    def _merge_keywords(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        if invalid := sorted(keywords.keys() & {"recipe", "out", "save", "load", "ledger"}):
            raise SettingsError(f"A Forecaster takes no {invalid[0]}. Use save(), a result's save(), or forecast().")
        return {"jobs": 1, **self._options, **keywords}

    @property
    def _history_limit(self) -> int:
        return min(self._saved.settings.last_bars or MAX_HISTORY_BARS, MAX_HISTORY_BARS)

    def _truncate_history(self, prices: Prices) -> Prices:
        limit = self._history_limit
        return Prices((bars[-limit:] if len(bars) > limit else bars for bars in prices.values()), prices.findings)

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the lock, which cannot be pickled."""
        return type(self), (self._saved, self._options)

    def __repr__(self) -> str:
        settings, history = self._saved.settings, self.history
        size = f"{format_count(sum(map(len, history.values())), 'bar')} of {format_count(len(history), 'symbol')}"
        return f"Forecaster({settings.models[0]}, {settings.horizon} x {self._saved.interval} ahead, {size})"


@copy_signature(LoadOptions)
def load(folder: str | PathLike[str], **keywords: Any) -> Forecaster:
    """Open a model that `Forecaster.save` or `forecast --save` stored.

    Args:
        folder: The model's directory.
        **keywords: Defaults for every `predict` and `update`.

    Raises:
        ModelError: If the directory holds no model, a damaged one or a ranking model.
    """
    resolver = Resolver([], LoadOptions.from_keywords(keywords, folder=folder))
    saved = load_model(Path(folder).expanduser())
    if "ranking" in saved.verdict:
        raise ModelError(t"{Option('load', folder)} holds a ranking model. Use it with rank.")
    with suppress(DataError, SettingsError):  # Levels for other prices are validated by the call that gives them.
        saved = replace(saved, settings=resolver.resolve_trades(saved.history or Prices([]), saved.settings))
    return Forecaster(saved, keywords)


def _covers_history(source: Prices, history: Prices) -> bool:
    return all(symbol not in history or bars.ends[0] <= history[symbol].ends[0] for symbol, bars in source.items())
