"""The built package, away from the checkout."""

import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

import candlecast as cc
from candlecast.errors import MissingExtraError
from tests.markets import market

ROOT = Path(__file__).parents[1]


def test_wheel_from_sdist_forecasts_on_ascii_console(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,), (sdist,) = tmp_path.glob("*.whl"), tmp_path.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        assert any(name.endswith("/LICENSE") for name in archive.getnames())
    site = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert (site / "candlecast" / "py.typed").exists()
    market(400).to_csv(tmp_path / "株式.csv", index=False)

    script = "import candlecast.cli as cli; print(cli.__file__); cli.main()"
    command = [sys.executable, "-c", script, "forecast", "株式.csv", "--recipe", "btc-dense", "--out", "out"]
    environment = os.environ | {"PYTHONPATH": str(site), "PYTHONIOENCODING": "ascii"}
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="ascii")
    assert process.returncode == 0, process.stderr
    assert process.stdout.startswith(str(site))
    assert "auto" in process.stdout
    assert "株式" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("module", "extra", "use"),
    [
        ("talib", "indicators", lambda: cc.forecast(market(), indicators="rsi", backtest=False)),
        ("optuna", "tune", lambda: cc.tune(market())),
        ("distributed", "cluster", lambda: cc.forecast(market(), cluster="tcp://127.0.0.1:1")),
    ],
)
def test_missing_extra_names_install_command(monkeypatch, module, extra, use):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=rf'pip install "\.\[{extra}\]"'):
        use()
