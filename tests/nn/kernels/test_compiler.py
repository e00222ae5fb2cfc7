import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import candlecast
from candlecast.nn.kernels.vectors import LANES

# LLVM splits or widens vectors for the host processor, so any machine can run code with another vector width.
SCRIPT = f"""
import logging
from unittest.mock import patch
logging.basicConfig(level="INFO")
with patch("numba.core.codegen.get_host_cpu_features", lambda: "{"+avx512f" if LANES == 8 else "+neon"}"):
    from candlecast.nn.kernels.vectors import LANES
assert LANES != {LANES}
from tests.nn.test_recurrent import KINDS, assert_matches, run_reference_loop, torch
torch.set_num_threads(1)
for kind in KINDS:
    for batch in 1, 2, 6, 37:
        assert_matches(run_reference_loop, kind, "tanh", batch, 11, 9, [70, 3, 17])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME sets the cache directory only on Linux")
def test_concurrent_processes_compile_once_on_read_only_install(tmp_path, request):
    package = tmp_path / "candlecast"
    shutil.copytree(Path(candlecast.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "nn/kernels/__pycache__").touch()  # A file at this path blocks writes even for root, unlike permissions.
    environment = {"PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}
    options = {
        "env": os.environ | environment,
        "cwd": request.config.rootpath,
        "stderr": subprocess.PIPE,
        "text": True,
    }

    processes = [subprocess.Popen([sys.executable, "-c", SCRIPT], **options) for _ in range(2)]
    stderr = "".join(process.communicate()[1] for process in processes)

    assert [process.returncode for process in processes] == [0, 0], stderr
    assert stderr.count("Compiling") == 1
    assert list((tmp_path / "cache").rglob("*.nbi"))
