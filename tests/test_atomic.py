import subprocess
import sys

from candlecast.atomic import replace_file

STALLED = """
import pathlib, sys
from candlecast.atomic import replace_file
with replace_file(pathlib.Path(sys.argv[1])) as temporary:
    temporary.write_text("whole")
    print(flush=True)
    input()
"""


def start_stalled_writer(path):
    process = subprocess.Popen([sys.executable, "-c", STALLED, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdout.readline()
    return process


def test_write_deletes_only_abandoned_temporary_directories(tmp_path):
    with start_stalled_writer(tmp_path / "killed") as killed, start_stalled_writer(tmp_path / "live") as live:
        killed.kill()
        killed.wait()
        with replace_file(tmp_path / "outer") as outer:
            outer.write_text("whole")
            with replace_file(tmp_path / "inner") as inner:
                inner.write_text("whole")
        live.communicate(b"\n")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(
        ["live", "outer", "inner"], "whole"
    )
