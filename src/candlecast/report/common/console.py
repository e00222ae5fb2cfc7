"""Terminal output of text and tables. User text is never interpreted as markup or control codes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from candlecast.report.common import formats
from candlecast.report.common.columns import Column, TextTable
from candlecast.text import format_count, sanitize_text

_COLUMN_GAP = 2
_MAX_PARAGRAPH_WIDTH = 120  # longer lines of prose are hard to read


class Screen:
    """Prints paragraphs and tables within the width of `console`."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def print_blank_line(self) -> None:
        """Print an empty line."""
        self._console.print()

    def print_paragraph(self, *parts: str | tuple[str, str], hang: int = 0) -> None:
        """Print a wrapped paragraph.

        Args:
            parts: Unstyled strings, or (text, Rich style) pairs.
            hang: The hanging indent, in characters.
        """
        styled = ((part, "") if isinstance(part, str) else part for part in parts)
        text = Text.assemble(*((self._transliterate(sanitize_text(content)), style) for content, style in styled))
        label, body = text[:hang] if hang else Text(), text[hang:]
        for index, line in enumerate(body.wrap(self._console, min(self._console.width, _MAX_PARAGRAPH_WIDTH) - hang)):
            line.rstrip()
            self._console.print(Text.assemble(" " * hang if index else label, line), soft_wrap=True)

    def print_alerts(self, alerts: Iterable[str]) -> None:
        """Print each of `alerts` as a warning."""
        for alert in alerts:
            self.print_paragraph(("Warning: ", "bold red"), alert, hang=len("Warning: "))

    def print_notes(self, notes: Iterable[str], hidden_count: int) -> None:
        """Print `notes`, and where to find the `hidden_count` others."""
        for note in notes:
            self.print_paragraph(("Note: ", "bold yellow"), note, hang=len("Note: "))
        if hidden_count:
            self.print_paragraph(
                (f"{format_count(hidden_count, 'more note')}: --out DIR lists all in report.html.", "dim")
            )

    def print_table(self, text_table: TextTable) -> None:
        """Print a table, dropping optional columns that do not fit and splitting it if it is still too wide."""
        text_table = [
            replace(column, cells=[self._transliterate(formats.truncate_name(cell, 40)) for cell in column.cells])
            for column in text_table
        ]
        while _measure_table_width(text_table) > self._console.width and (
            max_priority := max(column.drop_priority for column in text_table)
        ):
            text_table = [column for column in text_table if column.drop_priority != max_priority]
        for part in _split_table(text_table, self._console.width):
            headings = [["", *column.heading.split("\n")][-2:] for column in part]
            for index, row in enumerate(zip(*map(_pad_cells, part, headings, strict=True), strict=True)):
                if line := (" " * _COLUMN_GAP).join(row).rstrip():
                    self._console.print(Text(line, style="dim" if index < 2 else ""), soft_wrap=True)

    def _transliterate(self, text: str) -> str:
        return text.replace("±", "+/-") if self._console.options.ascii_only else text


def capture_output(print_output: Callable[[Console], None]) -> str:
    """Call `print_output` with a 100-column console and return its output without styles."""
    console = Console(width=100, color_system=None, force_jupyter=False)
    with console.capture() as capture:
        print_output(console)
    return capture.get().rstrip()


def _split_table(text_table: TextTable, width: int) -> Iterator[TextTable]:
    """Yield tables no wider than `width`, each of which repeats the first column."""
    part = text_table[:2]
    for column in text_table[2:]:
        if _measure_table_width([*part, column]) > width:
            yield part
            part = text_table[:1]
        part = [*part, column]
    yield part


def _measure_table_width(columns: Iterable[Column]) -> int:
    return sum(_measure_column_width(column) + _COLUMN_GAP for column in columns) - _COLUMN_GAP


def _measure_column_width(column: Column) -> int:
    return max(map(cell_len, (*column.heading.split("\n"), *column.cells)))


def _pad_cells(column: Column, heading: list[str]) -> list[str]:
    width = _measure_column_width(column)
    padded_cells = ((cell, " " * (width - cell_len(cell))) for cell in (*heading, *column.cells))
    return [cell + padding if column.values is None else padding + cell for cell, padding in padded_cells]
