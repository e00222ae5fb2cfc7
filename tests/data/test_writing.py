import csv

import numpy as np
import pandas as pd
import pytest

from candlecast.data import read
from candlecast.data.writing import write_csv
from tests.markets import market

SAFE_SYMBOLS = ["^GSPC", "EURUSD=X", "BTC-USD", "BTC/USDT", "NA", 'a,"b"', "贵州茅台"]
FORMULAS = ["=1+1", "+1", "-1+1", "@SUM(A1)", "'=1"]


@pytest.mark.parametrize("dtype", ["str", "category", object])
def test_write_csv_escapes_only_formulas(dtype, tmp_path):
    frame = pd.DataFrame({"symbol": pd.Series(SAFE_SYMBOLS + FORMULAS, dtype=dtype), "=q": -1.5, "p": np.nan})
    write_csv([frame[:4], frame[:0], frame[4:]], tmp_path / "x.csv")
    rows = list(csv.reader((tmp_path / "x.csv").read_text(encoding="utf-8").splitlines()))
    assert rows[:2] == [["symbol", "'=q", "p"], ["^GSPC", "-1.5", ""]]
    assert [row[0] for row in rows[1:]] == SAFE_SYMBOLS + ["'" + text for text in FORMULAS]


@pytest.mark.parametrize("name", ["x.csv", "x.csv.gz"])
@pytest.mark.parametrize(("freq", "zone"), [("D", None), ("h", None), ("6h", "America/New_York"), ("500ms", "UTC")])
def test_csv_round_trip(name, freq, zone, tmp_path):
    frame = market(30).assign(Date=pd.date_range("2024-03-08", periods=30, freq=freq, tz=zone))
    prices = read(dict.fromkeys(SAFE_SYMBOLS + FORMULAS, frame))
    write_csv(prices.iter_frames(), tmp_path / name)
    pd.testing.assert_frame_equal(read(tmp_path / name).to_frame(), prices.to_frame(), check_exact=True)


def test_csv_round_trip_with_mixed_intervals(tmp_path):
    hourly = market(30).assign(Date=pd.date_range("2024-03-08", periods=30, freq="h", tz="Asia/Tokyo"))
    prices = read({"AAA": market(30), "BBB": hourly})
    write_csv(prices.iter_frames(), tmp_path / "x.csv")
    pd.testing.assert_frame_equal(read(tmp_path / "x.csv").to_frame(), prices.to_frame())


def test_interrupted_write_preserves_existing_file(tmp_path):
    def generate_frames():
        yield market(5)
        raise KeyboardInterrupt

    (tmp_path / "x.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_csv(generate_frames(), tmp_path / "x.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
