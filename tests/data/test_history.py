"""Messages of a live feed never lose or overwrite a good bar."""

import copy

import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.errors import DataError
from tests.markets import market

PRICE_COLUMNS = ["Open", "High", "Low", "Close"]
PRICES = market(304, freq="h").assign(Date=lambda frame: frame["Date"].dt.tz_localize("UTC"))
NAIVE = PRICES.assign(Date=PRICES["Date"].dt.tz_localize(None))


def fit_model(prices):
    return cc.fit({"X": prices[:300]}, models="naive", horizon=2, backtest=False, jobs=1)


@pytest.fixture(scope="module")
def fitted():
    return fit_model(PRICES)


@pytest.fixture
def model(fitted):
    return copy.deepcopy(fitted)


def list_codes(result):
    return [finding.code for finding in result.findings]


def assert_history(model, expected):
    actual = model.history.to_frame()
    assert actual["time"].tolist() == expected["Date"].tolist()
    np.testing.assert_allclose(actual.iloc[:, 2:7], expected[[*PRICE_COLUMNS, "Volume"]], rtol=1e-12)
    assert (model.history["X"].factor == 1).all()


def scale_prices(frame, factor):
    return frame.assign(**{name: frame[name] * factor for name in PRICE_COLUMNS})


@pytest.mark.parametrize(
    ("factor", "bad_count", "new_count"),
    [(0.9, 2, 0), (0.9, 2, 1), (1.1, 3, 1), (0.995, 2, 1), (1.005, 2, 0), (0.5, 2, 0), (10, 1, 0)],
)
def test_correction_changes_only_its_bars(model, factor, bad_count, new_count):
    model.update(scale_prices(PRICES[300 : 300 + bad_count], factor))
    end = 300 + bad_count + new_count
    assert "revised" in list_codes(model.update(PRICES[300:end]))
    assert_history(model, PRICES[:end])


@pytest.mark.parametrize("factor", [0.99, 0.9])
def test_adjusted_past_rebases_history(model, factor):
    adjusted = scale_prices(PRICES[:301], factor)
    model.update(adjusted[298:])
    assert_history(model, adjusted)


@pytest.mark.parametrize("columns", [["Date", "Close"], PRICES.columns])
@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Tokyo"])
def test_bar_in_local_time_overwrites_nothing(model, columns, zone):
    local = PRICES[300:301].assign(Date=PRICES["Date"].dt.tz_convert(zone).dt.tz_localize(None))[columns]
    with pytest.raises(DataError, match="`timezone`"):
        model.update(local)
    assert_history(model, PRICES[:300])
    model.update(local, timezone=zone)
    assert model.history["X"].times[-1] == PRICES["Date"][300]


def test_mislabeled_zone_overwrites_nothing(model):
    with pytest.raises(DataError, match="Check the time"):
        model.update(PRICES[300:301].assign(Date=PRICES["Date"] - pd.Timedelta(hours=1)))


@pytest.mark.parametrize("has_volume", [True, False])
@pytest.mark.parametrize("stored_count", [301, 302])
def test_stale_message_keeps_final_bar(model, has_volume, stored_count):
    model.update(PRICES[300:stored_count])
    bar = PRICES.iloc[300].to_dict()
    snapshot = bar | {"High": bar["Open"] * 1.0001, "Low": bar["Open"], "Close": bar["Open"] * 1.0001}
    assert "stale_bar" in list_codes(model.update(snapshot | {"Volume": 10.0 if has_volume else np.nan}))
    assert_history(model, PRICES[:stored_count])


def test_final_bar_replaces_snapshot(model):
    bar = PRICES.iloc[300].to_dict()
    model.update(bar | dict.fromkeys(PRICE_COLUMNS, bar["Open"]) | {"Volume": 10.0})
    model.update(bar)
    model.update({"Date": bar["Date"], "Close": bar["Close"]})
    assert_history(model, PRICES[:301])


@pytest.mark.parametrize(("name", "values"), [("complete", (True, False)), ("confirm", "10"), ("x", ("true", "false"))])
def test_unfinished_bar_is_not_stored(model, name, values):
    finished, unfinished = (PRICES.iloc[300 + index].to_dict() | {name: value} for index, value in enumerate(values))
    for message in ([finished, unfinished], unfinished, {"X": unfinished}):
        assert "unfinished_bar" in list_codes(model.update(message))
        assert_history(model, PRICES[:301])
    assert not model.history["X"].extras


@pytest.mark.parametrize("seconds", [8, -2])
def test_delayed_timestamp_snaps_to_grid(model, seconds):
    model.update(PRICES[300:301].assign(Date=PRICES["Date"] + pd.Timedelta(seconds=seconds)))
    model.update(PRICES[300:302])
    assert_history(model, PRICES[:302])


def test_off_grid_timestamp_does_not_block_next_bar(model):
    with pytest.raises(DataError, match="between the bars"):
        model.update(PRICES[300:301].assign(Date=PRICES["Date"] + pd.Timedelta(minutes=10)))


@pytest.mark.parametrize("prices", [PRICES, NAIVE], ids=["utc", "naive"])
def test_ccxt_lists_are_read(prices):
    model = fit_model(prices)
    rows = [[time.value // 10**6, *values] for time, *values in prices[300:].itertuples(index=False)]
    model.update(rows[0])
    model.update({"X": rows[:2]})
    model.update(np.array(rows[2:]))
    assert_history(model, prices)


def test_bars_as_text_are_read(model):
    first, second = ({name: str(value) for name, value in PRICES.iloc[row].items()} for row in (300, 301))
    model.update(first)
    prices = {name[0].lower(): second[name] for name in PRICE_COLUMNS}
    model.update({"complete": True, "volume": float(second["Volume"]), "time": second["Date"], "mid": prices})
    assert_history(model, PRICES[:302])


def test_short_file_belongs_to_single_symbol(model, tmp_path):
    model.save(tmp_path / "model")
    PRICES[300:301].to_csv(path := tmp_path / "latest.csv", index=False)
    loaded = cc.forecast(path, load=tmp_path / "model", backtest=False, jobs=1).table
    pd.testing.assert_frame_equal(loaded, model.update(path).table)
    assert_history(model, PRICES[:301])
    PRICES[301:302].assign(Symbol="Y").to_csv(path, index=False)
    with pytest.raises(DataError, match="Y, which is not in the history"):
        model.update(path)
