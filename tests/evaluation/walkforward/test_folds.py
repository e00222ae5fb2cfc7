import pandas as pd

import candlecast as cc
from candlecast.evaluation.walkforward.folds import build_folds
from candlecast.models.neural import split_in_time
from candlecast.models.protocol import Task
from candlecast.specs.run import RunSpec
from tests.markets import market


def list_cutoff_spans(prices, **options):
    """Return the first and last cutoff dates, by fold and symbol."""
    return [
        {
            symbol: [f"{time:%m-%d}" for time in prices[symbol].times[rows[[0, -1]]]]
            for symbol, rows in fold.cutoffs.items()
        }
        for fold in build_folds(list(prices.values()), RunSpec.parse(options))
    ]


def test_first_cutoff_precedes_first_tested_outcome():
    prices = cc.read({"A": market(200)})
    expected = [{"A": ["06-03", "06-12"]}, {"A": ["06-13", "06-22"]}, {"A": ["06-23", "06-27"]}]
    assert list_cutoff_spans(prices, test_start="2024-06-04", refit_every=10) == expected
    assert list_cutoff_spans(prices, test_size=25, refit_every=10) == expected
    assert list_cutoff_spans(prices, test_size=0.125, refit_every=0) == [{"A": ["06-03", "06-27"]}]


def test_new_listing_joins_at_next_fold():
    prices = cc.read({"old": market(200), "new": market(45)})
    assert list_cutoff_spans(prices, test_start="2024-06-04", refit_every=15) == [
        {"old": ["06-03", "06-17"]},
        {"old": ["06-18", "06-27"], "new": ["06-18", "06-27"]},
    ]


def test_training_outcomes_precede_validation_block():
    prices = cc.read({"A": market(300), "B": market(150, freq="B")})
    split = split_in_time(prices, Task(("A", "B"), horizon=10), first_row=5, validation_fraction=0.2)
    last_outcome = max(prices[symbol].ends[rows[-1] + 10] for symbol, rows in split.training.items())
    first_cutoff = min(prices[symbol].ends[rows[0]] for symbol, rows in split.validation.items())
    assert 0 <= first_cutoff - last_outcome <= pd.Timedelta(days=1).value
