import errno
import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from candlecast.cli import main
from tests.markets import market

COLUMNS = ["model", "symbol", "cutoff", "step", "time", "last"]
COLUMNS += ["q0.05", "q0.1", "q0.25", "q0.5", "q0.75", "q0.9", "q0.95", "p_up"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in process, beside prices.csv. Returns the exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    for setting, value in {"handlers": [], "propagate": True}.items():  # The command changes these permanently.
        monkeypatch.setattr(logging.getLogger("candlecast"), setting, value)
    market(400).to_csv("prices.csv", index=False)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["candlecast", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_output_files_and_json_match_schema(run, tmp_path):
    status, printed, _ = run("forecast prices.csv --horizon 2 --out out --predictions --json")
    assert status == 0
    out = tmp_path / "out"
    assert {path.name for path in out.iterdir()} == {"forecast.csv", "predictions.csv", "summary.json", "report.html"}
    summary = json.loads(printed)
    assert summary == json.loads((out / "summary.json").read_text())
    assert list(summary["verdict"]) == ["price", "range", "direction"]
    assert {entry["result"] for entry in summary["verdict"].values()} <= {"better", "unclear", "worse"}
    assert [(row["model"], row["step"]) for row in summary["scores"]][:3] == [("auto", 1), ("auto", 2), ("naive", 1)]
    assert all(list(finding) == ["symbol", "code", "message"] for finding in summary["findings"])
    forecast = pd.read_csv(out / "forecast.csv")
    assert list(forecast) == [*COLUMNS, "volatility"]
    assert list(forecast.iloc[0, :5]) == ["auto", "prices", "2024-06-28", 1, "2024-06-29"]
    assert list(pd.read_csv(out / "predictions.csv")) == [*COLUMNS, "actual", "volatility"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("missing.csv", "missing.csv"),
        ("empty.csv", "empty.csv"),
        ("volumes.csv", "volumes.csv"),
        ("short.csv", "only 10 bars"),
        ("prices.csv --models arima", "Choose from auto"),
        ("prices.csv --column vwap", "Invalid --column vwap"),
        ("prices.csv --horizon 0", "greater than or equal to 1"),
        ("prices.csv --horizon 200", "--horizon 133 or less"),
        ("prices.csv --target BTC", "Choose from prices"),
        ("prices.csv --test-start 2030-01-01", "Change --test-start"),
        ("prices.csv --test-start 01/02/2024", "year first"),
        ("prices.csv --test-start 2024-01-01 --test-size 9", "not both"),
        ("prices.csv --parquet", "with --out"),
        ("prices.csv --device tpu", "device"),
        ("prices.csv --recipe nope", "btc-dense"),
        ("prices.csv --load nowhere", "no saved model"),
        ("prices.csv --out prices.csv", "not a writable directory"),
    ],
)
def test_invalid_input_exits_2_with_one_message(run, tmp_path, line, message):
    (tmp_path / "empty.csv").touch()
    market(100)[["Date", "Volume"]].to_csv("volumes.csv", index=False)
    market(10).to_csv("short.csv", index=False)
    status, printed, error = run(f"forecast {line}")
    assert (status, printed, len(error.splitlines())) == (2, "", 1)
    assert message in error


def test_short_history_falls_back_to_baseline(run):
    status, printed, _ = run("forecast prices.csv --last-bars 60 --models gru")
    assert status == 0
    assert "Too little history for gru" in printed
    assert "garch" in printed


def test_interrupted_write_preserves_old_files(run, tmp_path, monkeypatch):
    run("forecast prices.csv --models drift --out out")
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("candlecast.api.result.Result.to_html", interrupt)
    assert run("forecast prices.csv --models naive --horizon 3 --out out")[0] == 130
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir() if path.is_file()} == before


@pytest.mark.parametrize("locked", ["predictions.csv", "forecast.csv", "summary.json"])
def test_locked_output_preserves_files_and_prints_result(run, tmp_path, monkeypatch, locked):
    run("forecast prices.csv --models drift --out out --predictions")
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    replace = Path.replace

    def replace_like_windows(source, target):
        if Path("out", locked) in (source, target) and source != target:  # As if opened after the initial check.
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_like_windows)
    status, printed, error = run("backtest prices.csv --models naive --horizon 3 --out out --json")
    assert (status, json.loads(printed)["settings"]["horizon"]) == (2, 3)
    assert locked in error
    assert "close the file" in error
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir() if path.is_file()} == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk_reports_once_and_closed_pipe_is_ignored():
    command = [sys.executable, "-m", "candlecast", "--version"]
    with Path("/dev/full").open("w") as full:
        process = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (process.returncode, len(process.stderr.splitlines())) == (2, 1)
    assert "No space left" in process.stderr
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run(command, stdout=writer, stderr=subprocess.PIPE).stderr == b""
    os.close(writer)


def test_recipes_are_listed_and_printed(run):
    assert run("recipes")[1].count("\n") > 5
    assert "[network.btc-dense]" in run("recipes btc-dense")[1]


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "candlecast", "forecast", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "pandas", "numpy"}


def test_help_groups_options_and_risk_omits_refused_ones(run):
    forecast_help, risk_help = run("forecast --help")[1], run("risk --help")[1]
    sections = dict(section.split(":\n", 1) for section in forecast_help.split("\n\n")[2:])
    assert max(section.count("\n  --") for section in sections.values()) < 12
    assert "--stop" in sections["Levels and probabilities"]
    assert "--column" in forecast_help
    assert "--column" not in risk_help
    assert "--target" not in risk_help


def run_without_torch(directory, *arguments):
    """Run the command in a process where importing torch fails and its metadata is absent."""
    script = (
        "import sys, importlib.metadata as metadata\n"
        "sys.modules['torch'] = None\n"
        "discover = metadata.Distribution.discover\n"
        "metadata.Distribution.discover = lambda **kw: iter(()) if kw.get('name') == 'torch' else discover(**kw)\n"
        "from candlecast.cli import main; main()"
    )
    return subprocess.run([sys.executable, "-c", script, *arguments], cwd=directory, capture_output=True, text=True)


def test_default_model_runs_without_torch(tmp_path):
    market(600).to_csv(tmp_path / "AAA.csv", index=False)
    (tmp_path / "holdings.csv").write_text("symbol,value\nAAA,100\n")
    for arguments in (
        "forecast AAA.csv --json --save model --out out",
        "forecast AAA.csv --json --load model",
        "forecast AAA.csv --json --models garch",
        "risk AAA.csv --json --holdings holdings.csv",
    ):
        process = run_without_torch(tmp_path, *arguments.split())
        assert process.returncode == 0, process.stderr
        assert "torch" not in json.loads(process.stdout)["versions"]
    assert "needs PyTorch" in run_without_torch(tmp_path, "forecast", "AAA.csv", "--models", "lstm").stderr


def test_interrupt_during_startup_exits_without_traceback():
    script = (
        "import sys\n"
        "def interrupt(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'typer': raise KeyboardInterrupt\n"
        "sys.addaudithook(interrupt)\n"
        "from candlecast.cli import main; main()"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (130, "")
