import logging

import numpy as np
import pytest
import torch

from candlecast import threads
from candlecast.errors import SettingsError
from candlecast.nn.backends.devices import choose_training_device
from candlecast.nn.inference import predict
from candlecast.nn.training import train
from tests.nn.examples import (
    FAST_SPEC,
    make_network,
    make_windows,
)


@pytest.mark.parametrize(
    ("device", "message"), [("gpu", "'gpu' is not a device"), ("cuda:99", "'cuda:99' is not available")]
)
def test_invalid_device_is_rejected(device, message):
    with pytest.raises(SettingsError, match=message):
        predict(make_network(), make_windows(), device)


def test_unsupported_gpu_layer_falls_back_to_cpu_with_warning(monkeypatch, caplog):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    model = make_network("lstm", activation="softsign")
    with caplog.at_level(logging.INFO, "candlecast"):
        np.testing.assert_array_equal(predict(model, make_windows(), "cuda"), predict(model, make_windows()))
    assert "no GPU layer for LSTM with softsign" in caplog.text


@pytest.mark.parametrize(("is_built", "message"), [(False, "built without CUDA"), (True, "detects 0 CUDA GPUs")])
def test_missing_cuda_error_names_cause(monkeypatch, is_built, message):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: is_built)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(SettingsError, match=message):
        predict(make_network(), make_windows(), "cuda")


@pytest.mark.parametrize(
    ("kind", "widths", "batch_size", "expected"),
    [
        ("gru", (32,), 128, "cpu"),
        ("gru", (32,), 4096, "cuda"),
        ("lstm", (50,) * 4, 1, "cpu"),
        ("lstm", (128,) * 3, 64, "cuda"),
        ("mlp", (48, 48), 256, "cpu"),
        ("mlp", (1024, 1024), 256, "cuda"),
    ],
)
def test_auto_selects_gpu_only_for_large_updates(monkeypatch, kind, widths, batch_size, expected):
    monkeypatch.setattr(threads, "_count_cores", lambda: 4)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert choose_training_device(make_network(kind, widths=widths, window=60), 60, batch_size) == expected


def test_auto_runs_small_network_on_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    automatic, explicit = make_network(), make_network()
    train(automatic, make_windows(), None, FAST_SPEC, 0, "auto")
    train(explicit, make_windows(), None, FAST_SPEC, 0, "cpu")
    np.testing.assert_array_equal(predict(automatic, make_windows(), "auto"), predict(explicit, make_windows()))
