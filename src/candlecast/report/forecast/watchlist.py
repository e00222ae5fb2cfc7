"""The watchlist table: a row for each symbol at the last step, sorted by `settings.sort`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from candlecast.evaluation.walkforward.run import Run
from candlecast.features.returns import compute_split_adjusted_prices
from candlecast.models.distribution import interpolate_quantiles
from candlecast.models.tracks import Track
from candlecast.report.common import formats
from candlecast.report.common.columns import Column, TextTable, build_numeric_column
from candlecast.report.forecast import explanation, levels, sentences, steps, tables
from candlecast.report.forecast.steps import SymbolForecast

_ORDER_DESCRIPTIONS = {
    "risk": "unusual risk first",
    "move": "largest expected move first",
    "earnings": "next to report first",
    "levels": "likeliest to reach a level first",
    "change": "most changed since the last run first",
    "rise": "likeliest to rise first",
    "symbol": "by name",
    "given": "in the order given",
}
_MAX_CUTOFF_LAG = np.timedelta64(5, "D")  # beyond this lag between symbols, the date column is never dropped
_CHANGE_COLUMNS = ("last_run", "price_change", "range_change", "left_range")


def build_frame(run: Run, forecasts: Mapping[str, SymbolForecast]) -> pd.DataFrame:
    """Return the watchlist, sorted by `settings.sort`. Changes and moves are fractions."""
    table = pd.DataFrame(
        [_build_row(run, forecasts[symbol]) for symbol in run.symbols if symbol in run.primary_forecasts]
    )
    key = _compute_sort_key(table, run.settings.sort or "risk")
    return table.loc[key.sort_values(kind="stable").index].reset_index(drop=True)


def _build_row(run: Run, forecast: SymbolForecast) -> dict[str, Any]:
    row = {name: cells[-1] for name, cells in forecast.cells.items()}
    row["expected_move"] = steps.compute_expected_move(run, forecast)[-1]
    row["vs_usual"] = explanation.compute_range_ratio(run, forecast.symbol)
    row["earnings"], row["earnings_date_is"] = _find_next_earnings(run, forecast)
    if position := run.positions.get(forecast.symbol):
        row |= {
            "stop": position.stop,
            "take": position.take,
            "quantity": position.quantity,
            "currency": position.currency,
            "drawdown": position.drawdown,
        }
    if run.previous is not None:
        previous = run.previous.get(forecast.symbol)
        row |= (
            _compare_with_previous(previous, run.primary_forecasts[forecast.symbol])
            if previous
            else dict.fromkeys(_CHANGE_COLUMNS, np.nan)
        )
    return row


def _find_next_earnings(run: Run, forecast: SymbolForecast) -> tuple[str, str]:
    """Return the next earnings date and its origin. A provided date may lie beyond the horizon."""
    if events := run.prices[forecast.symbol].events.get("earnings"):
        today = np.datetime64(forecast["cutoff"][0][:10], "D").astype(int)
        if len(future_days := events.days[events.days + (events.when > 0) > today]):
            return str(future_days[0].astype("M8[D]")), "given"
    inferred = (event for event in forecast.events if event.origin == "inferred")
    return next(((forecast.format_step_time(event.step), event.origin) for event in inferred), ("", ""))


def _compare_with_previous(previous: Track, current: Track) -> dict[str, Any]:
    bars, cutoff = current.bars, int(previous.cutoffs[0])
    closes = compute_split_adjusted_prices(bars)
    price_change = closes[-1] / closes[cutoff] - 1
    range_change, breach_sign, elapsed_steps = np.nan, np.nan, len(bars) - 1 - cutoff
    if previous.quantiles is not None and current.quantiles is not None:
        previous_bounds, current_bounds = (
            interpolate_quantiles(quantiles[0], (0.05, 0.95)) for quantiles in (previous.quantiles, current.quantiles)
        )
        step = min(len(previous_bounds), len(current_bounds)) - 1
        range_change = (
            np.ptp(current_bounds[step]) / np.ptp(previous_bounds[step]) - 1
            if np.ptp(previous_bounds[step])
            else np.nan
        )
        if elapsed_steps <= len(previous_bounds) and np.isfinite(
            outcome := previous.compute_outcomes()[0, elapsed_steps - 1]
        ):
            breach_sign = float(outcome > previous_bounds[elapsed_steps - 1, 1]) - float(
                outcome < previous_bounds[elapsed_steps - 1, 0]
            )
    last_run = formats.format_time(bars.times[cutoff].isoformat()).removesuffix(" 00:00")
    return dict(zip(_CHANGE_COLUMNS, (last_run, price_change, range_change, breach_sign), strict=True))


def _compute_sort_key(table: pd.DataFrame, order: str) -> pd.Series[Any]:
    """Return ascending sort keys for `order`. Missing values sort last."""
    keys = {
        "risk": -table["vs_usual"],
        "move": -table["expected_move"],
        "earnings": table["earnings"].mask(table["earnings"] == ""),
        "levels": -table[[name for name in table if tables.format_probability_heading(str(name))]].max(axis=1),
        # Scaled by the expected move, so that volatile symbols do not always sort first.
        "change": -(table.get("price_change", np.nan) / table["expected_move"].fillna(1)).abs(),
        "rise": -table["p_up"],
        "symbol": table["symbol"].str.casefold(),
        "given": table.index.to_series(),
    }
    return keys[order]


def format_heading(run: Run, table: pd.DataFrame) -> str:
    """Describe the horizon, column and sort order of the watchlist."""
    return f"{describe_horizon(run)}, {describe_order(run, table)}"


def describe_horizon(run: Run) -> str:
    """Describe the horizon, and the column unless it is the close."""
    column = "" if run.settings.column == "close" else f" for the {run.settings.column}"
    return sentences.describe_horizon(run) + column


def describe_order(run: Run, table: pd.DataFrame) -> str:
    """Describe the row order of `table`."""
    order = run.settings.sort or "risk"
    return _ORDER_DESCRIPTIONS[order if _compute_sort_key(table, order).notna().any() else "given"]


def build_table(run: Run, table: pd.DataFrame) -> TextTable:
    """Format the result of `build_frame`."""
    cells = steps.extract_columns(table)
    has_quantiles = bool(np.isfinite(cells["q0.5"]).any())
    models = [Column("Model", list(cells["model"]))] if set(cells["model"]) != {run.primary_model} else []
    earnings = zip(cells["earnings"], cells["earnings_date_is"], strict=True)
    days = cells["cutoff"].astype("U10").astype("M8[D]")
    is_stale = bool(np.ptp(days) > _MAX_CUTOFF_LAG)
    low, high = (steps.compute_change(cells, name) for name in ("q0.05", "q0.95"))
    columns = [
        Column("Symbol", list(cells["symbol"])),
        *models,
        build_numeric_column("Last\nclose", cells["last"], formats.format_price, drop_priority=1),
        build_numeric_column("Expected\nmove", cells["expected_move"], formats.format_plus_minus),
        build_numeric_column("Against\nusual", cells["vs_usual"], formats.format_multiple),
        build_numeric_column("Volatility\na year", cells["volatility"], formats.format_volatility, drop_priority=2),
        Column("Next\nearnings", [day + "?" * (origin == "inferred") or formats.MISSING for day, origin in earnings]),
        *tables.build_requested_columns(run, cells, formats.format_price),
        *(_build_change_columns(cells) if run.previous else ()),
        tables.build_range_column(
            "90% range\n(9 times in 10)", low, high, formats.format_signed_percent, drop_priority=3
        ),
        build_numeric_column(
            "Probability\nof a rise", cells["p_up"], formats.format_probability, drop_priority=4 * has_quantiles
        ),
        Column(
            "For",
            [formats.format_time(label) for label in cells["time"]],
            drop_priority=5 * (has_quantiles and not is_stale),
        ),
    ]
    return tables.drop_empty_columns(columns)


def build_position_table(run: Run, table: pd.DataFrame) -> TextTable:
    """Return stops, sizes and drawdowns in the row order of `table`."""
    rows = {symbol: row for row, symbol in enumerate(run.positions)}
    return tables.select_rows(
        levels.build_position_table(run), [rows[symbol] for symbol in table["symbol"] if symbol in rows]
    )


def _build_change_columns(cells: steps.ColumnArrays) -> list[Column]:
    prices = build_numeric_column("Price since\nlast run", cells["price_change"], formats.format_signed_percent)
    marked = [
        cell + "!" * bool(abs(breach_sign) > 0)
        for cell, breach_sign in zip(prices.cells, cells["left_range"], strict=True)
    ]
    return [
        Column(prices.heading, marked, prices.values),
        build_numeric_column("Range since\nlast run", cells["range_change"], formats.create_formatter("+z.0%")),
    ]


def format_legend(run: Run, table: pd.DataFrame) -> str:
    """Explain the columns that `table` has."""
    messages = [f"Forecast by {sentences.describe_model(run.primary_model)}."]
    if table["expected_move"].notna().any():
        messages.append("The expected move is one standard deviation: most moves are smaller.")
    if table["vs_usual"].notna().any():
        messages.append("2.0x is twice the symbol's usual range.")
    if (table["earnings_date_is"] == "inferred").any():
        messages.append('"?" marks a date inferred from past quarters; the others were given.')
    if run.previous:
        days = table["last_run"].dropna()
        since = f"from {days.min()}" + ("" if days.min() == days.max() else f" to {days.max()}")
        breach_note = ' "!" marks a price that has left its 90% range.' if (table["left_range"].abs() > 0).any() else ""
        messages.append(f"The last run's prices were {since}.{breach_note}")
    elif run.previous is not None:
        messages.append("The ledger has no earlier forecast to compare with yet.")
    return " ".join(messages)
