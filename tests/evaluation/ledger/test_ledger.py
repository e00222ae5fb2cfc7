import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import candlecast as cc
from candlecast.cli.application import app
from candlecast.evaluation.ledger import database
from candlecast.evaluation.ledger.forward_test import build_entries, is_late
from tests.markets import market

FIXTURES = Path(__file__).parents[2] / "fixtures"
PRICES = market(260, seed=4).assign(Symbol="X")
QUOTES = ["Open", "High", "Low", "Close"]
TRAINING_BARS = 200
FAST_OPTIONS = {"models": "drift", "horizon": 2, "backtest": False}


def create_entries(frame, hours=1, **options):
    """Return the entries of a forecast recorded `hours` after the end of the last bar's day."""
    now = pd.Timestamp(frame["Date"].iloc[-1], tz="UTC") + pd.Timedelta(hours=24 + hours)
    return build_entries(cc.forecast(frame, **options or FAST_OPTIONS).run, now)


@pytest.fixture(scope="module")
def daily(tmp_path_factory):
    """A directory with a saved model and a ledger that has one forecast from that model per day."""
    directory = tmp_path_factory.mktemp("daily")
    cc.forecast(PRICES[:TRAINING_BARS], save=directory / "model", **FAST_OPTIONS)
    for bars in range(TRAINING_BARS, len(PRICES) + 1):
        database.append_entries(
            directory / "ledger.db", create_entries(PRICES[:bars], load=directory / "model", backtest=False)
        )
    return directory


def test_scores_and_verdict_match_backtest(daily):
    scored, tested = cc.ledger(daily / "ledger.db", PRICES), cc.forecast(PRICES, load=daily / "model")
    pd.testing.assert_frame_equal(scored.scores[tested.scores.columns], tested.scores, rtol=1e-4)
    pd.testing.assert_frame_equal(scored.predictions[tested.predictions.columns], tested.predictions)
    assert scored.verdict["range"]["low"] is not None
    pd.testing.assert_frame_equal(*(pd.json_normalize(dict(result.verdict)) for result in (scored, tested)), atol=1e-6)
    assert scored.trials[0].counts == {"matured": 59, "waiting": 2, "no_prices": 0, "other_prices": 0}


def rescale_history(frame):
    frame[QUOTES] = (frame[QUOTES] / 4).round(4)


def split_in_raw_prices(frame):
    frame.loc[230:, QUOTES] /= 4
    frame.loc[230:, "Volume"] *= 4
    frame["Splits"] = 4.0 * (frame.index == 230)


def split_beside_adjusted_prices(frame):
    frame["Adj Close"] = frame["Close"] / 4
    frame.loc[230:, QUOTES] /= 4


@pytest.mark.parametrize("adjust", [rescale_history, split_in_raw_prices, split_beside_adjusted_prices])
def test_scores_are_split_invariant(daily, adjust):
    adjust(later := PRICES.copy())
    before, after = (cc.ledger(daily / "ledger.db", frame) for frame in (PRICES, later))
    assert after.trials[0].counts == before.trials[0].counts
    columns = ["mape", "pinball", "cover90", "brier"]
    pd.testing.assert_frame_equal(after.scores[columns], before.scores[columns], rtol=1e-3)


def test_dividend_retains_entries_and_scores_traded_price(daily):
    later = PRICES.assign(**{"Adj Close": PRICES["Close"] * 0.98})
    later.loc[230:, QUOTES] *= 0.98
    before, after = (cc.ledger(daily / "ledger.db", frame) for frame in (PRICES, later))
    assert after.trials[0].counts == before.trials[0].counts
    ex_dividend_row = (
        after.predictions.query("model == 'drift' and step == 1").set_index("time").loc[PRICES["Date"][230]]
    )
    assert ex_dividend_row["actual"] == pytest.approx(later["Close"][230])


def test_different_asset_with_same_symbol_is_excluded(daily):
    scored = cc.ledger(daily / "ledger.db", market(260, seed=5).assign(Symbol="X"))
    assert scored.trials[0].counts["other_prices"] > 50
    assert "began from other prices" in " ".join(repr(scored).split())


def test_partial_prices_score_covered_entries(daily):
    counts = cc.ledger(daily / "ledger.db", PRICES[220:250]).trials[0].counts
    assert counts == {"matured": 28, "waiting": 12, "no_prices": 21, "other_prices": 0}


def test_unmatched_symbols_raise(daily):
    with pytest.raises(cc.CandlecastError, match=r"forecasts of X \(1d\), but these are prices of Y \(1d\)"):
        cc.ledger(daily / "ledger.db", PRICES.assign(Symbol="Y"))


def test_late_entries_are_scored_separately(tmp_path):
    database.append_entries(
        tmp_path / "l.db", create_entries(PRICES[:200], hours=24) + create_entries(PRICES[:210], hours=23.9)
    )
    scored = cc.ledger(tmp_path / "l.db", PRICES)
    cutoffs = scored.predictions.groupby("late")["cutoff"].unique().map(list).to_dict()
    assert cutoffs == {True: [PRICES["Date"][199]], False: [PRICES["Date"][209]]}
    assert [trial.late for trial in scored.trials] == [False, True]


def test_stock_deadline_is_next_exchange_close():
    run = cc.forecast(market(100, freq="B", end="2024-07-03"), calendar="XNYS", **FAST_OPTIONS).run
    early, late = (build_entries(run, pd.Timestamp(f"2024-07-05 {hour}Z"))[0] for hour in ("19:59", "20:00"))
    assert (is_late(early), is_late(late)) == (False, True)


@pytest.mark.parametrize(
    ("freq", "end", "calendar", "in_time", "late"),
    [
        ("W-MON", "2024-06-17", None, "2024-06-26 12:00", "2024-06-28 12:00"),
        ("W-MON", "2024-03-18", "XNYS", "2024-03-28 19:59", "2024-03-28 20:00"),
        ("W-SUN", "2024-06-16", None, "2024-06-17 12:00", "2024-06-22 12:00"),
        ("MS", "2024-05-01", None, "2024-06-25 12:00", "2024-06-29 12:00"),
        ("B", "2024-07-02", "XNYS", "2024-07-03 16:59", "2024-07-03 17:00"),
        ("B", "2024-07-02", "weekdays", "2024-07-03 01:00", "2024-07-03 07:00"),
    ],
)
def test_deadline_is_earliest_outcome_time(freq, end, calendar, in_time, late):
    run = cc.forecast(market(100, freq=freq, end=end), calendar=calendar, **FAST_OPTIONS).run
    assert [is_late(build_entries(run, pd.Timestamp(now, tz="UTC"))[0]) for now in (in_time, late)] == [False, True]


def test_stored_weekly_deadline_is_corrected(tmp_path):
    weeks = market(110, freq="W-MON", end="2024-06-24")
    (entry,) = build_entries(cc.forecast(weeks[:-2], **FAST_OPTIONS).run, pd.Timestamp("2024-06-23 12:00Z"))
    database.append_entries(tmp_path / "l.db", [entry._replace(deadline="2024-06-24T00:00:00.000000Z")])
    (trial,) = cc.ledger(tmp_path / "l.db", weeks).trials
    assert (trial.late, trial.counts["matured"]) == (True, 1)


def test_hourly_entries_require_timezone_and_match_across_zones(tmp_path):
    hours, now = market(120, freq="h", end="2024-06-28 19:00"), pd.Timestamp("2024-06-28 00:05Z")
    assert is_late(build_entries(cc.forecast(hours[:100], **FAST_OPTIONS).run, now)[0])
    database.append_entries(
        tmp_path / "l.db", build_entries(cc.forecast(hours[:100], timezone="UTC", **FAST_OPTIONS).run, now)
    )
    in_tokyo = hours.assign(Date=hours["Date"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
    scored = cc.ledger(tmp_path / "l.db", in_tokyo)
    assert not scored.trials[0].late
    np.testing.assert_allclose(scored.predictions["actual"][:2], hours["Close"][100:102])


def test_entry_from_revised_unfinished_bar_is_excluded(tmp_path):
    early = PRICES[:200].copy()
    early.loc[199, ["High", "Close"]] *= 1.03
    database.append_entries(tmp_path / "l.db", create_entries(early, hours=-6) + create_entries(PRICES[:210], hours=-6))
    counts = cc.ledger(tmp_path / "l.db", PRICES).trials[0].counts
    assert (counts["other_prices"], counts["matured"]) == (1, 1)


def test_commands_deduplicate_entries_and_separate_tasks(tmp_path):
    PRICES[:200].to_csv(tmp_path / "old.csv", index=False)
    PRICES.to_csv(tmp_path / "new.csv", index=False)
    path = tmp_path / "new folder" / "a?b#c.db"

    def run_command(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout

    for horizon in (2, 2, 3):
        run_command(
            "forecast", tmp_path / "old.csv", "--models=drift", "--no-backtest", "--ledger", path, "--horizon", horizon
        )
    assert len(database.read_entries(path)) == 2
    summary = json.loads(run_command("ledger", path, tmp_path / "new.csv", "--json"))
    assert summary["verdict"] is None
    assert [(trial["horizon"], trial["late"], trial["matured"]) for trial in summary["trials"]] == [
        (2, True, 1),
        (3, True, 1),
    ]
    assert "There is no forward test yet" in run_command("ledger", path, tmp_path / "new.csv")


def test_invalid_ledger_raises_before_reading_prices(tmp_path):
    (tmp_path / "prices.csv").write_text("Date,Close\n2024-01-02,5\n")
    with pytest.raises(cc.CandlecastError, match="as a ledger"):
        cc.forecast(tmp_path / "missing.csv", ledger=tmp_path / "prices.csv")


def test_format_1_ledger_is_readable_and_appendable(tmp_path):
    """Never regenerate these two files: every later version must read them."""
    path, prices = shutil.copy(FIXTURES / "ledger-format-1.db", tmp_path), FIXTURES / "ledger-format-1.csv"
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (1,)
    scored = cc.ledger(path, prices)
    assert [(trial.late, trial.counts["matured"]) for trial in scored.trials] == [(False, 45), (True, 2)]
    first = scored.predictions.iloc[0]
    assert first[["last", "q0.05", "q0.5", "q0.95", "p_up", "actual"]].tolist() == pytest.approx(
        [96.54, 94.82341, 96.48191, 98.16942, 0.49153, 96.29], rel=1e-4
    )
    losses = scored.scores.query("not late and step == step.max()").set_index("model")["pinball"]
    assert 1 - losses[scored.verdict["range"]["model"]] / losses["garch"] == pytest.approx(-0.028426, rel=1e-4)
    cc.forecast(prices, ledger=path, **FAST_OPTIONS)
    assert len(database.read_entries(Path(path))) == 48
