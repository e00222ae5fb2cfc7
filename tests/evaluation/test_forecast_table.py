from dataclasses import replace

import numpy as np
import pandas as pd

import candlecast as cc
from candlecast.data.calendars.kinds import WEEKDAYS, DailyCalendar
from candlecast.data.timestamps import DAY
from candlecast.evaluation.forecast_table import build_forecast_table
from candlecast.models.tracks import Track
from candlecast.specs.run import RunSpec
from tests.markets import market


def test_live_times_follow_each_symbols_calendar_and_cutoff():
    def build_track(calendar, end):
        (bars,) = cc.read(market(60).assign(Date=pd.bdate_range(end=end, periods=60))).values()
        return Track("naive", replace(bars, calendar=calendar), "close", np.array([59]), None, np.zeros((1, 1)))

    weekdays, every_day = DailyCalendar(size=DAY, weekmask=WEEKDAYS), DailyCalendar(size=DAY)
    cases = (weekdays, "2024-03-08"), (every_day, "2024-03-08"), (weekdays, "2024-03-07"), (weekdays, "2024-03-08")
    table = build_forecast_table([build_track(*case) for case in cases], RunSpec(), tested=False)
    assert table["time"].dt.day.tolist() == [11, 9, 8, 11]
