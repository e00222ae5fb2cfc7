# ruff: noqa: F811

import pandas as pd
import pytest

from candlecast.data import read
from tests.data.providers.mock_server import TOKEN, server  # noqa: F401
from tests.data.tables.test_events import get_event_dates


@pytest.fixture(params=["yahoo:AAPL", "eodhd:AAPL.US"])
def source(request, server):
    server.bars.index += pd.Timedelta("13:30:00" if request.param.startswith("yahoo") else 0)
    server.earnings_times = [*map(pd.Timestamp, ["2024-02-01 08:00", "2024-05-02 16:00", "2024-08-01 00:00"])]
    return request.param


def read_earnings_dates(source, **options):
    (bars,) = read(source, **options).values()
    return get_event_dates(bars)


def test_dates_cached_daily_and_overridden_by_user(source, server):
    assert read_earnings_dates(source, events="none") == {}
    assert read_earnings_dates(source) == {"2024-02-01": -1, "2024-05-02": 1, "2024-08-01": 0}
    assert read_earnings_dates(source, earnings="2024-08-06") == {"2024-02-01": -1, "2024-05-02": 1, "2024-08-06": 0}
    user_events = pd.DataFrame({"symbol": ["AAPL"], "date": "2024-05-03", "when": "BMO"})
    assert read_earnings_dates(source, events=user_events) == {"2024-02-01": -1, "2024-05-03": -1, "2024-08-01": 0}
    assert server.earnings_request_count == 1


@pytest.mark.parametrize("failure", [(429, "Too Many Requests"), (403, f"<table>{TOKEN}</table>"), (500, "")])
def test_fetch_failure_reports_finding_and_uses_cache(source, server, failure):
    server.earnings_failure = failure
    (finding,) = (finding for finding in read(source).findings if finding.code == "no_earnings")
    assert TOKEN not in finding.message
    server.earnings_failure, server.now = None, server.now + pd.Timedelta(days=1)
    cached_dates = read_earnings_dates(source)
    server.earnings_failure, server.now = failure, server.now + pd.Timedelta(days=1)
    assert read_earnings_dates(source) == cached_dates != {}
