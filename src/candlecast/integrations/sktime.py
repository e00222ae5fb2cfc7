"""An sktime forecaster. It needs the `sktime` extra."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sktime.forecasting.base import BaseForecaster, ForecastingHorizon

from candlecast.api.forecaster import Forecaster
from candlecast.api.forecasting import fit
from candlecast.errors import DataError, ModelError
from candlecast.models.distribution import interpolate_quantiles
from candlecast.models.protocol import Model

_DEFAULT_HORIZON = 10
_FIRST_DATE = np.datetime64("1970-01-01", "s")  # Before any bar that the pretrained weights saw, so they cannot leak.


class CandlecastForecaster(BaseForecaster):  # type: ignore[misc]
    """Forecasts a series of at least 30 positive closes. The point forecast is the median.

    A step is one bar. If `fh` exceeds the horizon of `fit`, each prediction trains again on the same bars.

    Args:
        model: A model's name, or a model from `candlecast.network`.
        window: Overrides the bars that a network reads.
        epochs: Overrides a network's epochs.
        seed: The same seed gives the same forecasts.
        options: Other keywords of `candlecast.fit`, such as `calendar` or `indicators`.

    Attributes:
        forecaster_: The fitted `candlecast.Forecaster`.

    Examples:
        >>> import candlecast
        >>> from candlecast.integrations.sktime import CandlecastForecaster
        >>> closes = candlecast.read("sample:sp500")["sp500"].close
        >>> CandlecastForecaster("naive").fit(closes).predict_interval(fh=[1, 2, 3]).shape
        (3, 2)
    """

    _tags: ClassVar = {
        "authors": "candlecast",
        "maintainers": "candlecast",
        "requires-fh-in-fit": False,
        "capability:exogenous": False,
        "capability:insample": False,
        "capability:missing_values": True,
        "capability:pred_int": True,
        "capability:pred_int:insample": False,
        "capability:update": True,
    }

    def __init__(
        self,
        model: str | Model = "auto",
        window: int | None = None,
        epochs: int | None = None,
        seed: int = 0,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.model, self.window, self.epochs, self.seed, self.options = model, window, epochs, seed, options
        super().__init__()

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Return the parameters of the instances that sktime's `check_estimator` tests."""
        return [{"model": "naive"}, {"model": "drift", "seed": 1}]

    def _fit(self, y: pd.Series, X: None, fh: ForecastingHorizon | None) -> Self:
        if isinstance(self.cutoff, pd.DatetimeIndex) and self.cutoff.freq is None:
            raise DataError(
                "The index of y has no frequency, so sktime cannot date a forecast. "
                "Use y.asfreq('B'), which leaves holidays missing, or y.reset_index(drop=True)."
            )
        self._closes = self._training_closes = y
        self._horizon = _DEFAULT_HORIZON if fh is None else int(max(fh.to_relative(self.cutoff)))
        self.forecaster_ = self._fit_forecaster(self._horizon)
        return self

    def _update(self, y: pd.Series, X: None = None, update_params: bool = True) -> Self:
        self._closes = y.combine_first(self._closes).loc[: y.index[-1]]
        if update_params:
            self._training_closes = self._closes
            self.forecaster_ = self._fit_forecaster(self._horizon)
        return self

    def _predict(self, fh: ForecastingHorizon, X: None) -> pd.Series:
        medians = self._predict_quantiles(fh, X, [0.5]).iloc[:, 0]
        medians.name = self._closes.name
        return medians

    def _predict_quantiles(self, fh: ForecastingHorizon, X: None, alpha: Sequence[float]) -> pd.DataFrame:
        steps = fh.to_relative(self.cutoff).to_numpy()
        forecaster = self.forecaster_ if steps.max() <= self._horizon else self._fit_forecaster(int(steps.max()))
        (track,) = forecaster.predict(_build_source(self._closes)).run.primary_forecasts.values()
        if track.quantiles is None:
            raise ModelError(f"The model {track.model!r} has a direction head, so it forecasts no prices.")
        return pd.DataFrame(
            track.last * np.exp(interpolate_quantiles(track.quantiles[0, steps - 1], alpha)),
            fh.to_absolute_index(self.cutoff),
            self._get_columns("predict_quantiles", alpha=alpha),
        )

    def _fit_forecaster(self, horizon: int) -> Forecaster:
        options: dict[str, Any] = {"backtest": False, "progress": False, "jobs": 1, **(self.options or {})}
        options |= {name: value for name in ("window", "epochs", "seed") if (value := getattr(self, name)) is not None}
        options |= {"models": [self.model], "horizon": horizon}
        return fit(_build_source(self._training_closes), **options)


def _build_source(closes: pd.Series) -> dict[str, pd.DataFrame]:
    """Return `closes` as a table of prices. An integer index becomes consecutive days."""
    index = closes.index
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    elif not isinstance(index, pd.DatetimeIndex):
        index = pd.DatetimeIndex(_FIRST_DATE + np.arange(len(index)).astype("m8[D]"))
    return {"y": pd.DataFrame({"close": closes.to_numpy()}, index).dropna()}
