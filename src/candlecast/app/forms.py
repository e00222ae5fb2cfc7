"""A form's text, its parsed values, and its errors in the words of its fields."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from string.templatelib import Interpolation, Template
from typing import Any, NamedTuple

from candlecast.app.fields import AmbiguousTextError, Parser, get_field
from candlecast.data.prices import Finding
from candlecast.errors import CandlecastError
from candlecast.messages import Message, Option

NO_FIELD = ""
"""The key of an error that concerns none of the form's fields."""


class Remedy(NamedTuple):
    """A button that sets the field `name` to `text`."""

    label: str
    name: str
    text: str


class FormError(NamedTuple):
    message: str
    remedies: Sequence[Remedy] = ()


def format_option(option: Option) -> str:
    """Return the label of the option's field, followed by its value; or the label of that choice."""
    field = get_field(option.option)
    if option.value is None or option.value is True:
        return f"\u201c{field.label}\u201d"
    choice = (field.choices or {}).get(str(option.value))
    return f"\u201c{choice}\u201d" if choice else f"{field.label} \u201c{option.value}\u201d"


def remove_directory(message: str, directory: Path) -> Message:
    """Remove `directory` from the paths in `message`, retaining its option references."""
    prefix = f"{directory}{os.sep}"
    parts = (
        part.replace(prefix, "")
        if isinstance(part, str)
        else Interpolation(part._replace(value=part.value and str(part.value).replace(prefix, "")))
        for part in Message(message).parts
    )
    return Message(Template(*parts))


def remove_finding_directories(findings: Iterable[Finding], directory: Path) -> list[Finding]:
    """Apply `remove_directory` to `findings`, so that they name each file as the user knows it."""
    return [
        replace(
            finding,
            message=remove_directory(finding.message, directory),
            cause=finding.cause and remove_directory(finding.cause, directory),
        )
        for finding in findings
    ]


class Form:
    """The fields `names` of the stored form `key`.

    Attributes:
        texts: As typed, by field.
        values: The parsed value of each field that is neither empty nor invalid.
        errors: By field, or under `NO_FIELD`.
    """

    def __init__(
        self, key: str, names: Iterable[str], texts: Mapping[str, str], parsers: Mapping[str, Parser] | None = None
    ) -> None:
        """`parsers` override those of the fields."""
        self.key, self.texts = key, {name: texts.get(name, "").strip() for name in names}
        self.values: dict[str, Any] = {}
        self.errors: dict[str, FormError] = {}
        for name, text in self.texts.items():
            if text:
                self._parse_field(name, text, (parsers or {}).get(name.partition(".")[0]))

    def _parse_field(self, name: str, text: str, parser: Parser | None) -> None:
        field = get_field(name)
        try:
            if field.choices and text not in field.choices:
                raise ValueError("choose one from the list")
            self.values[name] = (parser or field.parse)(text)
        except CandlecastError as error:
            self.add_error(error)
        except ValueError as error:
            choices = error.choices if isinstance(error, AmbiguousTextError) else {"Clear": ""}
            remedies = [Remedy(label, name, choice) for label, choice in choices.items()]
            self.errors[name] = FormError(f"{format_option(Option(name, text))}: {error}.", remedies)

    def select_values(self, names: Iterable[str]) -> dict[str, Any]:
        """Return the values of those of `names` that have one."""
        return {name: self.values[name] for name in names if name in self.values}

    def list_remedies(self, options: Iterable[Option]) -> list[Remedy]:
        """Return a button for each of `options` that would change a field of this form."""
        remedies = []
        for name, value in options:
            if name in self.texts and value is not None and (text := str(value)) != self.texts[name]:
                label = (get_field(name).choices or {}).get(text, f"Use {text}")
                if name == "jumps":  # Each ruling concerns one day, so they accumulate.
                    label = text.replace("=", " was a ").replace("real", "real move")
                    text = f"{self.texts[name]},{text}".lstrip(",")
                remedies.append(Remedy(label, name, text))
        return remedies

    def add_error(self, error: CandlecastError, directory: Path | None = None) -> None:
        """Record `error` at the first field that it names. Paths in it are made relative to `directory`."""
        message = remove_directory(error.message, directory) if directory else error.message
        name = next((option.option for option in message.options if option.option in self.texts), NO_FIELD)
        remedies = self.list_remedies(error.remedies)
        if self.texts.get(name):
            remedies.append(Remedy("Clear", name, ""))
        self.errors[name] = FormError(message.render(format_option), remedies)

    @contextmanager
    def catch_errors(self, directory: Path | None = None) -> Iterator[None]:
        """Pass a `CandlecastError` of the block to `add_error`."""
        try:
            yield
        except CandlecastError as error:
            self.add_error(error, directory)


def count_rows(texts: Mapping[str, str]) -> int:
    """Return the number of rows among the fields called `NAME.INDEX`."""
    return len({name.partition(".")[2] for name in texts} - {""})


def remove_row(texts: Mapping[str, str], index: int) -> dict[str, str]:
    """Return `texts` without the fields of row `index`, and with the later rows renumbered."""
    remaining = {}
    for full_name, text in texts.items():
        name, _, row = full_name.partition(".")
        if not row.isdecimal() or int(row) < index:
            remaining[full_name] = text
        elif int(row) > index:
            remaining[f"{name}.{int(row) - 1}"] = text
    return remaining
