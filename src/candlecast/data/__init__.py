"""Reading of files and providers into validated prices, with findings and trading calendars."""

from candlecast.data.calendars import Calendar
from candlecast.data.prices import Bars, Finding, Prices
from candlecast.data.reading import Source, read

__all__ = ["Bars", "Calendar", "Finding", "Prices", "Source", "read"]
