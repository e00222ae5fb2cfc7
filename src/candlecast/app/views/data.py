"""The page of sources: how each was read, and its reading options."""

from collections.abc import Mapping
from typing import Any

from candlecast.app.fields import READING_FIELDS
from candlecast.app.sources import Reading
from candlecast.app.workspace import Workspace
from candlecast.report.common import formats, phrases
from candlecast.report.common.components import build_finding_rows
from candlecast.text import format_count


def build_view(workspace: Workspace, query: Mapping[str, str]) -> dict[str, Any]:
    """Return the variables of data.html. The source `query["source"]` shows all its options."""
    sources, selected = list_sources(workspace), query.get("source")
    return {"sources": [source for source in sources if selected in (None, source["name"])], "selected": selected}


def list_sources(workspace: Workspace, symbol: str | None = None) -> list[dict[str, Any]]:
    """Return the status of each source, or of those that provide `symbol`."""
    readings = {source.name: workspace.library.readings.get(source.name) for source in workspace.state.sources}
    return [
        _build_status(workspace, name, reading)
        for name, reading in readings.items()
        if symbol is None or (reading and symbol in reading.prices)
    ]


def _build_status(workspace: Workspace, name: str, reading: Reading | None) -> dict[str, Any]:
    form = workspace.get_form(f"source:{name}", READING_FIELDS)
    if not reading or reading.form.texts != form.texts:
        return {"name": name, "form": form, "summary": "Not read yet", "findings": [], "needs_attention": not reading}
    findings = build_finding_rows(reading.prices.findings)
    return {
        "name": name,
        "form": reading.form,
        "summary": _describe_prices(reading),
        "findings": findings,
        "needs_attention": bool(reading.form.errors) or any(row.remedies and row.is_important for row in findings),
    }


def _describe_prices(reading: Reading) -> str:
    if not (series := list(reading.prices.values())):
        return "Left out"
    calendar = series[0].calendar
    count = format_count(sum(map(len, series)), f"{formats.format_interval(calendar.interval_name)} bar")
    first, last = min(bars.times[0].date() for bars in series), max(bars.times[-1].date() for bars in series)
    return f"{phrases.format_name_list(list(reading.prices))}: {count}, {first} to {last}, {calendar.display_name}"
