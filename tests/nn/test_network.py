import copy
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from candlecast.errors import SettingsError
from candlecast.nn import backbones
from candlecast.nn.heads import DirectionHead, PointHead
from candlecast.nn.inference import predict
from candlecast.nn.network import build_network, summarize_network
from candlecast.nn.training import train
from candlecast.specs.network import BackboneSpec, TrainingSpec
from tests.nn.examples import KINDS, flatten_weights, make_network, make_windows


@pytest.fixture
def register(monkeypatch):
    monkeypatch.setattr(backbones, "_registry", dict(backbones._registry))
    return backbones.register_backbone


def test_tutorial_lstm_parameter_count():
    spec = BackboneSpec(kind="lstm", widths=(30, *[12] * 6, 10), activation="softsign")
    rows = summarize_network(build_network(spec, 30, 1, lambda width: PointHead(width, 10), 0))
    assert rows[0] == ("LSTM 30, softsign", 3840)
    assert sum(count for _, count in rows) == 12_934


def test_summary_lists_layers_in_order():
    settings = {"widths": (5, 4), "dropout": 0.2, "dropout_every": 2, "batch_norm": True, "dense": (3,)}
    assert summarize_network(make_network("gru", head=lambda width: DirectionHead(width, 1), **settings)) == [
        ("GRU 5, tanh", 125),
        ("Batch norm", 10),
        ("GRU 4, tanh", 124),
        ("Dropout 0.2", 0),
        ("Batch norm", 8),
        ("Dense 3, relu", 15),
        ("Dropout 0.2", 0),
        ("Direction head", 4),
    ]


def test_state_dict_names_and_shapes():
    stored = make_network("gru", widths=(5,), batch_norm=True, dense=(3,)).state_dict()
    assert {name: tuple(tensor.shape) for name, tensor in stored.items()} == {
        "backbone.layers.0.input_weight": (15, 2),
        "backbone.layers.0.state_weight": (15, 5),
        "backbone.layers.0.bias": (20,),
        **{f"backbone.norms.0.{name}": (5,) for name in ("weight", "bias", "running_mean", "running_var")},
        "backbone.dense.0.weight": (3, 5),
        "backbone.dense.0.bias": (3,),
        "head.output.weight": (1, 3),
        "head.output.bias": (1,),
    }
    assert list(make_network().backbone.state_dict()) == ["layers.0.weight", "layers.0.bias"]


def test_lstm_initialisation_matches_keras():
    input_weight, state_weight, bias = make_network("lstm", widths=(40,)).backbone.state_dict().values()
    assert input_weight.abs().max() == pytest.approx((6 / (2 + 160)) ** 0.5, rel=0.02)
    torch.testing.assert_close(state_weight.T @ state_weight, torch.eye(40))
    assert bias.tolist() == [0] * 40 + [1] * 40 + [0] * 80


@pytest.mark.parametrize("kind", KINDS)
def test_weights_round_trip_through_save_copy_and_pickle(kind):
    trained, restored = (make_network(kind, seed, widths=(5, 4), batch_norm=True) for seed in (0, 1))
    train(trained, make_windows(), None, TrainingSpec(epochs=1), 0)
    restored.load_state_dict(safetensors.torch.load(safetensors.torch.save(trained.state_dict())))
    for other in restored, copy.deepcopy(trained), pickle.loads(pickle.dumps(trained)):
        np.testing.assert_array_equal(predict(other, make_windows()), predict(trained, make_windows()))


@pytest.mark.parametrize(
    ("widths", "message"), [((5,), "Missing"), ((5, 4, 4), "Unexpected"), ((6, 4), "has the shape")]
)
def test_mismatched_state_dict_is_rejected(widths, message):
    with pytest.raises(RuntimeError, match=message):
        make_network("lstm", widths=(5, 4)).backbone.load_state_dict(
            make_network("lstm", widths=widths).backbone.state_dict()
        )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("batch_norm", [False, True])
def test_dropout_acts_only_in_training(kind, batch_norm):
    model, inputs = make_network(kind, widths=(8, 8), dropout=0.5, batch_norm=batch_norm), torch.randn(4, 6, 2)
    assert not torch.equal(model(inputs), model(inputs))
    assert torch.equal(model.eval()(inputs), model(inputs))


@pytest.mark.parametrize("kind", ["tcn", "transformer"])
@pytest.mark.parametrize(("window", "widths"), [(1, (4, 4)), (9, (6, 5)), (10, (6, 5)), (20, (7,)), (3, (8,) * 5)])
def test_output_depends_on_every_bar_of_own_window(kind, window, widths):
    inputs = torch.randn(3, window, 2, generator=torch.Generator().manual_seed(0), requires_grad=True)
    make_network(kind, widths=widths, window=window, activation="tanh")(inputs)[1].sum().backward()
    assert inputs.grad[1].all()
    assert not inputs.grad[[0, 2]].any()


def test_tcn_matches_causal_dilated_convolutions():
    backbone = make_network("tcn", widths=(5, 5, 4), window=27).backbone
    values = inputs = torch.randn(4, 27, 2, generator=torch.Generator().manual_seed(0))
    for depth, block in enumerate(backbone.layers):
        padded = nn.functional.pad(values.mT, (2 * 3**depth, 0))
        filtered = nn.functional.conv1d(padded, block.filters.weight, block.filters.bias, dilation=3**depth)
        values = filtered.mT.relu() + block.residual(values)
    torch.testing.assert_close(backbone(inputs), values[:, -1])


def test_mlp_without_layers_is_linear():
    assert summarize_network(make_network(widths=(), batch_norm=True)) == [("Point head", 13)]
    assert predict(make_network(widths=(), batch_norm=True), make_windows()).shape == (200, 1)


def test_seed_determines_initial_weights():
    assert (flatten_weights(make_network("lstm", 1)) == flatten_weights(make_network("lstm", 1))).all()
    assert (flatten_weights(make_network("lstm", 1)) != flatten_weights(make_network("lstm", 2))).any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kind": "cnn"}, "no backbone 'cnn'. Choose from mlp, rnn, lstm, gru, tcn, transformer"),
        ({"kind": "tcn", "widths": ()}, "at least one width"),
        ({"kind": "transformer", "widths": ()}, "at least one width"),
        ({"kind": "gru", "widths": ()}, "at least one width"),
        ({"kind": "lstm", "activation": "silu"}, "not silu"),
    ],
)
def test_invalid_backbone_spec_is_rejected(settings, message):
    with pytest.raises(SettingsError, match=message):
        make_network(**settings)


def test_custom_backbone_trains_reproducibly(register):
    def build_module(spec, window, inputs):
        module = nn.Sequential(nn.Flatten(), nn.LazyLinear(11), nn.Dropout(0.1), nn.BatchNorm1d(11))
        module.unused = nn.Parameter(torch.ones(2))
        return module

    register("custom", build_module)
    spec = TrainingSpec(epochs=10, batch_size=50, learning_rate=0.02)
    first, second = (train(make_network("custom"), make_windows(), None, spec, 3) for _ in range(2))
    assert first == second
    assert first.loss[-1] < first.loss[0] / 4
    assert summarize_network(make_network("custom"))[-1] == ("Point head", 12)


@pytest.mark.parametrize(
    ("module", "message"),
    [(nn.Identity(), r"returned the shape \(2, 6, 2\)"), (nn.Linear(5, 3), "it failed"), (None, "returned a NoneType")],
)
def test_invalid_custom_backbone_is_rejected(register, module, message):
    register("custom", lambda *_: module)
    with pytest.raises(SettingsError, match=message):
        make_network("custom")


def test_built_in_backbones_cannot_be_replaced(register):
    with pytest.raises(SettingsError, match="built in"):
        register("lstm", lambda *_: nn.Flatten())


def test_direction_head_starts_near_even_odds():
    network = make_network("lstm", head=lambda width: DirectionHead(width, 3), batch_norm=True, dense=(32,)).train()
    log_odds = network(torch.from_numpy(make_windows().gather_inputs(slice(None))))
    assert 0 < log_odds.std() < 0.2
