"""The fused kernels, compared with PyTorch's layers and with a reference loop."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from candlecast.nn.kernels.thread_pool import ThreadPool
from candlecast.nn.recurrent import RecurrentLayers

KINDS = "rnn", "lstm", "gru"
PYTORCH_VARIANTS = [("rnn", "tanh"), ("rnn", "relu"), ("lstm", "tanh"), ("gru", "tanh")]
KERNEL_ONLY_VARIANTS = [
    ("rnn", "softsign"),
    ("lstm", "softsign"),
    ("gru", "softsign"),
    ("lstm", "relu"),
    ("gru", "relu"),
]

random_shapes = given(
    batch_size=st.integers(1, 9) | st.integers(10, 140),
    window=st.integers(1, 12),
    input_count=st.integers(1, 35),
    widths=st.lists(st.integers(1, 70), min_size=1, max_size=3),
)
fast_settings = settings(max_examples=20, deadline=None, derandomize=True, database=None)


@pytest.fixture(autouse=True, scope="module")
def single_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def build_stack(kind, activation, input_count, widths):
    torch.manual_seed(0)
    layers = RecurrentLayers(kind, activation, input_count, widths)
    layers.weights.data += 0.02 * torch.randn_like(layers.weights)  # Makes every bias non-zero.
    return layers


def run_pytorch_layer(kind, activation, values, input_weight, state_weight, bias):
    units, width = state_weight.shape
    options = {"nonlinearity": activation} if kind == "rnn" else {}
    layer = getattr(nn, kind.upper())(values.shape[2], width, batch_first=True, dtype=values.dtype, **options)
    state_bias = torch.cat([bias.new_zeros(2 * units - len(bias)), bias[units:]])
    named = {"weight_ih_l0": input_weight, "weight_hh_l0": state_weight, "bias_ih_l0": bias[:units]}
    return torch.func.functional_call(layer, named | {"bias_hh_l0": state_bias}, values)[0]


def run_reference_loop(kind, activation, values, input_weight, state_weight, bias):
    activate, (units, width) = getattr(functional, activation), state_weight.shape
    state = memory = values.new_zeros(len(values), width)
    states = []
    for bar in values.unbind(1):
        input_proj, recurrent_proj = bar @ input_weight.T + bias[:units], state @ state_weight.T
        if kind == "rnn":
            state = activate(input_proj + recurrent_proj)
        elif kind == "lstm":
            i, f, g, o = (input_proj + recurrent_proj).chunk(4, 1)
            memory = f.sigmoid() * memory + i.sigmoid() * activate(g)
            state = o.sigmoid() * activate(memory)
        else:
            r, z, _ = (input_proj + recurrent_proj).sigmoid().chunk(3, 1)
            state = z * state + (1 - z) * activate(
                input_proj[:, -width:] + r * (recurrent_proj[:, -width:] + bias[units:])
            )
        states.append(state)
    return torch.stack(states, 1)


def split_gradient(layers, flat):
    """Split a flat gradient into the tensors of a state dict."""
    holder = RecurrentLayers(layers.kind, layers.activation, layers.sizes[0], layers.sizes[1:])
    holder.weights.data = flat
    return list(holder.state_dict().values())


def assert_matches(reference, kind, activation, batch_size, window, input_count, widths, method="forward"):
    layers = build_stack(kind, activation, input_count, widths)
    values = torch.randn(batch_size, window, input_count, requires_grad=True)
    stored = [tensor.double().requires_grad_() for tensor in layers.state_dict().values()]
    expected = values.double()
    for n in range(0, len(stored), 3):
        expected = reference(kind, activation, expected, *stored[n : n + 3])
    output_gradient = torch.randn(batch_size, widths[-1])
    expected_gradients = torch.autograd.grad(expected[:, -1], [values, *stored], output_gradient.double())

    run = getattr(layers, method)
    with ThreadPool.open_scope(2):
        run(100 * values, [0.0] * len(widths)).sum().backward()  # Leaves stale values in the reused buffers.
        outputs = run(values, [0.0] * len(widths))
        d_values, d_weights = torch.autograd.grad(outputs, [values, layers.weights], output_gradient)
        with torch.no_grad():
            predicted = run(values, [0.0] * len(widths))

    for actual in outputs, predicted:
        torch.testing.assert_close(actual.double(), expected[:, -1], atol=1e-5, rtol=0)
    for actual, gradient in zip([d_values, *split_gradient(layers, d_weights)], expected_gradients, strict=True):
        assert (actual - gradient).abs().max() <= 1e-4 * gradient.abs().max()


@pytest.mark.parametrize(("kind", "activation"), PYTORCH_VARIANTS)
@fast_settings
@random_shapes
def test_matches_pytorch(kind, activation, batch_size, window, input_count, widths):
    assert_matches(run_pytorch_layer, kind, activation, batch_size, window, input_count, widths)


@pytest.mark.parametrize(("kind", "activation"), KERNEL_ONLY_VARIANTS)
@fast_settings
@random_shapes
def test_matches_reference_loop(kind, activation, batch_size, window, input_count, widths):
    assert_matches(run_reference_loop, kind, activation, batch_size, window, input_count, widths)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "shape", [(1, 240, 1, [50, 50]), (19, 61, 8, [128, 33]), (1100, 3, 2, [5]), (3, 4, 300, [290])]
)
def test_long_wide_and_many_windows(kind, shape):
    assert_matches(run_pytorch_layer, kind, "tanh", *shape)


@pytest.mark.parametrize(("kind", "activation"), PYTORCH_VARIANTS)
def test_pytorch_path_matches_reference_loop(kind, activation):
    assert_matches(run_reference_loop, kind, activation, 5, 7, 3, [9, 4], method="run_in_pytorch")


@pytest.mark.parametrize("kind", KINDS)
def test_layerwise_execution_matches_stack(kind):
    layers, values = build_stack(kind, "tanh", 3, [20, 7]), torch.randn(21, 9, 3)
    combined, separate = layers(values, [0.0, 0.0]), layers(layers(values, [0.0]), [0.0], 1)
    assert torch.equal(combined, separate)
    gradients = [torch.autograd.grad(outputs.square().sum(), layers.weights)[0] for outputs in (combined, separate)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("kind", KINDS)
def test_prediction_matches_training_and_is_batch_invariant(kind):
    layers, values = build_stack(kind, "tanh", 3, [20, 7]), torch.randn(150, 30, 3)
    expected = layers(values, [0.0])
    with torch.no_grad():
        with ThreadPool.open_scope(3):
            predicted = layers(values, [0.0])
        torch.testing.assert_close(predicted, expected, atol=1e-5, rtol=0)
        for rows in slice(149, None), slice(5, 60):
            assert torch.equal(layers(values[rows], [0.0]), predicted[rows])


def test_tanh_accuracy():
    layers = RecurrentLayers("rnn", "tanh", 1, [1])
    layers.weights.data = torch.tensor([1.0, 0, 0])
    values = torch.cat([torch.linspace(-12, 12, 20_001), torch.tensor([1e30, -1e30, torch.inf])])
    with torch.no_grad():
        assert (layers(values.view(-1, 1, 1), [0.0])[:, 0] - values.double().tanh()).abs().max() < 5e-7


def test_dropout_mask_is_independent_rescaled_and_reused_in_backward():
    layers, values = build_stack("gru", "tanh", 2, [37, 4]), torch.randn(64, 20, 2)
    without_dropout, dropped, dropped_again = layers(values, [0.0]), layers(values, [0.25]), layers(values, [0.25])
    keep_mask = dropped != 0
    assert keep_mask.float().mean() == pytest.approx(0.75, abs=0.01)
    for other in (
        keep_mask.roll(1, 0),
        keep_mask.roll(16, 0),
        keep_mask.roll(1, 1),
        keep_mask.roll(1, 2),
        dropped_again != 0,
    ):
        assert (keep_mask & other).float().mean() == pytest.approx(0.75**2, abs=0.01)
    expected = without_dropout * keep_mask / 0.75
    torch.testing.assert_close(dropped, expected)
    gradients = [torch.autograd.grad(outputs.mean(), layers.weights)[0] for outputs in (dropped, expected)]
    torch.testing.assert_close(*gradients)


def test_dropout_gradient_matches_finite_differences():
    layers, values = build_stack("lstm", "tanh", 2, [19, 9, 5]), torch.randn(30, 10, 2)
    start, direction = layers.weights.detach().clone(), torch.randn_like(layers.weights)

    def compute_loss(shift):
        layers.weights.data = start + shift * direction
        torch.manual_seed(1)
        return layers(values, [0.3, 0.0, 0.3]).square().sum()

    derivative = torch.autograd.grad(compute_loss(0), layers.weights)[0] @ direction
    assert derivative.item() == pytest.approx((compute_loss(1e-3) - compute_loss(-1e-3)).item() / 2e-3, rel=0.01)


@pytest.mark.parametrize(("kind", "activation"), PYTORCH_VARIANTS + KERNEL_ONLY_VARIANTS)
def test_nan_propagates_only_within_window(kind, activation):
    values = torch.randn(5, 4, 2)
    values[3, 0, 1] = torch.nan
    outputs = build_stack(kind, activation, 2, [5, 3])(values, [0.0, 0.0])
    assert outputs.isnan().all(1).tolist() == outputs.isnan().any(1).tolist() == [False, False, False, True, False]


def test_two_forward_passes_before_backward():
    layers, batches = build_stack("lstm", "tanh", 2, [6]), torch.randn(2, 4, 5, 2)
    with ThreadPool.open_scope(1):
        separate = sum(torch.autograd.grad(layers(values, [0.0]).sum(), layers.weights)[0] for values in batches)
        combined = torch.autograd.grad(sum(layers(values, [0.0]).sum() for values in batches), layers.weights)[0]
    torch.testing.assert_close(combined, separate)


def test_wrong_input_shape_is_rejected():
    with pytest.raises(ValueError, match=r"\(batch, bar, 2\), not \(4, 5, 3\)"):
        build_stack("gru", "tanh", 2, [6])(torch.zeros(4, 5, 3), [0.0])
