"""The Jinja environment of every page.

`frame.html` is the layout that a report extends, and `components.html` has the macros that reports and the app
compose. Templates read only view data: strings, numbers, tables, charts and the types in `components`.
"""

import base64
import gzip
import html
import json
from contextvars import ContextVar
from functools import cache
from itertools import count, repeat
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
lazy from plotly.offline import get_plotlyjs

from candlecast.messages import Message, OptionFormatter, format_flag
from candlecast.report.common.columns import Column, TextTable
from candlecast.text import sanitize_text
from candlecast.version import __version__

_REPORT_PACKAGE = "candlecast.report"

option_formatter: ContextVar[OptionFormatter] = ContextVar("option_formatter", default=format_flag)
"""How templates name an option in a `Message`. The app substitutes its fields' labels for the flags."""


@cache
def get_environment(package: str = _REPORT_PACKAGE) -> Environment:
    """Return the autoescaping environment that loads the templates of `package`, and then those of the report."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(name) for name in (package, _REPORT_PACKAGE)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_finalize_text,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.globals |= {"render_rows": _render_rows, "format_class": _format_class, "version": __version__}
    return environment


def load_macros(template: str, package: str = _REPORT_PACKAGE) -> dict[str, Any]:
    """Return the macros of `template` by name. Each is a function from view data to HTML."""
    return vars(get_environment(package).get_template(template).module)


def render_document(template: str, is_fragment: bool, /, **view: Any) -> str:
    """Render a template that extends `frame.html`.

    Args:
        template: The file name of the template.
        is_fragment: Whether to render only the content, for a page that has the styles and scripts already.
        view: The template's variables. The frame requires `subject`, `kind`, `subtitle`, `description`,
            `alerts` and `notes`.
    """
    plotly_script = None if is_fragment else get_plotlyjs()
    return get_environment().get_template(template).render(view, is_fragment=is_fragment, plotly_script=plotly_script)


def compress_json(content: object) -> str:
    """Return `content` as gzipped JSON in Base64, which page.js decodes."""
    return base64.b64encode(gzip.compress(json.dumps(content).encode(), compresslevel=5, mtime=0)).decode()


def _finalize_text(value: object) -> object:
    if isinstance(value, Message):
        value = value.render(option_formatter.get())
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return sanitize_text(text) if is_text and not (text := str(value)).isprintable() else value


def _format_class(column: Column) -> Markup:
    names = ["text"] * (column.values is None) + ["spare"] * (column.drop_priority > 1)
    return Markup(f' class="{" ".join(names)}"' if names else "")


def _render_rows(table: TextTable, selectable_count: int, max_rows: int | None) -> Markup:
    """Render the body of the `table` macro, several times faster than a Jinja loop."""
    columns: list[list[str]] = []
    for column in table:
        cells = [html.escape(cell if cell.isprintable() else sanitize_text(cell)) for cell in column.cells[:max_rows]]
        if not columns:
            cells[:selectable_count] = [f"<button>{cell}</button>" for cell in cells[:selectable_count]]
        start = f"<td{_format_class(column)}"
        keys = [f' data-value="{value:.6g}"' for value in column.values or ()] if selectable_count else []
        columns.append([f"{start}{key}>{cell}</td>" for cell, key in zip(cells, keys or repeat(""), strict=False)])
    row_tags = (f'<tr data-panel="{row}">' if row < selectable_count else "<tr>" for row in count())
    rows = zip(row_tags, zip(*columns, strict=True), strict=False)
    return Markup("\n".join(f"{tag}{''.join(cells)}</tr>" for tag, cells in rows))
