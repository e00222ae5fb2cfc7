import numpy as np
import pandas as pd
import pytest

from candlecast import read

DAYS = pd.bdate_range("2020-01-06", periods=400)


def make_stock_frame(has_split_column: bool = True) -> pd.DataFrame:
    """Generate a 1% dividend every 63 bars, a 2-for-1 split at bar 100 and a 5% stock dividend at bar 300."""
    level = 40 * np.exp(np.random.default_rng(0).normal(0, 0.01, 400).cumsum())
    dividend_factor = np.cumprod(np.where(np.arange(1, 401) % 63 == 0, 1.01, 1))
    splits = np.ones(400)
    splits[[100, 300]] = 2, 1.05 if has_split_column else 1
    factor = dividend_factor * np.cumprod(splits)
    columns = {"close": (level / factor).round(2), "adj_close": (level / factor[-1]).round(2)}
    return pd.DataFrame(columns | ({"split": splits} if has_split_column else {}), DAYS)


@pytest.mark.parametrize("has_split_column", [True, False])
def test_dividend_factor_excludes_splits(has_split_column):
    bars = read(make_stock_frame(has_split_column))["prices"]
    assert bars.dividends[-1] == pytest.approx(1.01**6, rel=0.002)
    split_factor = bars.factor / bars.dividends
    assert np.flatnonzero(np.abs(np.diff(np.log(split_factor))) > 1e-12).tolist() == [99, 299][: 1 + has_split_column]
    np.testing.assert_array_equal(
        read(make_stock_frame(has_split_column)[:200])["prices"].dividends, bars.dividends[:200]
    )


def test_resampling_preserves_dividends():
    daily, weekly = (read(make_stock_frame(), interval=size)["prices"] for size in ("1d", "1w"))
    np.testing.assert_allclose(weekly.dividends, daily.dividends[4::5] / daily.dividends[4])
    assert list(weekly.extras) == ["split"]


def test_no_dividends_without_adjusted_close():
    assert read(make_stock_frame()["close"])["prices"].dividends is None
