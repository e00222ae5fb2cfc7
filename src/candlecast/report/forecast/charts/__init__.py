"""The charts of the page and of `Result.plot`."""

from candlecast.errors import SettingsError
from candlecast.evaluation.walkforward.run import Run
from candlecast.report.common import phrases
from candlecast.report.common.drawing import Chart
from candlecast.report.forecast import explanation, steps
from candlecast.report.forecast.charts import paths, prices, skill


def build_chart(run: Run, name: str, symbol: str | None, model: str | None) -> Chart:
    """Return the chart called `name`.

    Args:
        symbol: Defaults to the first symbol.
        model: The network for training and importance charts. Defaults to the first.

    Raises:
        SettingsError: If `run` has no such symbol, network or chart.
    """
    symbol = run.symbols[0] if symbol is None else symbol
    if symbol not in run.symbols:
        raise SettingsError(
            f"Symbol {symbol!r} was not forecast. Choose from {phrases.format_name_list(run.symbols, 10)}."
        )
    if model is not None and model not in run.networks:
        raise SettingsError(f"Model {model!r} has no training curves. The networks are {list(run.networks)}.")
    if name == "paths":
        return paths.build_paths_chart(run, symbol)
    charts = prices.build_symbol_charts(run, steps.select_forecast(run, symbol))
    if name not in charts:
        charts |= skill.build_backtest_charts(run)
        if model := model or next(iter(run.networks), None):
            charts |= skill.build_training_charts(model, run.networks[model].history)
            if name not in charts:
                charts |= skill.build_importance_chart(model, explanation.compute_importances(run).get(model))
    if name not in charts:
        raise SettingsError(f"This result has no chart {name!r}. Choose from {', '.join(charts)}.")
    return charts[name]
