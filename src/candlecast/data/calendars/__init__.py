"""Trading calendars: the timestamps of future bars and the end time of each bar."""

from candlecast.data.calendars.kinds import Calendar

__all__ = ["Calendar"]
