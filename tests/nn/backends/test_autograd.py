from dataclasses import replace

import numpy as np
import pytest
from torch.overrides import TorchFunctionMode

from candlecast.nn.heads import DirectionHead, PointHead
from candlecast.nn.inference import predict
from candlecast.nn.training import train
from tests.nn.examples import (
    FAST_SPEC,
    make_network,
    make_windows,
)


def test_classifier_reports_accuracy():
    training, validation = (
        replace(part, targets=np.float32(part.targets > 0)) for part in (make_windows(), make_windows(seed=1))
    )
    model = make_network("lstm", head=lambda width: DirectionHead(width, 1), widths=(8, 8), batch_norm=True, dense=(8,))
    history = train(model, training, validation, FAST_SPEC, 0)
    accuracy = np.mean((predict(model, validation) > 0) == validation.targets)
    assert history.validation_accuracy[history.best_epoch - 1] == pytest.approx(accuracy)
    assert min(accuracy, history.accuracy[-1]) > 0.8


def test_point_head_minimises_absolute_error():
    model, examples = make_network(head=lambda width: PointHead(width, 1, "mae")), make_windows()
    history = train(model, examples, examples, FAST_SPEC, 0)
    assert min(history.validation_loss) == pytest.approx(
        np.abs(predict(model, examples) - examples.targets).mean(), 1e-4
    )


def test_batch_norm_accepts_batch_of_one():
    assert np.isfinite(train(make_network(batch_norm=True), make_windows(33), None, FAST_SPEC, 0).loss).all()


class TransferCounter(TorchFunctionMode):
    """Counts the calls that would copy between the host and a GPU."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in {"to", "cpu", "numpy", "item", "tolist", "__bool__", "__float__"}
        return function(*args, **kwargs or {})


def test_transfer_count_is_independent_of_batch_count():
    counts = []
    for batch_size in 100, 10:
        model, spec = make_network(head=lambda width: DirectionHead(width, 1)), FAST_SPEC.copy_with(epochs=2)
        with TransferCounter() as counter:
            train(model, make_windows(), make_windows(), spec.copy_with(batch_size=batch_size), 0)
        counts.append(counter.count)
    assert counts[0] == counts[1] > 0
