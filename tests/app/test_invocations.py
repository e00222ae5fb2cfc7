"""The app's numbers are those of the command that it shows."""

import io
import re
import shlex

import pandas as pd
import pytest
from typer.testing import CliRunner

from candlecast.cli import application as cli
from tests.markets import market

PRICES, OTHER_PRICES = market(200, freq="B"), market(200, seed=1, freq="B")


@pytest.fixture
def run_both(app, tmp_path, monkeypatch):
    """Returns the app's table, and that of its command when run beside the user's files and the downloaded inputs."""

    def run(table, **query):
        def download(name):
            return app.get(f"/download/{name}", query_string=query).data

        (tmp_path / "user").mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / "user")
        for upload in app.workspace.state.uploads:
            app.workspace.store.get_path(upload).copy_into(".")
        words = shlex.split(download("command.txt").decode())
        for name in re.findall(r"(?:holdings|events|prices-as-read)\.csv|recipe\.toml", " ".join(words)):
            (tmp_path / "user" / name).write_bytes(download(name))
        result = CliRunner().invoke(cli.app, [*words[1:], "--jobs=1"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return pd.read_csv(io.BytesIO(download(table))), pd.read_csv(f"results/{table}")

    return run


def test_levels_match_command_without_refit(app, run_both):
    app.post("update", form="watchlist", models="")
    app.upload({"-it's $(my) file.csv": PRICES, "BBB.csv": OTHER_PRICES})
    app.post("update", form="symbol:BBB", earnings="2 July 2024")
    fit = app.workspace.scheduler.results["backtest:1d"]
    app.post("update", form="symbol:BBB", above="+5%", touch="-5% 90", stop="-2atr", take="+6%", risk_per_trade="100")
    actual, expected = run_both("forecast.csv", symbol="BBB")
    assert app.workspace.scheduler.results["backtest:1d"] is fit
    assert set(actual["event"].dropna()) == {"earnings"}
    pd.testing.assert_frame_equal(actual, expected.query("symbol == 'BBB'").reset_index(drop=True), rtol=1e-6)


def test_per_file_options_match_command(app, run_both):
    app.upload({"AAA.csv": PRICES, "BBB.csv": OTHER_PRICES})
    app.post("update", form="source:BBB.csv", end="2024-06-27")
    app.post("update", form="watchlist", below="-2%", horizon="5 July 2024")
    actual, expected = run_both("forecast.csv", job="1d")
    assert actual.groupby("symbol")["cutoff"].first().to_dict() == {"AAA": "2024-06-28", "BBB": "2024-06-27"}
    pd.testing.assert_frame_equal(actual, expected)


def test_risk_matches_command(app, run_both):
    app.upload({"AAA.csv": PRICES, "BBB.csv": OTHER_PRICES})
    rows = {"symbol.0": "AAA", "amount.0": "5,000", "symbol.1": "BBB", "amount.1": "1000", "direction.1": "short"}
    app.post("update", rows, form="holdings")
    app.post("run", form="portfolio", horizon="2", models="naive", end="2024-06-20")
    assert app.get("/download/holdings.csv?job=portfolio").text == "symbol,value\nAAA,5000\nBBB,-1000\n"
    pd.testing.assert_frame_equal(*run_both("risk.csv", job="portfolio"))


def test_ranking_matches_command(app, run_both):
    app.upload({"all.csv": pd.concat(market(160, seed, freq="B").assign(Symbol=f"S{seed}") for seed in range(10))})
    app.post("run", form="rank", ranker="ridge", horizon="2")
    pd.testing.assert_frame_equal(*run_both("ranking.csv", job="rank"))
    assert "--" not in re.sub(r"<(script|pre).*?</\1>|<.*?>", "", app.get("/rank").text, flags=re.S)


def test_modified_tutorial_matches_command(app, run_both):
    app.upload({"AAA.csv": PRICES})
    app.post("run", {"widths.0": "5", "widths.1": "3"}, form="tutorials:btc-dense", window="4", epochs="2")
    assert b"widths = [5, 3]" in app.get("/download/recipe.toml?job=tutorials:btc-dense").data
    pd.testing.assert_frame_equal(*run_both("predictions.csv", job="tutorials:btc-dense"))
