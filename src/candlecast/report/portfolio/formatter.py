"""Text and tables of a portfolio's risk, shared by the terminal output and report.html."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from candlecast.portfolio.outlook import QUANTILE_COLUMNS
from candlecast.portfolio.risk.assessment import ES_LEVEL, VAR_LEVEL, Assessment
from candlecast.report.common import findings, formats
from candlecast.report.common.columns import Column, TextTable, build_numeric_column
from candlecast.report.common.phrases import format_name_list, join_names
from candlecast.report.portfolio.summary import Summary
from candlecast.text import format_count

_MAX_LISTED_HOLDINGS = 10
_HOLDING_CODES = ("proxy", "assumed_currency")
_MIN_SHOWN_CASH = 0.005
format_loss_percent = formats.create_formatter("z,.2%")
format_share = formats.create_formatter("z,.1%")


@dataclass(frozen=True, eq=False)
class RiskFormatter:
    """Formats an `assessment` and its `summary` as sentences and tables."""

    assessment: Assessment
    summary: Summary

    @property
    def subject(self) -> str:
        return f"Portfolio of {format_count(len(self.summary['holdings']), 'holding')}"

    def format_span(self, step: int) -> str:
        """Format `step` bars as a duration."""
        return formats.format_duration(step, self.assessment.portfolio.index.calendar)

    def select_rows(self, section: str, **filters: Any) -> list[Summary]:
        """Return the rows of `summary[section]` whose fields equal `filters`."""
        return [row for row in self.summary[section] if all(row[name] == value for name, value in filters.items())]

    def format_money(self, amount: float) -> str:
        """Format an amount with the base currency, if that is known."""
        metadata = self.summary["portfolio"]
        return f"{amount:z,.{0 if metadata['value'] >= 10_000 else 2}f} {metadata['base_currency'] or ''}".rstrip()

    def format_loss(self, row: Summary, name: str) -> str:
        """Format `row[name]` as a percentage, followed by its monetary amount if there is one."""
        amount = row[f"{name}_money"]
        return format_loss_percent(row[name]) + ("" if amount is None else f" ({self.format_money(amount)})")

    def format_value(self, row: Summary, level: float) -> str:
        """Format a quantile of the outlook as an amount, or as a return if the holdings are weights."""
        value = row[QUANTILE_COLUMNS[level]]
        return (
            self.format_money(value) if self.summary["portfolio"]["value"] else formats.format_signed_percent(value - 1)
        )

    def select_messages(self) -> tuple[list[str], list[str], int]:
        """Return the warnings that precede all output, the notes, and the count of other findings that matter."""
        run = self.assessment.run
        dates = [finding.message for finding in run.findings if finding.code == "ends_early"]
        holding_findings = [finding for finding in run.findings if finding.code in _HOLDING_CODES or not finding.symbol]
        price_findings = [
            item for item in run.findings if item.code not in ("ends_early", *_HOLDING_CODES) and item.symbol
        ]
        # Selected separately, so that findings about prices cannot displace those about the holdings.
        (holding_notes, holding_count), (price_notes, price_count) = (
            findings.select_notes(replace(run, findings=group)) for group in (holding_findings, price_findings)
        )
        return [*dates, *findings.select_alerts(run)], [*holding_notes, *price_notes], holding_count + price_count

    def format_basis(self) -> str:
        """Describe the cutoff, the coverage, and the value to which percentages refer."""
        metadata, base = self.summary["portfolio"], self.assessment.portfolio.account.base
        long, short, cash, value = (metadata[name] for name in ("long", "short", "cash", "value"))
        amount = "" if value is None else f", {self.format_money(value)}"
        if metadata["basis"] == "gross":
            basis = f"Percentages are of longs plus shorts{amount}, since the net value is small or below zero."
        elif metadata["basis"] == "account":
            basis = "Percentages are of the whole account."
        elif value is None:
            basis = f"The weights add up to {base:g}, which is taken as 100%."
        elif short:
            basis = f"Percentages are of the net value, longs less shorts{amount}."
        else:
            basis = f"Percentages are of {'the covered' if metadata['uncovered'] else 'its'} value{amount}."
        sides = [f"{long:,.0%} long", *[f"{short:,.0%} short"] * bool(short)]
        if abs(cash) >= _MIN_SHOWN_CASH:
            cash_amount = "" if value is None else f" ({self.format_money(abs(cash) * value)})"
            sides.append(f"{abs(cash):,.0%} {'cash' if cash > 0 else 'borrowed'}{cash_amount}")
        sentences = [
            f"As of {formats.format_time(metadata['cutoff'])}.",
            self._format_coverage(),
            basis,
            f"It is {join_names(sides, 'and')}." if len(sides) > 1 else "",
            "" if metadata["base_currency"] and value else metadata["currency"],
        ]
        return " ".join(filter(None, sentences))

    def _format_coverage(self) -> str:
        metadata = self.summary["portfolio"]
        if not (rows := metadata["uncovered"]):
            return ""
        names = format_name_list([row["symbol"] for row in rows], _MAX_LISTED_HOLDINGS)
        bound = "at most " if any(row["weight"] is None for row in rows) else ""
        return f"The figures cover {bound}{min(metadata['covered'], 0.999):.1%} of the account. Not covered: {names}."

    def format_outlook(self) -> str:
        """Describe the distribution of the value at the horizon."""
        row = self.summary["outlook"][-1]
        subject = "value" if self.summary["portfolio"]["value"] else "return"
        low, median, high = (self.format_value(row, level) for level in (0.05, 0.5, 0.95))
        return (
            f"In {self.format_span(row['step'])}, the median {subject} "
            f"is {median}, with a 90% range of {low} to {high}. The probability of a loss is "
            f"{formats.format_probability(row['p_loss'])}."
        )

    def build_outlook_table(self, max_rows: int) -> TextTable:
        """Tabulate the outlook at up to `max_rows` evenly spaced steps, from the horizon back to the first."""
        steps = np.unique(np.linspace(1, self.assessment.horizon, max_rows).round().astype(int))
        rows = [self.summary["outlook"][step - 1] for step in steps[::-1]]
        quantiles = ((0.05, "5%", 0), (0.25, "25%", 3), (0.5, "Median", 2), (0.75, "75%", 3), (0.95, "95%", 0))
        return [
            Column("Date", [formats.format_time(row["time"]) for row in rows]),
            build_numeric_column("Probability\nof a loss", [row["p_loss"] for row in rows], formats.format_probability),
            *(
                Column(
                    heading,
                    [self.format_value(row, level) for row in rows],
                    [row[QUANTILE_COLUMNS[level]] for row in rows],
                    priority,
                )
                for level, heading, priority in quantiles
            ),
        ]

    def format_headline(self) -> str:
        """Describe the primary model's VaR and ES at the horizon."""
        (row,) = self.select_rows("risk", model=self.summary["model"], step=self.assessment.horizon, level=VAR_LEVEL)
        return (
            f"There is a {VAR_LEVEL:.0%} probability of losing more than {self.format_loss(row, 'var')} in "
            f"{self.format_span(row['step'])}: "
            f"the value at risk. Such a loss averages {self.format_loss(row, 'es')}: the expected shortfall."
        )

    def build_risk_table(self, step: int) -> TextTable:
        """Tabulate the primary model's VaR and ES at `step`, by level."""
        rows = self.select_rows("risk", model=self.assessment.primary_model, step=step)
        headings = {"var": f"{self.format_span(step)}\nValue at risk", "es": "Expected\nshortfall"}
        return [
            Column("Level", [f"{100 * row['level']:g}%" for row in rows]),
            *(
                Column(heading, [self.format_loss(row, name) for row in rows], [row[name] for row in rows])
                for name, heading in headings.items()
            ),
        ]

    def build_holdings_table(self) -> TextTable:
        """Tabulate each holding's weight and risk contribution."""
        rows = self.summary["holdings"]
        values, shares = ([row[name] for row in rows] for name in ("weight_money", "share"))
        return [
            Column("Holding", [row["symbol"] for row in rows]),
            *([] if None in values else [build_numeric_column("Value", values, self.format_money, drop_priority=1)]),
            build_numeric_column("Weight", [row["weight"] for row in rows], format_share),
            *([] if None in shares else [build_numeric_column("Share of\nthe risk", shares, format_share)]),
            Column(
                f"Part of the\n{ES_LEVEL:.1%} shortfall",
                [self.format_loss(row, "es") for row in rows],
                [row["es"] for row in rows],
                drop_priority=2,
            ),
        ]

    def format_currencies(self) -> str:
        """List the part of the ES that each exchange rate causes. The result is empty if there is none."""
        parts = ", ".join(f"{row['currency']} {self.format_loss(row, 'es')}" for row in self.summary["currencies"])
        span = self.format_span(self.assessment.horizon)
        return parts and f"Their part of the {ES_LEVEL:.1%} shortfall in {span}: {parts}."

    def format_scenario(self, row: Summary) -> str:
        """Describe the result of a stress scenario."""
        size = {name: row[name] and abs(row[name]) for name in ("loss", "loss_money")}
        names = format_name_list(row["estimated"])
        estimated = f" The moves of {names} are estimated from their dependence." if row["estimated"] else ""
        result = "loss" if row["loss"] > 0 else "gain"
        return f"{row['kind'].title()} of {row['name']}: a {result} of {self.format_loss(size, 'loss')}.{estimated}"

    def build_stress_table(self) -> TextTable:
        """Tabulate each holding's return in the base currency, by stress scenario."""
        return [
            Column("Holding", [holding.name for holding in self.assessment.portfolio.account.holdings]),
            *(
                build_numeric_column(
                    row["name"].replace(" to ", "\nto ").replace(", ", ",\n"),
                    [holding["return"] for holding in row["holdings"]],
                    formats.format_signed_percent,
                )
                for row in self.summary["stress"]
            ),
        ]

    def format_risk_shares(self) -> str:
        """List the holdings with the largest absolute risk contributions."""
        if self.summary["holdings"][0]["share"] is None:
            return "The holdings' losses nearly cancel, so the risk is not divided into shares."
        rows = sorted(self.summary["holdings"], key=lambda row: -abs(row["share"]))
        phrases = [
            f"{formats.truncate_name(row['symbol'])} {row['share']:z,.0%}" for row in rows[:_MAX_LISTED_HOLDINGS]
        ]
        if others := rows[_MAX_LISTED_HOLDINGS:]:
            phrases.append(f"{format_count(len(others), 'other')} {sum(row['share'] for row in others):z,.0%}")
        return f"{', '.join(phrases)}."

    def format_episode(self, row: Summary) -> str:
        return (
            "Deepest fall" if row["kind"] == "drawdown" else f"Worst {self.format_span(row['bars']).removeprefix('1 ')}"
        )

    def build_episodes_table(self) -> TextTable:
        """Tabulate the worst historical periods."""
        rows = self.summary["worst_periods"]
        return [
            Column("Period", [self.format_episode(row) for row in rows]),
            Column("From the close of", [formats.format_time(row["from"]) for row in rows], drop_priority=2),
            Column("To", [formats.format_time(row["to"]) for row in rows]),
            Column("Loss", [self.format_loss(row, "loss") for row in rows], [row["loss"] for row in rows]),
            Column("Lost most", [row["worst_holding"] for row in rows], drop_priority=3),
        ]

    def format_worst_episodes(self) -> str:
        """Describe the worst episode of each kind."""
        worst_rows = [
            rows[0] for kind in self.assessment.episodes if (rows := self.select_rows("worst_periods", kind=kind))
        ]
        phrases = [
            f"{self.format_episode(row)}: lost {self.format_loss(row, 'loss')}, to {formats.format_time(row['to'])}."
            for row in worst_rows
        ]
        return " ".join(phrases) or "They never lost."
