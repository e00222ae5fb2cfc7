import io
import pickletools
import zipfile

import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn

from candlecast.nn.export import export_networks
from candlecast.nn.heads import DirectionHead
from candlecast.nn.inference import predict
from candlecast.nn.network import build_network
from candlecast.specs.network import NetworkSpec
from tests.nn.examples import INPUT_COUNT, KINDS, WINDOW, make_windows

LAYERED = {"widths": (8, 4, 4), "dropout": 0.2, "batch_norm": True, "dense": (5,)}
BACKBONES = [
    {"kind": "mlp", "widths": ()},
    *({"kind": kind, **LAYERED} for kind in KINDS),
    *(
        {"kind": kind, "widths": (5, 3), "activation": activation}
        for kind in ("rnn", "lstm", "gru")
        for activation in ("softsign", "relu")
    ),
]


def export_random_network(backbone):
    """Return the exported module, its inputs, and the outputs of the original network."""
    spec, windows = NetworkSpec.parse({"features": {"window": WINDOW}, "backbone": backbone}), make_windows(7)
    network = build_network(spec.backbone, WINDOW, INPUT_COUNT, lambda width: DirectionHead(width, 2), 0)
    generator = torch.Generator().manual_seed(0)
    for tensor in (*network.parameters(), *network.buffers()):  # Initial biases and statistics would hide mistakes.
        tensor.data += 0.3 * torch.rand(tensor.shape, generator=generator) - 0.15
    expected = predict(network, windows)
    return export_networks([network], spec), torch.from_numpy(windows.gather_inputs(slice(None))), expected


@pytest.mark.parametrize("backbone", BACKBONES, ids=lambda backbone: f"{backbone['kind']}-{backbone.get('activation')}")
def test_exported_module_matches_network(backbone):
    module, inputs, expected = export_random_network(backbone)
    np.testing.assert_allclose(module(inputs).detach(), expected, atol=1e-5)
    assert all(type(layer).__module__.startswith("torch.") for layer in module.modules())
    module.train()(inputs).square().sum().backward()
    assert all(parameter.grad.any() for parameter in module.parameters() if parameter.ndim > 1)


def test_training_mode_enables_dropout():
    module, inputs, _ = export_random_network({"kind": "gru", "widths": (16,), "dropout": 0.5})
    assert (module(inputs) == module(inputs)).all()
    assert (module.train()(inputs) != module(inputs)).any()


def test_pickle_needs_only_pytorch():
    module, inputs, expected = export_random_network({"kind": "lstm", **LAYERED})
    torch.save(module, file := io.BytesIO())
    pickled = zipfile.ZipFile(file).read("archive/data.pkl")
    imports = [argument for opcode, argument, _ in pickletools.genops(pickled) if opcode.name == "GLOBAL"]
    assert {name.partition(".")[0] for name in imports if "." in name} == {"torch"}
    restored = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert any(isinstance(layer, nn.LSTM) for layer in restored.modules())
    np.testing.assert_allclose(restored(inputs).detach(), expected, atol=1e-5)


def test_onnx_model_matches_network():
    module, inputs, expected = export_random_network({"kind": "lstm", "widths": (4, 4), "batch_norm": True})
    evaluator = ReferenceEvaluator(torch.onnx.export(module, (inputs,), verbose=False).model_proto)
    np.testing.assert_allclose(evaluator.run(None, {evaluator.input_names[0]: inputs.numpy()})[0], expected, atol=1e-5)
