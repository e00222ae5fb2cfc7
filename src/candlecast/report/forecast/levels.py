"""Sentences and tables for the `above`, `below`, `touch` and `stop` options, and for their backtest."""

from collections.abc import Callable
from typing import Any

import numpy as np

from candlecast.barriers.backtest import LevelTest
from candlecast.barriers.first_passage import detect_recent_ranges
from candlecast.barriers.levels import Position, compute_level_price, iterate_level_queries
from candlecast.barriers.trades import resolve_trade
from candlecast.evaluation.walkforward.run import Run
from candlecast.report.common import formats, phrases
from candlecast.report.common.columns import Column, TextTable, build_numeric_column
from candlecast.report.forecast.tables import drop_empty_columns, format_probability_heading

_KINDS = ("above", "below", "touch")
_MIN_SAMPLE_SIZE = 10  # to report a mean or a proportion
_format_brier = formats.create_formatter(".4f")


def list_levels(run: Run, symbol: str) -> list[tuple[str, float]]:
    """Return (label, price) for each level of `symbol`.

    With several symbols, absolute prices outside half to twice the last close are omitted: they apply to
    another symbol and would distort the chart's axis.
    """
    settings, last = run.settings, float(run.prices[symbol].close[-1])
    levels = [
        (question.kind.title(), level)
        for question in iterate_level_queries(settings, *_KINDS)
        if (level := question.get_level(settings, symbol))
        if len(run.symbols) == 1 or not isinstance(question.level, float) or 0.5 < question.level / last < 2
    ]
    if (position := run.positions.get(symbol)) and position.stop:
        levels += [("Stop-loss", position.stop), *([("Take-profit", position.take)] if position.take else [])]
    names = {compute_level_price(level, run.prices[symbol]): name for name, level in levels}
    return [(f"{name} {formats.format_price(price)}", price) for price, name in names.items()]


def describe_position(run: Run, symbol: str) -> list[str]:
    """Return sentences on the touch probabilities, stop, position size and drawdown of `symbol`."""
    if not (position := run.positions.get(symbol)):
        return []
    end, bars = run.last_step_rows[symbol], run.prices[symbol]
    has_range = detect_recent_ranges(bars)[-1]
    within, messages = f"Within {formats.format_duration(int(end['step']), bars.calendar)}", []
    touches = [
        f"{_format_level(compute_level_price(level, bars), end['last'])} is "
        f"{formats.format_probability(end[question.column])}"
        for question in iterate_level_queries(run.settings, "touch")
        if (level := question.get_level(run.settings, symbol))
    ]
    if touches:
        messages.append(f"{within}, the probability of touching {', and '.join(touches)}.")
    if position.stop:
        messages += [
            _describe_first_touch(position, end, within),
            _describe_position_size(position, run.settings.risk_per_trade, end["last"], has_range),
        ]
    elif position.exit:
        messages.append(f"The {position.side} trade has reached its {position.exit}, so there is no position.")
    move = "rise from a low close" if position.side == "short" else "fall from a high close"
    messages.append(
        f"The worst {move} on the way is likely to be about {formats.format_percent(position.drawdown)}, and 1 time "
        "in 20 over "
        f"{formats.format_percent(position.bad_drawdown)}."
    )
    if not has_range:
        messages.append(
            "These prices have no Highs and Lows, so moves within a bar are not counted, and touches are fewer."
        )
    return messages


def build_position_table(run: Run) -> TextTable:
    """Return a table of stops, sizes and drawdowns, with a row for each symbol that has paths."""
    if not (positions := run.positions):
        return []

    def build_column(
        heading: str,
        getter: Callable[[Position], float | None],
        formatter: formats.NumberFormatter,
        drop_priority: int = 0,
    ) -> Column:
        return build_numeric_column(
            heading, np.array([getter(position) for position in positions.values()], float), formatter, drop_priority
        )

    quantities, values = np.array([position.round_size() or (np.nan, np.nan) for position in positions.values()]).T
    currencies = [position.currency for position in positions.values()]
    worth_cells = list(map(_format_amount, values, currencies, strict=True))
    return drop_empty_columns(
        [
            Column("Symbol", list(positions)),
            Column("Side", list(map(format_side, positions.values()))),
            build_column("Stop-loss", lambda trade: trade.stop, formats.format_price),
            build_column("Take-profit", lambda trade: trade.take, formats.format_price),
            Column(
                "Prices\nin",
                [position.price_currency or formats.MISSING for position in positions.values()],
                drop_priority=3,
            ),
            build_column("Loss if\nstopped", lambda trade: trade.stop_loss, formats.format_percent),
            build_numeric_column("Quantity", quantities, _format_quantity),
            Column("Worth", worth_cells, values.tolist(), drop_priority=0 if any(currencies) else 2),
            build_column("Median\ndrawdown", lambda trade: trade.drawdown, formats.format_percent),
            build_column("1 time\nin 20", lambda trade: trade.bad_drawdown, formats.format_percent, drop_priority=1),
        ]
    )


def format_side(position: Position) -> str:
    """Return the side of the trade, with its exit if it has ended."""
    if position.exit:
        return f"{position.side}, hit {position.exit}"
    return position.side if position.stop else formats.MISSING


def describe_backtest(run: Run) -> list[str]:
    """Return sentences on the backtest of touch probabilities, stop losses and drawdowns."""
    if not run.settings.needs_paths:
        return []
    if not run.level_backtest:
        return ["No past outcome has tested the probabilities of touching these levels."]
    messages = [
        f"{format_test_label(run, column)}: the test gave "
        f"{formats.format_probability(test.rows['chance'].mean())} on average, and it happened "
        f"{test.rows['happened'].mean():.0%} of the time. That is {phrases.OUTCOME_RELATIONS[test.outcome]} the "
        "Brownian formula"
        f"{_format_brier_ratio(test)}."
        for column, test in run.level_backtest.tests.items()
    ]
    positions = run.level_backtest.positions
    if len(stopped := positions.dropna(subset="loss").astype(float)) >= _MIN_SAMPLE_SIZE:
        loss, expected, nominal = (f"{stopped[name].mean():.2%}" for name in ("loss", "expected_loss", "nominal_loss"))
        messages.append(
            f"Stopped trades lost {loss} on average: {expected} was expected, and {nominal} at the stop price."
        )
    if len(positions) >= 2 * _MIN_SAMPLE_SIZE:
        exceeded_count = int((positions["drawdown"] > positions["bad_drawdown"]).sum())
        messages.append(
            f"The 1 in 20 drawdown was exceeded in {exceeded_count:,} of {len(positions):,} separate periods."
        )
    return messages


def build_backtest_table(run: Run) -> TextTable:
    """Return the backtest scores at the last step, with a row for each probability column."""
    if not run.level_backtest:
        return []
    tests = run.level_backtest.tests.values()
    return [
        Column("Level", [format_test_label(run, column) for column in run.level_backtest.tests]),
        build_numeric_column(
            "Probability\ngiven", [test.rows["chance"].mean() for test in tests], formats.format_percent
        ),
        build_numeric_column("Happened", [test.rows["happened"].mean() for test in tests], formats.format_percent),
        build_numeric_column(
            "Formula\ngave", [test.rows["brownian"].mean() for test in tests], formats.format_percent, drop_priority=1
        ),
        build_numeric_column("Brier", [test.brier for test in tests], _format_brier),
        build_numeric_column("Formula's\nBrier", [test.brownian_brier for test in tests], _format_brier),
        Column("Verdict", [test.outcome for test in tests]),
    ]


def format_label(column: str) -> str:
    """Return the one-line label of a probability `column`."""
    return " ".join((format_probability_heading(column) or column).split())


def format_test_label(run: Run, column: str) -> str:
    """Return the label of a tested `column`, with the sides of the trades if it is an exit."""
    sides = {trade.side for symbol in run.symbols if (trade := resolve_trade(run.settings, run.prices[symbol]))}
    return format_label(column) + (f", {' and '.join(sorted(sides))}" if column.endswith("_first") else "")


def _format_level(price: float, last: float) -> str:
    return f"{formats.format_price(price)} ({formats.format_signed_percent(price / last - 1)})"


def _describe_first_touch(position: Position, end: dict[str, Any], within: str) -> str:
    assert position.stop
    stopped = f"{within}, a {position.side} trade hits its stop at {_format_level(position.stop, end['last'])}"
    if not position.take:
        return f"{stopped} {formats.format_probability(end['p_stop_first'])} of the time."
    stop, take = end["p_stop_first"], end["p_take_first"]
    return (
        f"{stopped} first {formats.format_probability(stop)} of the time, its take-profit at "
        f"{_format_level(position.take, end['last'])} "
        f"first {formats.format_probability(take)}, and neither {formats.format_probability(1 - stop - take)}."
    )


def _describe_position_size(position: Position, risk: float | None, last: float, has_range: bool) -> str:
    fill = "Allowing for gaps through the stop" if has_range else "Filled at the first close past the stop"
    loss = f"{fill}, a stopped trade loses {position.stop_loss:.2%} on average."
    if not (risk and (size := position.round_size())):
        return loss
    verb = "sell short" if position.side == "short" else "buy"
    price = f"{formats.format_price(last)} {position.price_currency or ''}".rstrip()
    return (
        f"{loss} To lose {_format_amount(risk, position.currency)} then, {verb} {_format_quantity(size[0])} at "
        f"{price}, worth {_format_amount(size[1], position.currency)}."
    )


def _format_quantity(quantity: float) -> str:
    return formats.create_formatter(",.12g")(quantity)


def _format_amount(amount: float, currency: str | None) -> str:
    if np.isnan(amount):
        return formats.MISSING
    return f"{formats.format_integer(amount) if amount >= 1000 else f'{amount:.4g}'} {currency or ''}".rstrip()


def _format_brier_ratio(test: LevelTest) -> str:
    return f" ({test.brier / test.brownian_brier:.2f} of its Brier score)" if test.rows["happened"].any() else ""
