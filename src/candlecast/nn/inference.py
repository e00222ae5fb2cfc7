"""Prediction with a trained network. It imports PyTorch only for a PyTorch network."""

import numpy as np

from candlecast.arrays import Floats
from candlecast.errors import ModelError
from candlecast.nn.backends.selection import AnyNetwork, compute_outputs
from candlecast.nn.windows import Windows


def predict(network: AnyNetwork, windows: Windows, device: str = "cpu") -> Floats:
    """Return the head's output for each of `windows`.

    Raises:
        ModelError: If an output is not finite.
    """
    outputs = compute_outputs(network, windows, device)
    if not np.isfinite(outputs).all():
        raise ModelError(
            "The network's output is not finite: its inputs are far outside the training range, or its weights are "
            "corrupt. Check the prices, or retrain it with a lower learning_rate."
        )
    return outputs
