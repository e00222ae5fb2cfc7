"""Text and tables of a ranking, shared by the terminal output and report.html."""

from collections.abc import Sequence
from dataclasses import dataclass

from candlecast.ranking.assessment import Assessment
from candlecast.report.common import formats, phrases
from candlecast.report.common.columns import Column, TextTable, build_numeric_column
from candlecast.report.ranking.summary import Summary
from candlecast.stats.significance import MIN_OUTCOME_COUNT
from candlecast.text import format_count

format_ic = formats.create_formatter("+z.3f")
format_decimal = formats.create_formatter("+z.2f")
_MAX_PLAUSIBLE_IC = 0.25
_LEAK_WARNING = " An IC this high usually means that the prices or an input contain later information."
_HEADLINES = {
    "better": "Yes: it beat chance and every baseline.",
    "unclear": "No proven edge.",
    "worse": "No: it ranked worse than {}.",
}


@dataclass(frozen=True, eq=False)
class RankingFormatter:
    """Formats an `assessment` and its `summary` as sentences and tables."""

    assessment: Assessment
    summary: Summary

    @property
    def subject(self) -> str:
        return f"Ranking of {format_count(len(self.summary['ranking']), 'symbol')}"

    @property
    def verdict(self) -> Summary:
        verdict: Summary = self.summary["verdict"]["ranking"]
        return verdict

    def format_span(self, bar_count: int | None = None) -> str:
        """Format `bar_count` bars, by default the horizon, as a duration."""
        calendar = self.assessment.scores.panel.clock.calendar
        return formats.format_duration(bar_count or self.summary["horizon"], calendar)

    def format_basis(self) -> str:
        """Describe the cutoff, the outcome and, if it is older than the cutoff, the fit."""
        cutoff, trained_until = (formats.format_time(self.summary[key]) for key in ("cutoff", "trained_until"))
        fit = "" if trained_until == cutoff else f" It was trained on bars up to {trained_until}."
        outcome = f"the return over {self.format_span()} from the next close"
        return f"As of {cutoff}, {self.summary['model']} ranks {outcome}.{fit}"

    def format_range_note(self) -> str:
        return (
            f"The score is in standard deviations above the mean symbol. The range should hold the price in "
            f"{self.format_span()} 9 times in 10."
        )

    def format_headline(self) -> str:
        if not self.verdict["tested"]:
            return "Unknown."
        return _HEADLINES[self.verdict["result"]].format(self._join_references("worse"))

    def format_verdict(self) -> str:
        """Give the IC with its margin, and the outcome of each comparison."""
        run = self.assessment.scores.run
        if not (tested := self.verdict["tested"]):
            return "There are too few bars for a backtest." if run.backtest else "It was not backtested."
        sentence = (
            f"{'When it was trained, it was tested' if run.saved_verdict else 'Tested'} on "
            f"{format_count(tested['cutoffs'], 'cutoff')}, {phrases.format_period(tested['first'], tested['last'])}. "
            f"The correlation of score and return (IC) was {format_ic(self.verdict['ic'])}"
        )
        if (margin := self.verdict["comparisons"][0]["margin"]) is None:
            return f"{sentence}. A verdict needs {MIN_OUTCOME_COUNT * self.summary['horizon']:,} cutoffs."
        relations = [
            f"{relation} {names}"
            for result, relation in phrases.OUTCOME_RELATIONS.items()
            if (names := self._join_references(result))
        ]
        warning = _LEAK_WARNING if self.verdict["ic"] > _MAX_PLAUSIBLE_IC else ""
        return f"{sentence} (±{margin:.3f}): {'; '.join(relations)}.{warning}"

    def format_trading(self) -> str:
        """Describe the simulated portfolio against the equal-weighted universe."""
        trading = self.summary["trading"]
        low, high = trading["information_ratio_low"], trading["information_ratio_high"]
        cost, break_even_cost = trading["fee"] + trading["slippage"], trading["break_even_cost"]
        interval = "" if low is None else f" (95% range {low:z.2f} to {high:z.2f})"
        return (
            f"Holding the top {trading['top']} until they fell below rank {trading['top'] + trading['buffer']} "
            f"{phrases.format_return(trading['return'])} after costs of {cost:g} bp each "
            f"way, while the equal-weighted universe {phrases.format_return(trading['equal_weight']['return'])}. "
            f"That is an excess return of {formats.format_signed_percent(trading['excess_return'])} a year, with an "
            f"information ratio of {format_decimal(trading['information_ratio'])}{interval}. "
            f"Its largest drawdown was {trading['max_drawdown']:.1%}, or {trading['excess_drawdown']:.1%} against the "
            f"universe. It replaced its holdings {trading['turnover']:,.1f} times a year, and "
            + (f"breaks even at {break_even_cost:,.0f} bp." if break_even_cost else "lagged even before costs.")
        )

    def build_list_table(self, row_count: int | None = None) -> TextTable:
        """Format the first `row_count` ranks, or all."""
        rows = self.summary["ranking"][:row_count]
        return [
            *_build_columns(rows, ("Rank", "rank", formats.format_integer, 0)),
            Column("Symbol", [row["symbol"] for row in rows]),
            *_build_columns(
                rows,
                ("Change", "change", _format_change, 0),
                ("Score", "score", format_decimal, 0),
                ("Last", "last", formats.format_price, 1),
                ("Range\nlow", "q0.05", formats.format_price, 2),
                ("Range\nhigh", "q0.95", formats.format_price, 2),
            ),
        ]

    def build_scores_table(self) -> TextTable:
        rows = self.summary["scores"]
        return [
            _build_model_column(rows),
            *_build_columns(
                rows,
                ("IC", "ic", format_ic, 0),
                ("Margin\n(±)", "ic_margin", formats.format_ratio, 1),
                ("Rank IC", "rank_ic", format_ic, 2),
                ("ICIR", "icir", format_decimal, 2),
                ("Top less\nbottom fifth", "spread", formats.format_precise_percent, 0),
                ("Top fifth's\nturnover", "turnover", formats.format_percent, 2),
            ),
        ]

    def build_quintile_table(self) -> TextTable:
        rows, headings = self.summary["scores"], ("Bottom fifth", "4th", "3rd", "2nd", "Top fifth")
        columns = zip(headings, zip(*(row["quintile_returns"] for row in rows), strict=True), strict=True)
        return [
            _build_model_column(rows),
            *reversed([build_numeric_column(*column, formats.format_precise_percent) for column in columns]),
        ]

    def _join_references(self, result: str) -> str:
        comparisons = self.verdict["comparisons"]
        names = [row["baseline"].replace("zero", "chance") for row in comparisons if row["result"] == result]
        return phrases.join_names(names, "and")


def _format_change(change: float) -> str:
    return formats.create_formatter("+,.0f" if change else ".0f")(change)


def _build_model_column(rows: Sequence[Summary]) -> Column:
    return Column("Model", [row["model"] for row in rows])


def _build_columns(rows: Sequence[Summary], *columns: tuple[str, str, formats.NumberFormatter, int]) -> TextTable:
    """Each of `columns` is (heading, key of a row, formatter, drop priority)."""
    return [
        build_numeric_column(heading, [row[key] for row in rows], formatter, priority)
        for heading, key, formatter, priority in columns
    ]
