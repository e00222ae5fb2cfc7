"""The pretrained weights that `auto` starts from, and the dates from which each may be used."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from candlecast.arrays import Floats
from candlecast.features.inputs import InputNames
from candlecast.models.distribution import KNOTS, LEVELS
from candlecast.nn.backends.dense import DenseQuantileNetwork
from candlecast.specs.network import BackboneSpec

WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
MEMBER_COUNT = 3
BACKBONE = BackboneSpec(kind="mlp", widths=(64, 64), activation="silu")
REAL_PRICES_END = pd.Timestamp("2019-01-01", tz="UTC").value
"""The `markets` weights were trained on real prices up to this timestamp. The `simulated` weights used none."""


@dataclass(frozen=True, eq=False)
class PretrainedWeights:
    """The weights of an ensemble, and the names of its inputs."""

    names: InputNames
    arrays: Mapping[str, Floats]

    def save(self, path: Path) -> None:
        save_file(dict(self.arrays), path, {"names": json.dumps(self.names)})


def build_members(arrays: Mapping[str, Floats]) -> list[DenseQuantileNetwork]:
    """Build the ensemble from a copy of the weights in `arrays`, which are named `MEMBER/PARAMETER`."""
    prefixes = (f"{index}/" for index in range(MEMBER_COUNT))
    states = (
        {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
        for prefix in prefixes
    )
    return [DenseQuantileNetwork(state, LEVELS, np.diff(KNOTS.astype(np.float32)), centred=True) for state in states]


def export_weights(members: Sequence[DenseQuantileNetwork]) -> dict[str, Floats]:
    """The inverse of `build_members`."""
    return {f"{index}/{name}": array for index, member in enumerate(members) for name, array in member.state.items()}


def select_weights(timestamp: int) -> str:
    """Return the name of the weights that a fit at `timestamp` (UTC nanoseconds) can use without look-ahead."""
    return "markets" if timestamp >= REAL_PRICES_END else "simulated"


@cache
def load_weights(name: str) -> PretrainedWeights:
    """Load the bundled weights called `name`, which is "markets" or "simulated"."""
    path = WEIGHTS_DIRECTORY / f"{name}.safetensors"
    with safe_open(path, "numpy") as file:
        return PretrainedWeights(json.loads(file.metadata()["names"]), load_file(path))
