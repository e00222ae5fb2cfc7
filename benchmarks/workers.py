"""Worker processes that exchange JSON lines, so that a peer library can run in another Python environment.

The peer's interpreter imports this module, so it must not import candlecast or use syntax newer than Python 3.12.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[1]


def add_peer_python_option(parser, requirements_file):
    """Add `--peer-python`, the interpreter in which `requirements_file` is installed."""
    description = f"a Python interpreter with benchmarks/{requirements_file} installed (default: this one)"
    parser.add_argument("--peer-python", type=os.path.abspath, default=sys.executable, metavar="PATH", help=description)


@contextmanager
def start_worker(python, module, *arguments):
    """Run `module` under `python`, and yield a function that sends it a request.

    That function returns another, which waits for the reply.
    """
    command, pipe = [python, "-m", module, *arguments], subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True, cwd=REPOSITORY_ROOT) as process,
    ):

        def receive_reply():
            if line := process.stdout.readline():
                return json.loads(line)
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read()}")

        def send_request(request):
            print(json.dumps(request), file=process.stdin, flush=True)
            return receive_reply

        yield send_request


def serve_requests(handle_request):
    """Reply to each request on standard input. All other output is redirected to standard error."""
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as replies:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        for line in sys.stdin:
            print(json.dumps(handle_request(json.loads(line))), file=replies, flush=True)
