"""The app's templates, which can import those of the report."""

from functools import cache, lru_cache
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

from candlecast import api
from candlecast.app.fields import get_field
from candlecast.app.forms import format_option
from candlecast.report.common import findings, formats
from candlecast.report.common.rendering import get_environment, option_formatter
from candlecast.report.forecast import steps
from candlecast.report.forecast.evidence import build_evidence_view
from candlecast.report.forecast.page import build_panel
from candlecast.report.portfolio import page as portfolio_page
from candlecast.report.portfolio.formatter import RiskFormatter
from candlecast.report.ranking import page as ranking_page


def render_template(name: str, /, **view: Any) -> str:
    """Render the template `name` with the variables `view`."""
    with option_formatter.set(format_option):
        return _get_environment().get_template(name).render(view)


@cache
def _get_environment() -> Environment:
    environment = get_environment("candlecast.app")
    environment.globals |= {"get_field": get_field, "formats": formats}
    environment.filters["identity"] = id
    return environment


@lru_cache(8)
def render_result(result: Any) -> Markup:
    """Render the report of a tutorial, a portfolio or a ranking, to be embedded in a page."""
    if isinstance(result, api.Result):
        run = result.run
        panel = build_panel(run, steps.select_forecast(run, run.symbols[0]), None)
        return Markup(
            render_template(
                "training.html", panel=panel, view=build_evidence_view(run), notes=findings.select_notes(run)[0]
            )
        )
    with option_formatter.set(format_option):
        if isinstance(result, api.Risk):
            return Markup(
                portfolio_page.render_page(RiskFormatter(result.assessment, result.summary), is_fragment=True)
            )
        return Markup(ranking_page.render_page(result.formatter, is_fragment=True))
