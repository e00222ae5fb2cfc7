"""The report.html of a ranking."""

from candlecast.report.common import findings
from candlecast.report.common.components import build_data_table, build_finding_rows
from candlecast.report.common.rendering import render_document
from candlecast.report.ranking.charts import build_ranking_charts
from candlecast.report.ranking.formatter import RankingFormatter


def render_page(formatter: RankingFormatter, *, is_fragment: bool = False) -> str:
    """Render the page. With `is_fragment`, render only its content, for the app."""
    run, summary = formatter.assessment.scores.run, formatter.summary
    backtest = summary["trading"] and {
        "scores_table": formatter.build_scores_table(),
        "quintile_table": formatter.build_quintile_table(),
        "span": formatter.format_span(),
        "trading": formatter.format_trading(),
    }
    return render_document(
        "ranking.html",
        is_fragment,
        subject=formatter.subject,
        kind="ranking",
        subtitle=f"by {summary['model']}",
        description=formatter.format_basis(),
        alerts=findings.select_alerts(run),
        notes=findings.select_notes(run)[0],
        result=formatter.verdict["result"],
        headline=formatter.format_headline(),
        verdict=formatter.format_verdict(),
        top=summary["top"],
        top_table=formatter.build_list_table(summary["top"]),
        full_table=formatter.build_list_table(),
        range_note=formatter.format_range_note(),
        backtest=backtest,
        charts=build_ranking_charts(formatter),
        findings=build_finding_rows(run.findings),
        data_table=build_data_table(summary["data"]),
    )
