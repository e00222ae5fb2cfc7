"""Time training updates and prediction against PyTorch, Keras/TF and Keras/JAX. Keras runs under `--peer-python`."""

import argparse
import math
import sys
import timeit
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.workers import add_peer_python_option, start_worker
from candlecast import threads
from candlecast.nn.kernels import GATES

PEERS = "PyTorch", "Keras/TF", "Keras/JAX"


class Case(NamedTuple):
    kind: str
    widths: tuple[int, ...]
    window: int
    inputs: int
    batch: int
    examples: int
    """Windows per epoch. The last batch is smaller if `batch` does not divide this."""
    activation: str = "tanh"

    def format_label(self):
        runs = [(len(list(run)), width) for width, run in groupby(self.widths)]
        widths = ", ".join(f"{count} x {width}" if count > 1 else str(width) for count, width in runs)
        activation = "" if self.activation == "tanh" else f"; {self.activation}"
        return [f"{self.kind.upper()} {widths}{activation}", f"{self.window} x {self.inputs}", str(self.batch)]

    def count_operations(self):
        """Return an epoch's matrix FLOPs: a multiply and an add per weight, once forward and twice backward."""
        pairs = zip((self.inputs, *self.widths), self.widths, strict=False)
        weights = sum(GATES[self.kind] * width * (inputs + width) for inputs, width in pairs)
        return 6 * weights * self.window * self.examples


MAIN_CASES = [
    Case("lstm", (50,) * 4, 60, 1, 32, 320),
    Case("lstm", (50,) * 4, 60, 1, 1, 100),
    Case("gru", (50,) * 4, 60, 1, 32, 320),
    Case("lstm", (30, *[12] * 6, 10), 30, 1, 32, 640, "softsign"),
    Case("lstm", (128,) * 3, 60, 8, 64, 192),
    Case("gru", (32,), 60, 8, 128, 2560),
]
IRREGULAR_CASES = [
    Case("lstm", (67, 19), 7, 5, 50, 4013),
    Case("gru", (37, 21), 240, 3, 24, 173),
    Case("rnn", (45, 45), 33, 2, 19, 1223),
]


def start_framework_worker(framework, thread_count, peer_python):
    python = peer_python if framework.startswith("Keras") else sys.executable
    module = "training_peers" if framework in PEERS else "training_candlecast"
    return start_worker(python, f"benchmarks.speed.{module}", framework, str(thread_count))


def measure_case(workers, case):
    """Prepare all workers concurrently, then time each one while the others are idle."""
    print("Timing", *case.format_label(), sep="  ", file=sys.stderr)
    for receive_reply in [send_request(case._asdict()) for send_request in workers.values()]:
        receive_reply()
    return {key: send_request(None)() for key, send_request in workers.items()}


def measure_matmul_gflops(size=2048):
    """Return the higher of NumPy's and PyTorch's GFLOP/s on a large float32 product, on all cores."""
    values = np.random.default_rng(0).random((size, size), np.float32)
    products = partial(np.matmul, values, values), partial(torch.mm, *[torch.from_numpy(values)] * 2)
    return 2 * size**3 / min(min(timeit.repeat(product, number=1, repeat=5)) for product in products) / 1e9


def print_table(results, job, cores):
    """Print milliseconds per update or prediction, at each peer's best thread count and candlecast's default."""
    names = ["Network", "Window x inputs", "Batch", *PEERS, "candlecast", "On one core", "Gain", "GFLOP/s"]
    training = job == "epoch"
    columns = [index for index, name in enumerate(names) if training or name not in ("Batch", "GFLOP/s")]
    rows, gains = [names, ["---", "---", *["--:"] * 8]], {}
    for case, result in results.items():
        if case.batch == 1 and not training:  # The same network as the row above.
            continue
        scale = 1000 / math.ceil(case.examples / case.batch) if training else 1000
        peers = [min(times[job] for (name, _), times in result.items() if name == peer) for peer in PEERS]
        seconds_all_cores, seconds_one_core = result["candlecast", cores][job], result["candlecast", 1][job]
        gains[case] = min(peers) / seconds_all_cores
        times = [
            f"{seconds * scale:.{2 if seconds * scale < 10 else 1}f}"
            for seconds in (*peers, seconds_all_cores, seconds_one_core)
        ]
        gflops = case.count_operations() / seconds_all_cores / 1e9
        rows.append([*case.format_label(), *times, f"{gains[case]:.1f}x", f"{gflops:.0f}"])
    print("\nTraining, ms an update\n" if training else "\nPrediction, ms for 512 windows\n")
    for row in rows:
        print("|", " | ".join(row[index] for index in columns), "|")
    for name, group in ("main", MAIN_CASES), ("odd", IRREGULAR_CASES):
        if group_gains := [gains[case] for case in group if case in gains]:
            print(f"Geometric mean of the {len(group_gains)} {name} rows: {geometric_mean(group_gains):.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_python_option(parser, "requirements-training.txt")
    cases = dict(enumerate(MAIN_CASES + IRREGULAR_CASES, 1))
    parser.add_argument("--rows", type=int, nargs="+", choices=cases, default=cases, help="by default, all")
    options, cores = parser.parse_args(), threads.get_core_limit()
    with ExitStack() as stack:
        workers = {
            (name, count): stack.enter_context(start_framework_worker(name, count, options.peer_python))
            for name in ("candlecast", *PEERS)
            for count in sorted({1, cores})
        }
        results = {cases[row]: measure_case(workers, cases[row]) for row in options.rows}
    for job in "epoch", "prediction":
        print_table(results, job, cores)
    print(f"\nA large matrix product on {cores} cores: {measure_matmul_gflops():.0f} GFLOP/s")


if __name__ == "__main__":
    main()
