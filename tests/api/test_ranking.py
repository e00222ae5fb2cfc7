import json

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from typer.testing import CliRunner

import candlecast as cc
from candlecast.cli.application import app
from candlecast.errors import DataError, ModelError, SettingsError
from candlecast.ranking import network
from tests.panels import simulate_panel

KEYS = ["model", "symbol", "cutoff"]
OPTIONS = {"test_start": "2020-10-01", "refit_every": 0, "jobs": 1}


@pytest.fixture(scope="module", autouse=True)
def _shrink_ensemble():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(network, "_SEED_COUNT", 1)
        yield


@pytest.fixture(scope="module")
def prices():
    """A late listing, a delisting and a suspension."""
    table = simulate_panel(14)
    is_absent = (table.symbol == "S003") & (table.date < "2020-11-10")
    is_absent |= (table.symbol == "S004") & (table.date > "2021-01-05")
    is_absent |= (table.symbol == "S005") & table.date.between("2020-10-12", "2020-10-16")
    return table[~is_absent]


@pytest.fixture(scope="module")
def result(prices):
    return cc.rank(prices, **OPTIONS)


def test_table_lists_last_bar(prices, result):
    assert list(result.table.columns[:5]) == [*KEYS, "score", "rank"]
    assert list(result.table.model.unique()) == ["gru", "ridge", "momentum", "reversal"]
    table = result.table.query("model == 'gru'")
    assert set(table.cutoff) == {prices.date.max()}
    assert "S004" not in set(table.symbol)
    assert list(table["rank"]) == list(range(1, 14))
    assert table.score.is_monotonic_decreasing
    assert ((table["q0.05"] < table["last"]) & (table["last"] < table["q0.95"])).all()
    previous = result.predictions.query("model == 'gru' and cutoff == cutoff.max()").set_index("symbol")["rank"]
    assert list(table.change) == list(previous[table.symbol].to_numpy() - table["rank"])


def test_outcomes_and_metrics_match_pandas(prices, result):
    close = prices.pivot(index="date", columns="symbol", values="close")
    rows = result.predictions.query("model == 'gru'")
    scores, actual = (rows.pivot(index="cutoff", columns="symbol", values=name) for name in ("score", "actual"))
    expected = (close.shift(-6) / close.shift(-1) - 1).reindex_like(actual).where(scores.notna())
    np.testing.assert_allclose(actual, expected, atol=1e-12)
    scores, actual = scores.where(actual.notna()).dropna(how="all"), actual.dropna(how="all")
    ics, metrics = scores.corrwith(actual, axis=1), result.scores.iloc[0]
    assert metrics.ic == pytest.approx(ics.mean())
    assert metrics.icir == pytest.approx(ics.mean() / ics.std())
    assert metrics.rank_ic == pytest.approx(scores.corrwith(actual, axis=1, method="spearman").mean())


def test_scores_ignore_future(prices, result):
    earlier = cc.rank(prices[prices.date <= "2020-11-20"], **OPTIONS).predictions
    merged = earlier.merge(result.predictions, on=KEYS, how="left")
    assert len(merged) > 1000
    np.testing.assert_allclose(merged.score_x, merged.score_y, atol=1e-5)


def test_later_gap_removes_no_earlier_score():
    prices = simulate_panel(12, 600)
    prices = prices[(prices.symbol != "S000") | ~prices.date.between("2020-12-01", "2022-01-31")]
    prices.loc[(prices.symbol == "S000") & (prices.date > "2022"), ["open", "high", "low", "close"]] *= 1.2
    full, earlier = (cc.rank(part, models="ridge", **OPTIONS) for part in (prices, prices[prices.date < "2021"]))
    merged = earlier.predictions.merge(full.predictions, on=KEYS, how="left")
    assert "S000" in set(merged.symbol)
    np.testing.assert_allclose(merged.score_x, merged.score_y, atol=1e-5)
    assert list(full.history["S000"].times[full.history["S000"].breaks]) == [pd.Timestamp("2022-02-01")]


def test_planted_interaction_is_found():
    prices = simulate_panel(60, 500, signal=1.0)
    result = cc.rank(prices, horizon=1, test_size=100, refit_every=0, window=2, batch_size=128, jobs=1)
    assert result.verdict["ranking"]["result"] == "better"
    assert result.summary["trading"]["excess_return"] > 0


def test_noise_is_not_better(result):
    assert result.verdict["ranking"]["result"] != "better"
    assert [finding.code for finding in result.findings].count("survivors") == 1


def test_universe_excludes_non_members(prices):
    rows = [(symbol, "2020-01-01", "2021-12-31") for symbol in prices.symbol.unique() if symbol > "S001"]
    rows += [("S001", "2020-01-01", "2020-10-20"), ("S001", "2020-12-01", "2020-12-03"), ("GONE", *rows[0][1:])]
    options = OPTIONS | {"universe": pd.DataFrame(rows, columns=["symbol", "start", "end"]), "models": "ridge"}
    result = cc.rank(prices, **options)
    cutoffs = result.predictions.query("model == 'ridge' and symbol == 'S001'").cutoff
    assert list(cutoffs) == [*pd.bdate_range("2020-09-30", "2020-10-20"), *pd.bdate_range("2020-12-01", "2020-12-03")]
    assert {finding.code for finding in result.findings} & {"survivors", "members_missing"} == {"members_missing"}
    without_non_member = cc.rank(prices[prices.symbol != "S000"], **options)
    pd.testing.assert_frame_equal(result.predictions, without_non_member.predictions)


def test_load_ranks_new_bar_without_training(prices, result, tmp_path, monkeypatch):
    is_new = prices.date == prices.date.max()
    cc.rank(prices[~is_new], save=tmp_path, **OPTIONS)
    monkeypatch.setattr(network, "train", None)
    loaded = cc.rank(prices[is_new], load=tmp_path, jobs=1)
    pd.testing.assert_frame_equal(loaded.table.loc[:, :"last"], result.table.loc[:, :"last"], atol=1e-5)
    assert loaded.predictions.empty
    assert "When it was trained" in repr(loaded)
    with pytest.raises(SettingsError, match="horizon` cannot change"):
        cc.rank(prices, load=tmp_path, horizon=2)


def test_load_rejects_forecast_model(prices, tmp_path):
    cc.fit(prices[prices.symbol == "S000"], models="naive", backtest=False, save=tmp_path)
    with pytest.raises(ModelError, match="forecast model"):
        cc.rank(prices, load=tmp_path)


def test_closes_with_input_column_and_custom_network():
    prices = simulate_panel(12)[["date", "symbol", "close"]]
    close = prices.groupby("symbol").close
    prices["hint"] = close.shift(-6) / close.shift(-1) - 1
    model = cc.network("dense", backbone={"kind": "mlp"}, features={"window": 2}, training={"epochs": 5})
    scores = cc.rank(prices, models=[model], inputs="hint", **OPTIONS).scores.set_index("model").ic
    assert min(scores["dense"], scores["ridge"]) > 0.7


def test_weekend_bars_of_minority_are_skipped():
    coin = pd.DataFrame({"date": pd.date_range("2020-01-01", "2021-02-23"), "symbol": "COIN"})
    coin["close"] = 100 * np.exp(np.random.default_rng(0).normal(0, 0.02, len(coin)).cumsum())
    prices = pd.concat([simulate_panel(12)[["date", "symbol", "close"]], coin])
    rows = cc.rank(prices, models="reversal", horizon=1, **OPTIONS).predictions.set_index(KEYS)
    close = coin.set_index("date").close
    assert rows.actual["reversal", "COIN", "2020-10-01"] == pytest.approx(close["2020-10-05"] / close["2020-10-02"] - 1)


@pytest.mark.parametrize(
    ("shape", "options", "error", "text"),
    [
        ((9, 200), {}, DataError, "at least 10 symbols"),
        ((10, 100), {}, DataError, "at least 135 bars"),
        ((10, 200), {"test_start": "2020-03-01"}, SettingsError, "test_start` must leave at least 135 bars"),
        ((10, 200), {"models": "garch"}, SettingsError, "Unknown ranking model"),
    ],
)
def test_invalid_run_names_remedy(shape, options, error, text):
    with pytest.raises(error, match=text):
        cc.rank(simulate_panel(*shape), **options)


def test_command_writes_and_replaces_outputs(prices, tmp_path):
    prices.replace({"S000": "=A<b>"}).to_csv(source := tmp_path / "prices.csv", index=False)
    arguments = ["rank", str(source), "--models", "ridge", "--top", "3", "--jobs", "1", "--out", str(tmp_path / "out")]
    assert "Would it have paid?" in CliRunner().invoke(app, [*arguments, "--predictions"]).output
    assert list(pd.read_csv(tmp_path / "out/predictions.csv")) == [*KEYS, "score", "rank", "actual"]
    assert json.loads((tmp_path / "out/summary.json").read_text())["trading"]["top"] == 3
    assert "=A<b>" not in (tmp_path / "out/report.html").read_text()
    assert "'=A<b>" in (tmp_path / "out/ranking.csv").read_text()
    assert "not backtested" in CliRunner().invoke(app, [*arguments, "--no-backtest"]).output
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"ranking.csv", "summary.json", "report.html"}


def test_recipe_supplies_network_and_horizon(prices):
    result = cc.rank(prices, recipe="btc-dense", epochs=1, jobs=1)
    assert list(result.scores.model) == ["btc-dense", "ridge", "momentum", "reversal"]
    assert result.summary["horizon"] == 1
    assert any("ignores auto" in finding.message for finding in result.findings)


def test_workers_change_no_score(prices):
    options = {"models": "mlp", "window": 2, "epochs": 1, "test_size": 60, "refit_every": 30}
    with Client(processes=False, dashboard_address=None, n_workers=1, threads_per_worker=2) as client:
        remote = cc.rank(prices, cluster=client, **options)
    pd.testing.assert_frame_equal(remote.predictions, cc.rank(prices, jobs=1, **options).predictions)
