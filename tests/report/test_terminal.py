import io
import subprocess
import sys

import pandas as pd
import pytest
from rich.console import Console

import candlecast as cc
from candlecast.report.common import formats
from candlecast.report.forecast import terminal
from tests.markets import market

FAST_OPTIONS = {"models": "drift", "refit_every": 0, "jobs": 1}


def render_lines(result, width=80):
    file = io.StringIO()
    terminal.print_run(result.run, Console(file=file, width=width, force_terminal=False))
    return file.getvalue().splitlines()


def render_text(result):
    return " ".join(" ".join(render_lines(result, 120)).split())


@pytest.mark.parametrize(("name", "max_lines"), [("single_result", 30), ("watchlist_result", 30), ("networks", 34)])
def test_output_fits_one_screen(request, name, max_lines):
    shown = render_lines(request.getfixturevalue(name))
    assert len(shown) <= max_lines
    assert max(map(len, shown)) <= 80


def test_output_matches_table_and_verdict(single_result):
    end, text = single_result.table[single_result.table["model"] == "drift"].iloc[-1], render_text(single_result)
    assert f"2024-07-03 5 {end['q0.5']:.2f}" in text
    move = formats.format_plus_minus(end["volatility"] * (5 / 365.25) ** 0.5)
    assert f"Move {move} " in text
    assert f"expected in 5 days; volatility {end['volatility']:.0%} a year" in text
    probabilities = f"{move} {end['p_up']:.0%} {end['q0.02']:.2f} {formats.format_probability(end['p_above_95'])}"
    assert f"{end['q0.05']:.2f} to {end['q0.95']:.2f} {probabilities}" in text
    for question, question_verdict in single_result.verdict.items():
        assert f"{question.title()} {question_verdict['result']} {question_verdict['sentence']}" in text
    assert single_result.trading["sentence"] in text


def test_extra_quantile_reports_coverage(single_result):
    tested = single_result.predictions.query("model == 'drift' and step == 5")
    assert f"{(tested['actual'] < tested['q0.02']).mean():.1%} fell below the 2% level" in render_text(single_result)


def test_probabilities_match_quantiles(single_result):
    end = single_result.table.iloc[4]
    options = {"above": [end["last"], end["q0.9"]], "below": [end["q0.02"]]}
    again = cc.forecast(single_result.run.prices, horizon=5, backtest=False, **FAST_OPTIONS, **options).table.iloc[4]
    assert again.filter(regex="p_above|p_below").tolist()[1:] == pytest.approx([0.1, 0.02], abs=1e-5)
    garch = cc.forecast(single_result.run.prices, models="garch", backtest=False, above=end["last"]).table.iloc[4]
    assert garch.filter(like="p_above").item() == pytest.approx(garch["p_up"], abs=1e-5)


def test_narrow_screen_retains_required_columns(single_result):
    shown = render_lines(single_result, 50)
    assert max(map(len, shown)) <= 50
    assert all(heading in "".join(shown) for heading in ("90% range", "of rise", "Above", "Below", "level"))


def test_symbols_are_escaped(watchlist_result):
    text = render_text(watchlist_result)
    assert all(symbol in text for symbol in ("<img src=x onerror=alert(1)>", "=1+1", "../x", "[red]"))
    assert "\x1b" not in repr(cc.forecast(market(100).assign(Symbol="A\x1b[2JB"), backtest=False, **FAST_OPTIONS))


def test_classifier_output_omits_range(networks):
    text = render_text(networks)
    assert "Price - This model only gives the probability of a rise." in text
    assert "9 times in 10" not in text
    assert f"point {networks.summary['networks']['point']['parameters']:,}" in text


def test_high_column_is_compared_with_persistence():
    prices = market(400)
    result = cc.forecast(prices, column="high", horizon=1, **FAST_OPTIONS)
    tested = result.predictions.query("model == 'drift'")
    last_high = prices.set_index("Date")["High"][tested["cutoff"]].to_numpy()
    ratio = (tested["actual"] - tested["q0.5"]).abs().mean() / (tested["actual"] - last_high).abs().mean()
    assert f"Its error was {1 - ratio:.1%} less than repeating the last high." in render_text(result)


def test_unchanged_prices_are_counted():
    prices = market(400)[["Date", "Close"]].round({"Close": 0})
    result = cc.backtest(prices, horizon=1, test_size=100, **FAST_OPTIONS)
    same = prices["Close"].diff() == 0
    scored = same[-100:][~same.shift(fill_value=False)]  # a forecast from an idle bar is not scored
    assert f"In {scored.sum()} of {len(scored)} outcomes ({scored.mean():.1%}) the price was unchanged" in render_text(
        result
    )


def test_loaded_model_shows_saved_and_current_verdicts(tmp_path):
    prices = market(500)
    trained = cc.forecast(prices[:450], horizon=1, save=tmp_path, **FAST_OPTIONS)
    loaded = cc.forecast(prices, load=tmp_path)
    assert trained.verdict["range"]["sentence"] in render_text(loaded)
    assert "Since 50 forecasts" in render_text(loaded)
    assert "Since it was trained" in loaded.to_html()


def test_skipped_backtest_reports_unknown_without_chart_imports(tmp_path):
    market(100).to_csv(tmp_path / "x.csv", index=False)
    code = (
        "import sys; from candlecast.cli.application import app; app(sys.argv[1:], standalone_mode=False);"
        "assert not {'plotly', 'jinja2'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", code, "forecast", tmp_path / "x.csv", "--no-backtest", "--models", "drift"]
    assert "Can you trust it? Unknown." in subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_excluded_symbol_is_reported():
    prices = pd.concat([market(100).assign(Symbol="OLD"), market(10).assign(Symbol="NEW")])
    assert "Note: NEW: Left out" in render_text(cc.forecast(prices, backtest=False, **FAST_OPTIONS))


@pytest.mark.parametrize(
    ("horizon", "period", "ends"),
    [
        (21, "Week", ["07-01", "07-05", "07-12", "07-19", "07-26", "07-29"]),
        (90, "Month", ["07-01", "07-31", "08-30", "09-30", "10-31", "11-01"]),
    ],
)
def test_long_horizon_is_grouped_by_period(horizon, period, ends):
    shown = render_lines(cc.forecast(market(400, freq="B"), horizon=horizon, backtest=False, **FAST_OPTIONS))
    assert any(line.startswith(period.lower()) for line in shown)
    assert [line[5:10] for line in shown if line.startswith("2024-")] == ends


@pytest.mark.parametrize(
    ("freq", "expected"),
    [("B", "10 trading days"), ("D", "10 days"), ("5min", "50 minutes"), ("W-FRI", "10 weeks"), ("MS", "10 months")],
)
def test_duration_units(freq, expected):
    text = render_text(cc.forecast(market(2500 if freq == "5min" else 300, freq=freq), **FAST_OPTIONS))
    assert f"{expected} ahead" in text
    assert "bars ahead" not in text


def test_always_long_rule_is_summarized():
    result = cc.forecast(market(400, drift=0.004), **FAST_OPTIONS)
    sentence = "The rule was always long, so it equals buy-and-hold: the forecasts added nothing."
    assert f"Trading {sentence}" in render_text(result)
    assert f"{result.trading['return']:.1%}" not in render_text(result)
    page = result.to_html()
    assert sentence in page
    assert "Trading after costs" not in page


def test_headline_mentions_trading_loss():
    prices = market(3000, autocorrelation=0.3, freq="min", volatility=2e-4)
    result = cc.backtest(prices, **FAST_OPTIONS | {"models": "sarimax", "horizon": 1, "test_size": 0.5})
    assert result.verdict["direction"]["result"] == "better"
    assert (
        f"But trading on it lost {-result.trading['return']:.1%} after costs." in render_text(result).split("Tested")[0]
    )


@pytest.mark.parametrize(
    ("price", "text"), [(104_321.4, "104,321"), (242.84, "242.84"), (1.08347, "1.0835"), (0.00001234, "0.00001234")]
)
def test_price_format_precision(price, text):
    assert formats.format_price(price) == text


def test_probability_format_excludes_certainty():
    assert [formats.format_probability(value) for value in (0.001, 0.5, 0.999, float("nan"))] == [
        "<1%",
        "50%",
        ">99%",
        "-",
    ]
