import pandas as pd
import pytest
import torch
from torch import nn

import candlecast as cc
from candlecast.errors import SettingsError
from tests.markets import market

PRICES = {"AAA": market(260, 1), "BBB": market(260, 2)}
QUICK = {"backtest": False, "jobs": 1, "progress": False}


class LastBar(nn.Linear):
    def __init__(self, spec, window, input_count):
        super().__init__(input_count, 4)

    def forward(self, values):
        return super().forward(values[:, -1] if values.ndim == 3 else values)


def make_model(head, features="returns", module=None, **training):
    parts = {"features": {"kind": features}, "head": {"kind": head}, "training": {"epochs": 2, **training}}
    return {"models": [cc.network("mine", module, **parts)]}


def get_forecast(result, symbol):
    return result.table.query("model == @result.run.primary_model and symbol == @symbol").reset_index(drop=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"horizon": 70, "column": "high"},
        make_model("quantile") | {"separate": True},
        make_model("point", "levels"),
        make_model("point", module=LastBar),
        make_model("direction", "changes", balance=True) | {"target": "BBB"},
    ],
    ids=["auto", "auto-high", "quantile", "levels", "custom", "direction"],
)
def test_outputs_convert_to_forecast(options):
    result = cc.forecast(PRICES, **QUICK | options)
    module, inputs = result.to_torch(symbol="BBB")
    tensors, expected = result.to_tensors(symbol="BBB"), get_forecast(result, "BBB")
    for arguments in inputs, tensors.inputs:
        table = tensors.to_table(module(*arguments))
        pd.testing.assert_frame_equal(table.tail(len(expected)).reset_index(drop=True), expected, rtol=1e-5, atol=1e-6)
    assert table["cutoff"].unique().tolist() == tensors.cutoffs.tolist()


def test_targets_convert_to_observed_prices():
    tensors = cc.forecast(PRICES["AAA"], horizon=2, **QUICK | make_model("point", "levels")).to_tensors()
    assert tensors.targets.isnan().sum(1).tolist()[-3:] == [0, 1, 2]
    table = tensors.to_table(tensors.targets.nan_to_num()).query("step == 1")
    assert table["q0.5"].to_numpy()[:-1] == pytest.approx(table["last"].to_numpy()[1:], 1e-5)


def test_training_lowers_loss_and_leaves_forecaster_unchanged():
    forecaster = cc.fit(PRICES["AAA"], **QUICK)
    result = forecaster.predict()
    (module, _), tensors = result.to_torch(), result.to_tensors()
    rows, losses = tensors.targets.isfinite().all(1), []
    for _ in range(3):
        losses.append(tensors.compute_loss(module(*(part[rows] for part in tensors.inputs)), tensors.targets[rows]))
        for parameter, gradient in zip(
            module.parameters(), torch.autograd.grad(losses[-1], [*module.parameters()]), strict=True
        ):
            parameter.data -= 0.1 * gradient
    assert losses[2] < losses[1] < losses[0]
    pd.testing.assert_frame_equal(forecaster.predict().table, result.table)


def test_invalid_arguments_are_rejected():
    result = cc.forecast(PRICES, **QUICK)
    with pytest.raises(SettingsError, match=r"name='garch'\. Choose from auto"):
        result.to_torch("garch")
    with pytest.raises(SettingsError, match=r"symbol='CCC'\. Choose from AAA, BBB"):
        result.to_tensors(symbol="CCC")
    with pytest.raises(SettingsError, match=r"their shape is \(3,\)"):
        result.to_tensors().to_table(torch.zeros(3))
    with pytest.raises(SettingsError, match="No network forecast"):
        cc.forecast(PRICES, models="naive", **QUICK).to_torch()
