"""Alignment of different symbols' bars by period."""

import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.models.tracks import compute_bar_labels
from tests.markets import market


def compute_labels(frequency, end="2024-06-30"):
    return compute_bar_labels(cc.read({"X": market(60, end=end, freq=frequency)})["X"])


def test_daily_labels_equal_dates():
    assert pd.DatetimeIndex(compute_labels("B")).equals(pd.bdate_range(end="2024-06-28", periods=60, unit="ns"))


@pytest.mark.parametrize(("start_frequency", "end_frequency"), [("W-MON", "W-FRI"), ("MS", "ME")])
def test_start_and_end_dated_bars_align(start_frequency, end_frequency):
    np.testing.assert_array_equal(compute_labels(start_frequency), compute_labels(end_frequency))
