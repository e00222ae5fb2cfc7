"""Touches, stops and drawdowns, tested against closed forms and hand-built bars."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

from candlecast.barriers.brownian import compute_passage_probability
from candlecast.barriers.levels import build_barriers
from tests.markets import market
from tests.paths.tracks import build_normal_track

BROWNIAN = market(4000, seed=3)
DEVIATIONS = 0.01 * np.sqrt(np.arange(1, 11))


def create_barriers(frame=BROWNIAN, **options):
    return build_barriers(build_normal_track(frame, **options), seed=0)


def to_arrays(*levels):
    return (np.array([level]) for level in levels)


@pytest.mark.parametrize("level", [-0.05, -0.01, 0.02, 0.04])
def test_touch_probability_matches_reflection_principle(level):
    assert create_barriers().compute_touch_probability(*to_arrays(level))[0] == pytest.approx(
        2 * ndtr(-abs(level) / DEVIATIONS), abs=0.025
    )


@pytest.mark.parametrize(("stop", "take"), [(-0.02, 0.04), (0.03, -0.015), (-0.01, 0.01)])
def test_exit_probabilities_match_closed_form(stop, take):
    stopped, taken = create_barriers().compute_exit_probabilities(*to_arrays(stop, take))
    assert stopped[0] == pytest.approx(compute_passage_probability(stop, take, DEVIATIONS), abs=0.03)
    assert taken[0] == pytest.approx(compute_passage_probability(take, stop, DEVIATIONS), abs=0.03)


def test_closed_form_limits():
    assert compute_passage_probability(-0.01, 0.03, np.array([10.0])) == pytest.approx(0.75)  # the gambler's ruin
    assert compute_passage_probability(0.02, np.inf, DEVIATIONS) == pytest.approx(2 * ndtr(-0.02 / DEVIATIONS))


def test_probabilities_match_observed_frequencies():
    barriers = create_barriers(cutoffs=np.arange(200, 3990, 5))
    stops, takes = np.full(758, -0.02), np.full(758, 0.03)
    assert barriers.compute_observed_touches(stops).mean(axis=0) == pytest.approx(
        barriers.compute_touch_probability(stops).mean(axis=0), abs=0.05
    )
    observed = barriers.compute_observed_exits(stops, takes)
    probabilities = barriers.compute_exit_probabilities(stops, takes)
    assert np.mean(observed, axis=1) == pytest.approx(np.mean(probabilities, axis=1), abs=0.05)
    exceeded = barriers.compute_observed_drawdowns(short=False)[:, None] > barriers.compute_drawdown_quantiles(
        (0.5, 0.95), short=False
    )
    assert exceeded.mean(axis=0) == pytest.approx([0.5, 0.05], rel=0.15)


def test_close_only_touch_matches_discrete_barrier_correction():
    # Broadie, Glasserman and Kou (1997): discrete monitoring shifts the barrier outward by 0.5826 deviations.
    probability = create_barriers(BROWNIAN[["Date", "Close"]]).compute_touch_probability(*to_arrays(-0.03))[0, -1]
    assert probability == pytest.approx(2 * ndtr(-(0.03 + 0.005826) / DEVIATIONS[-1]), abs=0.02)


def test_event_gap_increases_stop_loss():
    without_event, with_event = (
        create_barriers(event=event).compute_expected_stop_losses(*to_arrays(-0.03, np.inf))[0] for event in (None, 1)
    )
    assert without_event == pytest.approx(-np.expm1(-0.03), abs=2e-4)
    assert 0.04 < with_event < 0.05


def create_barriers_before(*bars):
    """Return barriers at a close of 100 that is followed by `bars`, each (open, high, low, close)."""
    past = market(100)
    past.iloc[:, 1:5] *= 100 / past["Close"].iloc[-1]
    future = pd.DataFrame(bars, columns=["Open", "High", "Low", "Close"]).assign(Volume=1e5)
    future["Date"] = pd.date_range(past["Date"].iloc[-1], periods=len(bars) + 1)[1:]
    return create_barriers(pd.concat([past, future]), cutoffs=[99], horizon=3)


def test_low_triggers_touch_without_close():
    touched = create_barriers_before((100, 101, 99, 100.5), (100, 101, 95, 100)).compute_observed_touches(
        np.log([0.95])
    )[0]
    np.testing.assert_array_equal(touched, [0, 1, np.nan])


@pytest.mark.parametrize(
    ("bar", "first", "loss"),
    [
        ((93, 106, 92, 92.5), "stop", 0.07),  # gaps through the stop and fills at the open
        ((106, 108, 94, 107), "take", np.nan),
        ((100, 106, 94, 103), "stop", 0.05),  # an up bar that reaches both levels
        ((100, 106, 94, 97), "take", np.nan),
    ],
)
def test_first_barrier_closes_trade(bar, first, loss):
    barriers, levels = create_barriers_before(bar, (100, 110, 90, 101), (100, 101, 99, 100)), np.log([[0.95], [1.05]])
    stopped, taken = barriers.compute_observed_exits(*levels)
    assert (stopped[0].tolist(), taken[0].tolist()) == ([first == "stop"] * 3, [first == "take"] * 3)
    assert barriers.compute_observed_stop_losses(*levels)[0] == pytest.approx(loss, nan_ok=True)
    np.testing.assert_array_equal(barriers.compute_observed_exits(*levels[::-1]), (taken, stopped))  # the short trade
