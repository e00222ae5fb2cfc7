import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from candlecast import threads
from candlecast.nn.training import train
from tests.nn.examples import (
    FAST_SPEC,
    fit_weights,
    make_network,
    make_windows,
)


@pytest.mark.parametrize("kind", ["mlp", "lstm", "gru"])
def test_training_is_bit_identical_across_thread_counts(kind, monkeypatch):
    monkeypatch.setattr(threads, "_count_cores", lambda: 3)
    with threads.limit_cores(1):
        single_threaded = fit_weights(kind)
    assert (fit_weights(kind) == single_threaded).all()
    assert (fit_weights(kind, seed=1) != single_threaded).any()


def get_process_state():
    random = torch.get_rng_state().tolist(), np.random.get_bit_generator().state["state"]["key"].tolist()
    return random, torch.get_num_threads(), sys.float_info.min / 2 == 0, torch.is_grad_enabled()


def test_concurrent_fits_are_isolated():
    kinds, before = ["mlp", "lstm", "gru", "mlp"], get_process_state()
    with ThreadPoolExecutor(4) as pool:
        concurrent = list(pool.map(fit_weights, kinds))
    for kind, actual in zip(kinds, concurrent, strict=True):
        assert (actual == fit_weights(kind)).all()
    assert get_process_state() == before
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads()


def test_interrupted_fit_restores_process_state():
    def interrupt(epoch, loss):
        raise KeyboardInterrupt

    before = get_process_state()
    with pytest.raises(KeyboardInterrupt):
        train(make_network("gru", dropout=0.1), make_windows(), None, FAST_SPEC, 0, on_epoch=interrupt)
    assert get_process_state() == before


def test_nested_thread_limit_cannot_exceed_outer(monkeypatch):
    monkeypatch.setattr(threads, "_count_cores", lambda: 8)
    with threads.limit_cores(2), threads.limit_cores(4):
        assert threads.get_core_limit() == 2
    assert threads.get_core_limit() == 8


def test_mlp_training_imports_no_compiler(request):
    script = (
        "import sys\n"
        "from candlecast.nn.training import *\n"
        "from tests.nn.examples import *\n"
        "train(make_network(), make_windows(), make_windows(), TrainingSpec(epochs=1), 0)\n"
        "assert not {'numba', 'torch._dynamo', 'sympy'} & set(sys.modules)\n"
    )
    subprocess.run([sys.executable, "-c", script], cwd=request.config.rootpath, check=True)
