"""Tables shared by the terminal output, the page and the notebook display."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from candlecast.evaluation.forecast_table import format_quantile_column
from candlecast.evaluation.walkforward.run import Run
from candlecast.report.common import formats
from candlecast.report.common.columns import Column, TextTable, build_numeric_column
from candlecast.report.common.formats import NumberFormatter
from candlecast.report.forecast import report_data, steps
from candlecast.report.forecast.steps import ColumnArrays, SymbolForecast

_MAX_UNGROUPED_STEPS = 10  # up to this horizon, the date heading names no period


def drop_empty_columns(columns: Sequence[Column]) -> TextTable:
    """Drop the columns in which every cell is `MISSING`, such as a classifier's ranges."""
    return [column for column in columns if any(cell != formats.MISSING for cell in column.cells)]


def select_rows(text_table: TextTable, rows: Sequence[int]) -> TextTable:
    """Return the table with only `rows`, in that order."""
    return [
        replace(
            column,
            cells=[column.cells[row] for row in rows],
            values=column.values and [column.values[row] for row in rows],
        )
        for column in text_table
    ]


def build_step_table(run: Run, forecast: SymbolForecast) -> TextTable:
    """Return a table with a row for each step of `forecast`."""
    cells, price_format, changes = forecast.cells, forecast.price_format, steps.compute_change(forecast.cells, "q0.5")
    events = [", ".join(event.label for event in forecast.events if event.step == step) for step in cells["step"]]
    unit = formats.format_bar_unit(run.prices[forecast.symbol].calendar).split()[-1].title()
    rise = "of rise" if run.settings.column == "close" else "above close"
    date_heading = (
        f"Date, by\n{forecast.period}" if forecast.period and cells["step"][-1] > _MAX_UNGROUPED_STEPS else "Date"
    )
    return drop_empty_columns(
        [
            Column(
                date_heading if formats.is_date(cells["time"][0]) else "Time",
                list(map(formats.format_time, cells["time"])),
            ),
            build_numeric_column(
                f"{unit}s\nahead",
                cells["step"],
                formats.format_integer,
                drop_priority=2 if len(forecast) < cells["step"][-1] else 6,
            ),
            build_numeric_column("Median", cells["q0.5"], price_format),
            build_numeric_column(
                "Change",
                changes,
                formats.format_signed_percent if np.abs(changes).max() >= 0.005 else formats.format_precise_percent,
                drop_priority=5,
            ),
            build_range_column(
                "50% range\n(1 time in 2)", cells["q0.25"], cells["q0.75"], price_format, drop_priority=4
            ),
            build_range_column("90% range\n(9 times in 10)", cells["q0.05"], cells["q0.95"], price_format),
            build_numeric_column(
                "Expected\nmove", steps.compute_expected_move(run, forecast), formats.format_plus_minus, drop_priority=3
            ),
            build_numeric_column(f"Probability\n{rise}", cells["p_up"], formats.format_probability),
            *build_requested_columns(run, cells, price_format),
            *([build_numeric_column("Actual", cells["actual"], price_format)] if "actual" in cells else []),
            *([Column("Event", events)] if any(events) else []),
        ]
    )


def build_symbol_table(table: pd.DataFrame) -> TextTable:
    """Format the result of `report_data.compute_symbol_scores`."""
    trading = [build_numeric_column("Trading\nreturn", table["return"], formats.format_signed_percent, drop_priority=1)]
    return drop_empty_columns(
        [
            Column("Symbol", list(table.index)),
            build_numeric_column("In 90%\nrange", table["cover90"], formats.create_formatter(".0%")),
            build_numeric_column("Range error\nvs GARCH", -table["range_gain"], formats.format_signed_percent),
            build_numeric_column("Error vs\nno change", -table["price_gain"], formats.format_signed_percent),
            build_numeric_column("Hit\nrate", table["direction_accuracy"], formats.format_percent),
            *([] if table["return"].equals(table["buy_and_hold"]) else trading),
            build_numeric_column(
                "Buy and\nhold", table["buy_and_hold"], formats.format_signed_percent, drop_priority=1
            ),
        ]
    )


def build_model_table(run: Run) -> TextTable:
    """Format the result of `report_data.compute_model_scores`. Errors in price units require a single symbol."""
    model_scores, is_single_symbol = report_data.compute_model_scores(run), len(run.symbols) == 1
    persistence_column = build_numeric_column(
        f"vs last\n{run.settings.column}", model_scores["mae_vs_own_last"] - 1, formats.format_signed_percent
    )
    return drop_empty_columns(
        [
            Column("Model", list(model_scores.index)),
            *(
                [build_numeric_column("Mean\nerror", model_scores["mae"], formats.format_error)]
                if is_single_symbol
                else []
            ),
            build_numeric_column(
                "Mean\nerror %",
                model_scores["mape"] / 100,
                formats.create_formatter(".2%"),
                drop_priority=2 * is_single_symbol,
            ),
            build_numeric_column("vs no\nchange", -model_scores["price_gain"], formats.format_signed_percent),
            *([persistence_column] if run.settings.column != "close" else []),
            build_numeric_column("Range vs\nGARCH", -model_scores["range_gain"], formats.format_signed_percent),
            build_numeric_column("In 90%\nrange", model_scores["cover90"], formats.create_formatter(".0%")),
            build_numeric_column("Hit\nrate", model_scores["direction_accuracy"], formats.format_percent),
            build_numeric_column("AUC", model_scores["auc"], formats.format_ratio),
            build_numeric_column("Brier", model_scores["brier"], formats.create_formatter(".4f"), drop_priority=3),
        ]
    )


def build_range_column(
    heading: str, low: ArrayLike, high: ArrayLike, formatter: NumberFormatter, drop_priority: int = 0
) -> Column:
    """Return a column of `low to high` cells, sorted by their width."""
    bounds = list(zip(np.asarray(low, float).tolist(), np.asarray(high, float).tolist(), strict=True))
    cells = [
        formats.MISSING if math.isnan(lower) else f"{formatter(lower)} to {formatter(upper)}" for lower, upper in bounds
    ]
    return Column(heading, cells, [upper - lower for lower, upper in bounds], drop_priority)


def build_requested_columns(run: Run, cells: ColumnArrays, price_format: NumberFormatter) -> Iterator[Column]:
    """Yield a column for each of `settings.quantiles`, the trade's side, and each level's probability."""
    for level in sorted(set(run.settings.quantiles)):
        yield build_numeric_column(f"{100 * level:g}%\nlevel", cells[format_quantile_column(level)], price_format)
    for name in cells:
        if name == "side":
            yield Column("Side", [side if isinstance(side, str) else formats.MISSING for side in cells[name]])
        elif heading := format_probability_heading(name):
            yield build_numeric_column(heading, cells[name], formats.format_probability)


def format_probability_heading(column: str) -> str | None:
    """Return the heading of a level's probability column, such as `p_touch_-5%`, or else None."""
    if not column.startswith("p_") or column == "p_up":
        return None
    question, _, level = column.removeprefix("p_").partition("_")
    return f"{'Take-profit' if question == 'take' else question.title()}\n{level}".strip()
