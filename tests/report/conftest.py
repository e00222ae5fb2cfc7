import pandas as pd
import pytest

import candlecast as cc
from tests.markets import market


def build_small_network(name, head):
    backbone, training = {"kind": "mlp", "widths": [4]}, {"epochs": 3, "validation": 0.2}
    return cc.network(name, backbone=backbone, head=head, features={"window": 2}, training=training)


@pytest.fixture(scope="session")
def single_result():
    prices = market(700, autocorrelation=0.1).assign(Symbol="ONE")
    return cc.forecast(prices, models="drift", horizon=5, above=[95], below=[90], quantiles=[0.02], jobs=1)


@pytest.fixture(scope="session")
def markup_symbols():
    return [
        "<img src=x onerror=alert(1)>",
        "=1+1",
        "../x",
        "</script><script>alert(2)</script>",
        "<a href='#'>[red]$x$ %{y} {{7*7}}",
    ]


@pytest.fixture(scope="session")
def watchlist_result(markup_symbols):
    names = [*markup_symbols, "AAA", "BBB", "CCC"]
    prices = pd.concat(market(300, seed).assign(Symbol=name) for seed, name in enumerate(names))
    return cc.forecast(prices, models="drift", horizon=3, refit_every=0, jobs=1)


@pytest.fixture(scope="session")
def networks():
    """A classifier is judged, beside a point model."""
    models = [
        build_small_network("<b>updown</b>", {"kind": "direction"}),
        build_small_network("point", {"kind": "point"}),
    ]
    return cc.forecast(market(600).assign(Symbol="NET"), models=models, horizon=2, refit_every=0, jobs=1)
