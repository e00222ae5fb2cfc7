import pytest

from candlecast.evaluation.scoring.verdict import classify_trading


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"trades": 0}, "never_traded"),
        ({"return": 0.1}, "always_long"),
        ({"return": -0.01}, "costs_exceed_gain"),
        ({"sharpe_low": 0.4}, "insignificant_lead"),
        ({"sharpe_low": None}, "insignificant_lead"),
        ({"sharpe_low": 0.4, "return": 0.05}, "ordinary"),
        ({}, "ordinary"),
    ],
)
def test_trading_classification(changes, expected):
    summary = {"trades": 9, "return": 0.3, "sharpe_low": 0.6, "before_costs": {"return": 0.4}}
    assert classify_trading(summary | {"buy_and_hold": {"return": 0.1, "sharpe": 0.5}} | changes) == expected
