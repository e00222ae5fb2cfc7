from dataclasses import replace

import numpy as np
import pytest
import torch

from candlecast.errors import ModelError
from candlecast.nn.heads import PointHead
from candlecast.nn.training import train
from candlecast.specs.network import TrainingSpec
from tests.nn.examples import (
    FAST_SPEC,
    KINDS,
    compute_mse,
    flatten_weights,
    make_network,
    make_windows,
    negate_targets,
)


@pytest.mark.parametrize("kind", KINDS)
def test_training_learns_planted_signal(kind):
    model, validation = make_network(kind), make_windows(seed=1)
    history = train(model, make_windows(), validation, FAST_SPEC, 0)
    assert compute_mse(model, validation) == pytest.approx(min(history.validation_loss), rel=1e-4)
    assert compute_mse(model, validation) < 0.1 * validation.targets.var()
    assert (len(history.loss), len(history.validation_loss), history.accuracy) == (15, 15, [])


def test_early_stopping_restores_best_epoch():
    model, validation, callback_calls = make_network(), negate_targets(make_windows()), []
    history = train(
        model,
        make_windows(),
        validation,
        FAST_SPEC.copy_with(patience=3),
        0,
        on_epoch=lambda *args: callback_calls.append(args),
    )
    assert (history.best_epoch, len(history.loss)) == (1, 4)
    assert callback_calls == list(enumerate(history.validation_loss, 1))
    assert compute_mse(model, validation) == pytest.approx(history.validation_loss[0], rel=1e-4)


def test_last_epoch_is_retained_without_keep_best():
    model, validation = make_network(), negate_targets(make_windows())
    history = train(model, make_windows(), validation, FAST_SPEC.copy_with(keep_best=False), 0)
    assert history.best_epoch == 15
    assert compute_mse(model, validation) == pytest.approx(history.validation_loss[-1], rel=1e-4)


def test_initial_weights_can_be_best_checkpoint():
    model = make_network("gru")
    assert (
        train(
            model, make_windows(), negate_targets(make_windows()), FAST_SPEC, 0, validate_initial_weights=True
        ).best_epoch
        == 0
    )
    assert (flatten_weights(model) == flatten_weights(make_network("gru"))).all()


def test_epochs_resample_windows_with_matching_covariates():
    batches = []

    class Spy(PointHead):
        def forward(self, hidden, covariates=None):
            self.rows = covariates[:, 0, 0]
            return super().forward(hidden)

        def compute_loss(self, output, targets):
            assert torch.equal(self.rows, targets[:, 0])
            if self.training:
                batches.append(self.rows.tolist())
            return super().compute_loss(output, targets)

    row_ids = np.arange(200, dtype=np.float32)[:, None]
    examples = replace(make_windows(), targets=row_ids, covariates=row_ids[:, None])
    train(
        make_network(head=lambda width: Spy(width, 1)), examples, None, FAST_SPEC.copy_with(epochs=2, epoch_size=40), 0
    )
    assert [len(batch) for batch in batches] == [32, 8, 32, 8]
    first, second = set(batches[0] + batches[1]), set(batches[2] + batches[3])
    assert len(first) == len(second) == 40 < len(first | second)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("epochs", [1, 5])
def test_divergence_raises_including_last_update(kind, epochs):
    with pytest.raises(ModelError, match=r"diverged in epoch .* Lower the learning_rate"):
        train(
            make_network(kind, activation="relu"),
            make_windows(),
            None,
            TrainingSpec(epochs=epochs, learning_rate=1e30),
            0,
        )


def test_empty_training_set_raises():
    with pytest.raises(ModelError, match="no windows"):
        train(make_network(), make_windows(0), None, FAST_SPEC, 0)
