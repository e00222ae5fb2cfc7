"""Tests that the report's sentences are true of the model that they describe."""

import io
import re
from dataclasses import replace

import exchange_calendars
import numpy as np
import pandas as pd
import pytest
from rich.console import Console

import candlecast as cc
from candlecast.data.prices import Finding
from candlecast.report.forecast import explanation, report_data
from candlecast.report.forecast.terminal import format_run
from tests.markets import market


def get_text(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize(("model", "is_modeled"), [("auto", True), ("garch", False), ("naive", False)])
def test_given_date_credited_only_if_modeled(model, is_modeled):
    result = cc.forecast(market(400), models=model, earnings="2024-07-03", backtest=False)
    assert ("earnings" in explanation.explain_range(result.run, "prices")) == is_modeled
    assert "earnings (given)" in get_text(result)
    assert ("not modeled" in get_text(result)) != is_modeled


@pytest.mark.parametrize(("model", "is_modeled"), [("auto", True), ("point", False)])
def test_inferred_date_credited_only_if_modeled(model, is_modeled):
    days = exchange_calendars.get_calendar("XNYS").sessions_in_range("2016-01-04", "2024-04-19")
    is_report = (days.month % 3 == 1) & (days.day_of_week == 3) & (days.day >= 22) & (days.day <= 28)
    rng = np.random.default_rng(0)
    gaps = np.where(is_report, rng.choice([-0.07, 0.07], len(days)), rng.normal(0, 0.003, len(days)))
    moves = rng.normal(0, 0.01, len(days))
    close = 100 * np.exp(np.cumsum(gaps + moves))
    open_ = close / np.exp(moves)
    prices = pd.DataFrame({"Date": days, "Open": open_, "Close": close, "Volume": np.where(is_report, 5e6, 1e6)})
    prices = prices.assign(High=np.maximum(open_, close) * 1.003, Low=np.minimum(open_, close) / 1.003)
    point = {"backbone": {"kind": "mlp"}, "head": {"kind": "point"}, "training": {"epochs": 1}}
    result = cc.forecast(prices, models=model, network={} if is_modeled else {"point": point}, backtest=False)
    assert ("earnings" in get_text(result)) == is_modeled


def test_point_model_range_attributed_to_past_errors():
    spec = {"features": {"kind": "levels"}, "backbone": {"kind": "mlp"}, "head": {"kind": "point"}}
    network = {"point": spec | {"training": {"epochs": 1}}}
    run = cc.forecast(market(400, drift=0.003), models="point", network=network, backtest=False).run
    assert "this model's past errors were large" in explanation.explain_range(run, "prices")


def test_coverage_has_one_figure():
    run = cc.backtest({"A": market(500, 1)}, models="garch").run
    share = run.coverage.share
    assert abs(share - run.scores.query("model == 'garch' and step == 10")["cover90"].item()) > 0.005
    assert report_data.compute_model_scores(run).loc["garch", "cover90"] == share
    assert report_data.compute_symbol_scores(run).loc["A", "cover90"] == share
    chart = report_data.compute_coverage(run.get_tracks("garch"))
    assert chart[np.isclose(chart.index, 0.9)].item() == share


def test_every_unimproved_model_named():
    result = cc.backtest(market(300), models="naive")
    models = ["lstm", "gru", "tcn", "rnn", "transformer"]
    findings = [Finding("prices", code, "A note.") for code in ("split", "level_break", "events_past")]
    findings += [Finding("prices", "learnt_nothing", f"{model} learnt nothing.", model=model) for model in models]
    text = " ".join(format_run(replace(result.run, findings=findings)).split())
    assert "lstm learnt nothing. Similar for gru, tcn, rnn, transformer. 1 more note" in text


@pytest.mark.parametrize(("end", "count"), [(None, 1), ("2024-05-31", 0)])
def test_old_data_stated_once_unless_end_given(end, count):
    result = cc.forecast({"A": market(300, 1), "B": market(300, 2)}, models="naive", end=end, backtest=False)
    assert get_text(result).count("The data ends on") == count
    assert any(finding.code == "old_data" for finding in result.run.findings) == bool(count)


@pytest.mark.parametrize(("encoding", "sign"), [("ascii", "+/-"), ("utf-8", "±")])
def test_plus_minus_matches_console_encoding(encoding, sign):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    cc.forecast(market(500), models="garch").show(Console(file=stream, width=100))
    stream.seek(0)
    table = [line for line in stream.read().splitlines() if line.startswith(("Date", "2024"))]
    assert all(sign in row for row in table[1:])
    assert len(set(map(len, table))) == 1


@pytest.mark.parametrize(("stop", "side"), [("-4%", "long"), ("+4%", "short")])
def test_side_shown_beside_stop_probability(stop, side):
    result = cc.forecast(market(200), models="naive", stop=stop, horizon=2, backtest=False)
    assert len(re.findall(rf"^2024.*% +{side}$", str(result), re.MULTILINE)) == 2
