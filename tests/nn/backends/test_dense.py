import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from candlecast.nn.backends.optimizer import AdamW
from candlecast.nn.backends.pytorch import convert_to_numpy
from candlecast.nn.heads import QuantileHead
from candlecast.nn.inference import predict
from candlecast.nn.training import train
from candlecast.specs.network import TrainingSpec
from tests.nn.examples import (
    flatten_weights,
    make_network,
    make_windows,
)


def build_quantile_example(centred, widths=(9, 7), activation="silu"):
    """Return a network and windows for which some quantile gaps reach each bound of their clamp."""
    head = partial(
        QuantileHead, covariates=3, levels=[0.1, 0.3, 0.5, 0.7, 0.9], start=[-2, -1, 0, 1, 3], centred=centred
    )
    model, rng = make_network(head=head, widths=widths, activation=activation), np.random.default_rng(0)
    model.head.out.weight.data = torch.tensor(3 * rng.standard_normal((6, 32), np.float32))
    targets, covariates = rng.standard_normal((300, 11), np.float32), rng.standard_normal((300, 11, 3), np.float32)
    return model, replace(make_windows(300), targets=targets, covariates=covariates)


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("widths", [(5,), (9, 7, 4)])
def test_numpy_outputs_and_gradient_match_pytorch(centred, widths):
    model, examples = build_quantile_example(centred, widths)
    arrays, optimizer = (examples.gather_inputs(slice(None)), examples.covariates), AdamW(model.parameters(), 0)
    expected = model(*map(torch.tensor, arrays))
    loss = model.head.compute_loss(expected, torch.tensor(examples.targets))
    optimizer.compute_gradient(loss)

    numpy_loss, gradient = convert_to_numpy(model).compute_gradient(examples, slice(None))
    assert numpy_loss == pytest.approx(loss.item(), 1e-5)
    np.testing.assert_allclose(gradient, optimizer.gradient, atol=1e-5 * abs(gradient).max())
    np.testing.assert_allclose(predict(model, examples), expected.detach(), atol=1e-5 * expected.abs().max().item())
    assert predict(model, examples.select_rows(slice(0))).shape == (0, 11, 5)


@pytest.mark.parametrize("activation", ["silu", "relu"])
def test_numpy_training_matches_autograd(activation, monkeypatch):
    model, examples = build_quantile_example(True, activation=activation)
    spec = TrainingSpec(epochs=3, batch_size=64, weight_decay=0.3)
    reference = copy.deepcopy(model)
    history = train(model, examples, examples, spec, 0)
    monkeypatch.setattr("candlecast.nn.backends.pytorch.convert_to_numpy", lambda _: None)
    expected = train(reference, examples, examples, spec, 0)
    assert history.loss == pytest.approx(expected.loss, 1e-5)
    assert history.validation_loss == pytest.approx(expected.validation_loss, 1e-5)
    np.testing.assert_allclose(flatten_weights(model), flatten_weights(reference), atol=2e-5)
