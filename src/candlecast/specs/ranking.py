"""The arguments of `rank`."""

from candlecast.specs.base import Flag, Unvalidated, declare_option
from candlecast.specs.options import ModelsArgument, RunOptions, StorageOptions
from candlecast.specs.run import MAX_HORIZON, CostSpec
from candlecast.specs.source import TableSource


class TopPortfolioSpec(CostSpec):
    """The simulated rule: hold `top` symbols, and replace one when its rank exceeds `top` + `buffer`."""

    help_heading = "Portfolio"

    top: int | None = declare_option(
        Flag("K", "How many symbols to list and to hold; 20 by default, or a fifth of a small universe."),
        default=None,
        ge=1,
    )
    buffer: int | None = declare_option(
        Flag("N", "Keep a holding until it is N ranks below the top; by default, half of the other symbols."),
        default=None,
        ge=0,
    )


class RankOptions(TopPortfolioSpec, StorageOptions, RunOptions):
    """The arguments of `rank`."""

    help_heading = "Task"

    horizon: int | None = declare_option(
        Flag("N", "Bars of the outcome, counted from the next close; 5 by default."), default=None, ge=1, le=MAX_HORIZON
    )
    models: Unvalidated[ModelsArgument | None] = declare_option(
        Flag("A,B", "gru (default), lstm, rnn, mlp, tcn, transformer, ridge, momentum, reversal. The first is judged."),
        default=None,
    )
    universe: Unvalidated[TableSource | None] = declare_option(
        Flag("FILE", "Columns symbol, start and end: only members are trained on, ranked and held."), default=None
    )
    backtest: bool = declare_option(Flag(None, "Skip the backtest, and so the verdict."), default=True)
