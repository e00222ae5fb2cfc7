"""The report.html of a forecast or backtest, and its shorter notebook display."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import tomli_w

from candlecast.evaluation.walkforward.run import Run
from candlecast.report.common import findings, formats
from candlecast.report.common.columns import TextTable
from candlecast.report.common.components import KeyFigure, build_data_table, build_finding_rows
from candlecast.report.common.drawing import Chart
from candlecast.report.common.rendering import compress_json, get_environment, load_macros, render_document
from candlecast.report.forecast import (
    evidence,
    explanation,
    levels,
    report_data,
    sentences,
    spreadsheets,
    steps,
    tables,
    watchlist,
)
from candlecast.report.forecast.charts import prices
from candlecast.report.forecast.steps import SymbolForecast

_MAX_PANELS = 500
"""Symbols beyond this count appear only in the tables."""
_MAX_STEPS, _MAX_STEPS_MANY_SYMBOLS = 25, 10


@dataclass(frozen=True)
class Panel:
    """The view data of one symbol, for the macros in symbol.html."""

    symbol: str
    heading: str
    figures: list[KeyFigure]
    level_figures: list[KeyFigure]
    steps: TextTable
    charts: dict[str, Chart]
    explanations: list[str]
    """The sentences below the forecast chart."""
    levels: list[str]
    backtest_summary: str
    """The symbol's own results, if the backtest pools several symbols."""


def render_page(run: Run, summary: Mapping[str, Any]) -> str:
    """Render report.html. `summary` is the content of summary.json."""
    forecasts = steps.select_forecasts(run, run.symbols)
    watchlist_frame = _build_watchlist_frame(run, forecasts)
    scores = report_data.compute_symbol_scores(run)
    order = list(dict.fromkeys([*([] if watchlist_frame is None else watchlist_frame["symbol"]), *run.symbols]))
    records = scores.to_dict("index") if len(order) > 1 else {}
    panels = [build_panel(run, forecasts[symbol], records.get(symbol)) for symbol in order[:_MAX_PANELS]]
    kind = "forecast" if run.live else "backtest"
    is_outdated = any(finding.code == "old_data" for finding in run.findings)
    recipe = tomli_w.dumps(run.settings.model_dump(mode="json", exclude_none=True, exclude={"jobs"}))
    return render_document(
        "page.html",
        False,
        **_build_shared_view(run, watchlist_frame),
        kind=kind,
        subtitle=f"{kind}, {sentences.describe_horizon(run)}",
        is_live=bool(run.live),
        bar_unit=formats.format_bar_unit(sentences.get_display_calendar(run)),
        panel=panels[0],
        panel_count=len(panels),
        compressed_panels=compress_json(_render_panels(run, panels)) if len(panels) > 1 else None,
        compressed_downloads=compress_json(spreadsheets.build_downloads(run, forecasts, watchlist_frame)),
        symbol_table=tables.build_symbol_table(scores.loc[order]) if len(order) > 1 else None,
        evidence_view=evidence.build_evidence_view(run),
        # The page states its own age when it is opened, unless a finding already does.
        last_day=run.live and not is_outdated and max(forecast["cutoff"][0][:10] for forecast in forecasts.values()),
        findings=build_finding_rows(run.findings),
        recipe_lines=recipe.splitlines(),
        versions=summary["versions"],
        data_table=build_data_table(summary["data"]),
    )


def render_fragment(run: Run) -> str:
    """Render the notebook display. It has no scripts, so that static notebook viewers can show it."""
    forecasts = steps.select_forecasts(run, list(run.primary_forecasts))
    forecast = forecasts[run.symbols[0]].downsample(_MAX_STEPS) if run.live and len(run.symbols) == 1 else None
    watchlist_frame = _build_watchlist_frame(run, forecasts)
    has_symbol_table = watchlist_frame is None and len(run.symbols) > 1
    template = get_environment().get_template("notebook.html")
    is_tested = bool(report_data.get_backtest_span(run))
    return template.render(
        _build_shared_view(run, watchlist_frame),
        model_table=tables.build_model_table(run) if is_tested else None,
        input_lines=explanation.describe_inputs(run),
        level_lines=levels.describe_backtest(run) if is_tested else [],
        symbol_table=tables.build_symbol_table(report_data.compute_symbol_scores(run)) if has_symbol_table else None,
        panel=forecast and build_panel(run, forecast, None),
    )


def _build_watchlist_frame(run: Run, forecasts: Mapping[str, SymbolForecast]) -> pd.DataFrame | None:
    return watchlist.build_frame(run, forecasts) if run.live and len(run.symbols) > 1 else None


def _build_shared_view(run: Run, watchlist_frame: pd.DataFrame | None) -> dict[str, Any]:
    """Return the view data that both the page and the notebook display use."""
    return {
        "subject": sentences.format_subject(run),
        "description": sentences.describe_prices(run),
        "symbol_count": len(run.symbols),
        "is_tested": bool(report_data.get_backtest_span(run)),
        "verdict": evidence.build_verdict_view(run),
        "watchlist": None if watchlist_frame is None else _build_watchlist_view(run, watchlist_frame),
        "alerts": findings.select_alerts(run),
        "notes": findings.select_notes(run)[0],
    }


def _build_watchlist_view(run: Run, frame: pd.DataFrame) -> dict[str, Any]:
    return {
        "horizon": watchlist.describe_horizon(run),
        "order": watchlist.describe_order(run, frame),
        "table": watchlist.build_table(run, frame),
        "legend": watchlist.format_legend(run, frame),
        "positions": watchlist.build_position_table(run, frame),
    }


def build_panel(run: Run, forecast: SymbolForecast, scores: Mapping[Any, float] | None) -> Panel:
    """Return the view data of `forecast`. `scores` is its row of `compute_symbol_scores` if symbols are pooled."""
    max_steps = _MAX_STEPS if len(run.symbols) <= 20 else _MAX_STEPS_MANY_SYMBOLS
    return Panel(
        symbol=forecast.symbol,
        heading=sentences.format_forecast_heading(run, forecast),
        figures=_build_key_figures(run, forecast),
        level_figures=_build_level_figures(forecast),
        steps=tables.build_step_table(run, forecast.downsample(max_steps)),
        charts=prices.build_symbol_charts(run, forecast),
        explanations=list(filter(None, [explanation.explain_range(run, forecast.symbol)])),
        levels=levels.describe_position(run, forecast.symbol),
        backtest_summary=sentences.describe_symbol_backtest(forecast.symbol, scores) if scores else "",
    )


def _render_panels(run: Run, panels: list[Panel]) -> list[str]:
    """Render the view of each symbol, which page.js displays when that symbol is selected."""
    render_view, notes = load_macros("symbol.html")["view"], sentences.group_messages_by_symbol(run)
    return [render_view(panel, notes.get(panel.symbol, ())) for panel in panels]


def _build_key_figures(run: Run, forecast: SymbolForecast) -> list[KeyFigure]:
    """Return the key figures of the last step of `forecast`."""
    end, price = {name: cells[-1] for name, cells in forecast.cells.items()}, forecast.price_format
    due = f"on {formats.format_time(end['time'])}"
    figures = [
        KeyFigure(
            "Close" if "actual" in end else "Last close", price(end["last"]), f"on {formats.format_time(end['cutoff'])}"
        )
    ]
    if forecast.has_quantiles:
        median, low, high = (end[name] / end["last"] - 1 for name in ("q0.5", "q0.05", "q0.95"))
        move = steps.compute_expected_move(run, forecast)[-1]
        change = formats.format_signed_percent if high - low > 0.02 else formats.format_precise_percent
        figures += [
            KeyFigure("Median", price(end["q0.5"]), f"{change(median)}, {due}"),
            KeyFigure(
                "90% range", f"{price(end['q0.05'])} to {price(end['q0.95'])}", f"{change(low)} to {change(high)}"
            ),
            KeyFigure("Expected move", formats.format_plus_minus(move), f"{price(move * end['last'])} either way"),
            KeyFigure("Volatility", formats.format_volatility(end["volatility"]), "a year"),
        ]
    figures.append(KeyFigure("Probability of a rise", formats.format_probability(end["p_up"]), due))
    if "actual" in end:
        figures.append(KeyFigure("Actual", price(end["actual"]), due))
    return figures


def _build_level_figures(forecast: SymbolForecast) -> list[KeyFigure]:
    """Return the probability of each level at the last step of `forecast`."""
    end = {name: cells[-1] for name, cells in forecast.cells.items()}
    probabilities = {
        heading: end[name]
        for name in sorted(end, key=lambda name: not name.endswith("_first"))
        if (heading := tables.format_probability_heading(name)) and pd.notna(end[name])
    }
    return [
        KeyFigure(
            heading.replace("\n", " "),
            formats.format_probability(probability),
            f"{'on' if heading.startswith(('Above', 'Below')) else 'by'} {formats.format_time(end['time'])}",
        )
        for heading, probability in probabilities.items()
    ]
