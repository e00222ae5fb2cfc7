"""The provider interface, its errors, retry logic and detection of complete bars."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

import pandas as pd

from candlecast.data.prices import Events
from candlecast.data.timestamps import DAY, MONTH, parse_interval
from candlecast.errors import ProviderError

RETRY_DELAYS = (1.0, 2.0, 4.0)
"""The delay before each retry, in seconds."""
PERIODS = {"1w": "W", "1mo": "M", "3mo": "Q"}
"""The pandas period alias of each multi-day interval. Weeks start on Monday."""
_MAX_RETRY_DELAY = 60.0


class Provider(ABC):
    """Base class for network price sources. Register a subclass in `PROVIDERS`."""

    name: str
    intervals: Mapping[str, str]
    """The supported intervals, mapped to the provider's identifiers."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        """Limitations of the response, reported as findings. If there are any, the bars are not cached."""

    @abstractmethod
    def default_start(self, interval: str, end: pd.Timestamp) -> pd.Timestamp:
        """Return the start time to use if the `start` option is unset."""

    @abstractmethod
    def bars(self, symbol: str, interval: str, start: pd.Timestamp, end: pd.Timestamp) -> pd.DataFrame:
        """Fetch the complete bars between the UTC timestamps `start` and `end`.

        Returns:
            A frame with a DatetimeIndex and the available columns of `BAR_FIELDS`. The optional column `split` holds
            new shares per old share on the first bar after each split, and 1.0 elsewhere. `attrs["currency"]` is the
            unit of the prices, if the provider states it.
        """

    def may_report(self, symbol: str) -> bool:
        """Return whether `symbol` can have earnings dates. If False, `earnings` is not called."""
        return False

    def earnings(self, symbol: str) -> Events:
        """Fetch the past and future earnings dates of `symbol`."""
        raise self.unavailable()

    def unreachable(self) -> ProviderError:
        """Create a retryable error for a connection failure."""
        return TransientError(f"Cannot reach {self.name}. Check the network connection and any proxy, or use a file.")

    def unavailable(self) -> ProviderError:
        """Create a retryable error for a server failure or an invalid response."""
        return TransientError(f"{self.name} is down or returned an invalid response. Try again later.")

    def rate_limited(self, wait: float = 0) -> ProviderError:
        """Create a retryable error for an exceeded rate limit. `wait` is the server's retry delay in seconds."""
        return TransientError(f"{self.name} rejected the request (rate limit). Retry in a few minutes.", wait)

    def unknown(self, symbol: str, example: str) -> ProviderError:
        """Create an error for an unknown `symbol`. `example` lists valid symbols."""
        return ProviderError(f"{self.name} does not recognize symbol {symbol!r}. Examples: {example}.")


class TransientError(ProviderError):
    """A failure that may not recur on retry. `retry_after` is the minimum delay in seconds."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def retrying[Result](request: Callable[[], Result]) -> Result:
    """Call `request`, and retry after each of `RETRY_DELAYS` while it raises `TransientError`."""
    for delay in RETRY_DELAYS:
        try:
            return request()
        except TransientError as error:
            if error.retry_after > _MAX_RETRY_DELAY:
                raise
            time.sleep(max(delay, error.retry_after))
    return request()


def get_current_time() -> pd.Timestamp:
    """Return the current UTC time, truncated to seconds."""
    return pd.Timestamp(time.time(), unit="s", tz="UTC").floor("s")


def have_ended(starts: pd.DatetimeIndex, interval: str) -> pd.Series:
    """Return whether the period of each bar in `starts` has elapsed. Naive timestamps are treated as UTC."""
    size = parse_interval(interval)
    if size < DAY:
        return pd.Series(starts + pd.Timedelta(size) <= get_current_time(), starts)
    wall, local_now = starts.tz_localize(None), get_current_time().tz_convert(starts.tz or "UTC").tz_localize(None)
    if size % MONTH == 0 and (wall.day <= 7).all():  # Labeled by the month's first trading day.
        return pd.Series((wall.to_period("M") + size // MONTH).start_time <= local_now, starts)
    return pd.Series(wall + pd.Timedelta(size if size % MONTH else size + DAY) <= local_now, starts)
