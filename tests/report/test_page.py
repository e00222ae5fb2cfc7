import html
import json
import re
from dataclasses import replace

import pandas as pd
import pytest

import candlecast as cc
from candlecast.report.forecast import explanation
from tests.markets import market

CHARTS = (
    *("forecast", "price", "range", "price_by_step", "range_by_step", "direction_by_step", "direction", "gain"),
    *("coverage", "calibration", "prices", "changes", "trading"),
)


def parse_figures(page):
    return [json.loads(text) for text in re.findall(r'<script type="application/json">(.*?)</script>', page)]


def test_page_charts_match_plot(single_result):
    returned = [json.loads(single_result.plot(chart=name).to_json()) for name in CHARTS]
    on_page = parse_figures(single_result.to_html())
    assert len(on_page) == len(returned)
    for item in returned:
        assert any(
            [trace.get("y") for trace in shown["data"]] == [trace.get("y") for trace in item["data"]]
            and shown["layout"]["xaxis"] == item["layout"]["xaxis"]
            for shown in on_page
        )


def test_section_order(single_result):
    page = html.unescape(single_result.to_html())
    parts = [
        "Can you trust it?",
        "90% range",
        single_result.verdict["range"]["sentence"],
        "Models against the baselines",
        single_result.trading["rule"],
        single_result.summary["data"][0]["sha256"],
        f"numpy {single_result.summary['versions']['numpy']}",
    ]
    offsets = [page.index(part) for part in parts]
    assert offsets == sorted(offsets)


def test_embedded_recipe_reproduces_run(single_result, tmp_path):
    (tmp_path / "again.toml").write_text(
        html.unescape(re.search(r"<pre>(.*?)</pre>", single_result.to_html(), re.S)[1])
    )
    pd.testing.assert_frame_equal(
        cc.forecast(single_result.run.prices, recipe=tmp_path / "again.toml").table, single_result.table
    )


def test_symbols_are_escaped_in_output_files(watchlist_result, markup_symbols, tmp_path):
    watchlist_result.save(tmp_path / "out", predictions=True)
    names = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file()}
    assert names == {f"out/{name}" for name in ("forecast.csv", "predictions.csv", "summary.json", "report.html")}
    for name in ("forecast.csv", "predictions.csv"):
        assert {"'=1+1", "../x", markup_symbols[0]} <= set(pd.read_csv(tmp_path / "out" / name)["symbol"])
    for markup in ((tmp_path / "out" / "report.html").read_text(encoding="utf-8"), watchlist_result._repr_html_()):
        assert "<img src=x" not in markup
        assert "<script>alert" not in markup
        assert "&lt;img src=x onerror=alert(1)&gt;" in markup


def test_notebook_display_has_no_scripts(single_result):
    shown = html.unescape(single_result._repr_html_())
    assert "2024-07-03" in shown
    assert single_result.verdict["price"]["sentence"] in shown
    assert "<script" not in shown


@pytest.mark.parametrize(
    ("prices", "options"),
    [
        (market(100), {"backtest": False}),
        (market(31), {}),
        (market(200)[["Date", "Close"]].assign(Close=1.0), {}),
        (market(200), {"test_size": 4}),
        (market(200, freq="MS"), {"horizon": 1, "short": True}),
        (market(200).assign(High=lambda item: item["High"].mask(item.index > 150)), {"column": "high"}),
    ],
    ids=["untested", "short", "constant", "immature", "monthly", "no recent highs"],
)
def test_page_renders_with_sparse_data(prices, options):
    result = cc.forecast(prices, models="garch", jobs=1, **options)
    assert parse_figures(result.to_html())[0]["data"][-1]["name"] in ("Close", "High")
    assert all("Can you trust it?" in text for text in (repr(result), result._repr_html_()))


def test_page_size_below_10_mb_for_500_symbols():
    prices = pd.concat(market(200, seed).assign(Symbol=f"S{seed}") for seed in range(42))
    run = cc.forecast(prices, models="drift", horizon=20, test_size=150, refit_every=0, jobs=1).run

    def measure_page_size(count):
        retained = {
            name: [item for item in getattr(run, name) if item.symbol in run.symbols[:count]]
            for name in ("tested", "live")
        }
        part = replace(run, prices=cc.Prices(list(run.prices.values())[:count]), **retained)
        return len(cc.Result(part).to_html().encode())

    assert measure_page_size(21) + (measure_page_size(42) - measure_page_size(21)) / 21 * (500 - 21) < 10_000_000


def test_trace_length_is_bounded():
    result = cc.backtest(market(60_000, freq="min"), models="drift", horizon=1, test_size=0.9, refit_every=0, jobs=1)
    assert max(len(trace["x"]) for figure in parse_figures(result.to_html()) for trace in figure["data"]) < 1300


@pytest.mark.parametrize("count", [1, 2])
def test_levels_appear_in_all_views(count):
    prices = pd.concat(market(400, seed).assign(Symbol=f"S{seed}") for seed in range(count))
    options = {"stop": "-2%", "take": "+3%", "risk_per_trade": 100}
    result = cc.forecast(prices, models="garch", horizon=5, refit_every=0, jobs=1, **options)
    quantity = f"{int(result.run.positions['S0'].quantity):,}"
    for text in (repr(result), result._repr_html_(), result.to_html().split("</main>")[0]):
        words = " ".join(re.sub(r"<(script|style).*?</\1>|<.*?>", " ", text, flags=re.S).split())
        assert f" {quantity} " in words
        assert "Brownian formula" in words
    assert len(result.plot(chart="paths").data) == 30


def test_network_importance_chart():
    result = cc.forecast(market(500), horizon=2, refit_every=0, jobs=1)
    (bars,) = result.plot(chart="importance").data
    assert list(bars.x) == pytest.approx(sorted(explanation.compute_importances(result.run)["auto"].values()), abs=1e-4)
    assert "auto: which inputs matter" in result.to_html()
    assert explanation.explain_range(result.run, result.run.symbols[0]) in " ".join(repr(result).split())
