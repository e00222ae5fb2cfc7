from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from candlecast.nn.backends.fused import build_direct_gradient
from candlecast.nn.backends.optimizer import AdamW
from candlecast.nn.heads import DirectionHead, PointHead
from candlecast.nn.kernels.thread_pool import ThreadPool
from candlecast.nn.training import train
from tests.nn.examples import (
    FAST_SPEC,
    compute_mse,
    flatten_weights,
    make_network,
    make_windows,
    negate_targets,
)


@pytest.mark.parametrize("kind", ["rnn", "lstm", "gru"])
@pytest.mark.parametrize("head", [partial(PointHead, loss="mse"), partial(PointHead, loss="mae"), DirectionHead])
@pytest.mark.parametrize("batch", [1, 7, 203])
def test_fused_gradient_matches_autograd(kind, head, batch):
    model = make_network(kind, head=lambda width: head(width, 3), widths=(35, 20), dropout=0.2, window=20)
    examples = replace(
        make_windows(batch, length=20), targets=np.float32(np.random.default_rng(0).random((batch, 3)) > 0.5)
    )
    inputs, optimizer = examples.gather_inputs(slice(None)), AdamW(model.parameters(), 0)
    seed = int(torch.randint(2**32, (), generator=torch.manual_seed(0)))
    with ThreadPool.open_scope(2):
        output = build_direct_gradient(model, examples, optimizer)(np.arange(batch), seed)
    gradient = optimizer.gradient.clone()

    torch.manual_seed(0)
    expected = model(torch.tensor(inputs))
    optimizer.compute_gradient(model.head.compute_loss(expected, torch.tensor(examples.targets)))
    np.testing.assert_allclose(output, expected.detach(), atol=1e-5)
    assert (gradient - optimizer.gradient).abs().max() < 1e-5 * gradient.abs().max()


def test_out_of_bounds_windows_raise_index_error():
    examples = make_windows()
    with pytest.raises(IndexError):
        train(make_network("gru"), replace(examples, ends=examples.ends + 1), None, FAST_SPEC, 0)


def test_head_subclass_uses_overridden_loss():
    class NegatedHead(PointHead):
        def compute_loss(self, output, targets):
            return super().compute_loss(output, -targets)

    model = make_network("gru", head=lambda width: NegatedHead(width, 1))
    train(model, make_windows(), None, FAST_SPEC, 0)
    assert compute_mse(model, negate_targets(make_windows())) < 0.1 * make_windows().targets.var()


def test_frozen_weights_are_unchanged():
    model = make_network("gru")
    model.backbone.requires_grad_(False)
    history = train(model, make_windows(), None, FAST_SPEC, 0)
    assert history.loss[-1] < history.loss[0]
    assert (flatten_weights(model.backbone) == flatten_weights(make_network("gru").backbone)).all()
