"""Messages that refer to options, so that each interface can show its own name for an option."""

from collections.abc import Callable, Iterable
from string.templatelib import Interpolation, Template, convert
from typing import Any, NamedTuple, Self


class Option(NamedTuple):
    """A reference to an option, by its Python name, with the value that it has or should be given."""

    option: str
    value: Any = None

    def __str__(self) -> str:
        return format_flag(self)


type OptionFormatter = Callable[[Option], str]


def format_flag(option: Option) -> str:
    """Return the command-line form, such as `--date-order dmy`."""
    flag = "--" + option.option.replace("_", "-")
    return flag if option.value is None or option.value is True else f"{flag} {option.value}"


def format_keyword(option: Option) -> str:
    """Return the Python form, such as `date_order='dmy'`, or the name in backticks if there is no value."""
    if option.value is None:
        return f"`{option.option}`"
    return f"{option.option}={option.value if isinstance(option.value, int | float) else str(option.value)!r}"


class Message(str):
    """Text that keeps its `Option` references. As a `str`, it shows them in their command-line form.

    Args:
        content: Plain text, or a t-string. An interpolated `Option`, `Message` or t-string keeps its references.
            An f-string or `+` loses them.
    """

    parts: tuple[str | Option, ...]

    def __new__(cls, content: str | Template) -> Self:
        parts = _flatten_parts(content)
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message

    @classmethod
    def concatenate(cls, messages: Iterable[str | Template], separator: str = "") -> Self:
        """Like `str.join`, but keeps the references."""
        items = [item for message in messages for item in (separator, Interpolation(message))]
        return cls(Template(*items[1:]))

    @property
    def options(self) -> list[Option]:
        return [part for part in self.parts if isinstance(part, Option)]

    def render(self, format_option: OptionFormatter) -> str:
        """Return the text with each option formatted by `format_option`."""
        return "".join(format_option(part) if isinstance(part, Option) else part for part in self.parts)


def _flatten_parts(content: object, format_spec: str = "") -> tuple[str | Option, ...]:
    match content:
        case Option():
            return (content,)
        case Message():
            return content.parts
        case Template():
            parts: list[str | Option] = []
            for item in content:
                parts += (
                    [item]
                    if isinstance(item, str)
                    else _flatten_parts(convert(item.value, item.conversion), item.format_spec)
                )
            return tuple(parts)
    return (format(content, format_spec),)
