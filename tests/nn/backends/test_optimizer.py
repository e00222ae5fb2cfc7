import copy

import numpy as np
import pytest
import torch

from candlecast.nn.training import train
from candlecast.specs.network import TrainingSpec
from tests.nn.examples import (
    flatten_weights,
    make_network,
    make_windows,
)


@pytest.mark.parametrize("kind", ["mlp", "gru"])
@pytest.mark.parametrize("schedule", ["constant", "cosine"])
def test_updates_match_pytorch_adamw(kind, schedule):
    model, examples = make_network(kind), make_windows(41)
    reference = copy.deepcopy(model)
    train(model, examples, None, TrainingSpec(epochs=8, learning_rate=0.01, weight_decay=0.3, schedule=schedule), 0)

    optimizer = torch.optim.AdamW(reference.parameters(), 0.01, weight_decay=0.3)
    annealing = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8, 0.01 if schedule == "constant" else 0)
    for _ in range(8):
        optimizer.zero_grad()
        errors = reference(torch.tensor(examples.gather_inputs(slice(None)))) - torch.tensor(examples.targets)
        errors.square().mean().backward()
        optimizer.step()
        annealing.step()
    np.testing.assert_allclose(flatten_weights(model), flatten_weights(reference), atol=2e-5)
