"""The errors that users see. Each message names the cause and the remedy."""

from collections.abc import Iterable
from string.templatelib import Template
from typing import Any

from candlecast.messages import Message, Option, format_keyword


class CandlecastError(Exception):
    """Invalid input or a failed run. The command prints the message and exits with status 2.

    Args:
        message: Plain text, or a t-string that interpolates an `Option` wherever it names one, as in
            `t"{Option('horizon', 900)} exceeds the limit."`. `str(error)` shows options as Python keywords.
        remedies: Option values, any one of which would resolve the error.
    """

    def __init__(self, message: str | Template = "", *, remedies: Iterable[Option] = ()) -> None:
        self.message, self.remedies = Message(message), tuple(remedies)
        super().__init__(self.message.render(format_keyword))

    @property
    def option(self) -> str | None:
        """The Python name of the first option that the message refers to."""
        return next((reference.option for reference in self.message.options), None)

    @property
    def value(self) -> Any:
        """The value that the message gives for `option`, or None."""
        return next((reference.value for reference in self.message.options), None)


class DataError(CandlecastError, ValueError):
    """A source cannot be read, or has too few bars to forecast."""


class ProviderError(DataError):
    """A price provider refused a request or could not be reached."""


class SettingsError(CandlecastError, ValueError):
    """An option or recipe is invalid."""


class ModelError(CandlecastError):
    """A model cannot be trained, saved or loaded."""


class MissingExtraError(CandlecastError, ImportError):
    """A feature needs an optional library."""
