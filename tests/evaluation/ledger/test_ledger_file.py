import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from candlecast.errors import DataError
from candlecast.evaluation.ledger.database import Entry, append_entries, read_entries, validate_ledger


def create_entry(symbol, forecasts=b"1"):
    return Entry('["auto"]', "1d", "close", 1, symbol, "2024-01-02", "made", "due", 1.5, "[]", "0.1.0", forecasts)


def read_symbols(path):
    return [entry.symbol for entry in read_entries(path)]


def start_process(function, *arguments):
    """Run `function`, which is defined in this file, in a subprocess."""
    code = f"import runpy, sys; runpy.run_path(sys.argv[1])['{function.__name__}'](*sys.argv[2:])"
    command = [sys.executable, "-c", code, __file__, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def write_entries(path, name):
    print("ready", flush=True)
    input()
    for index in range(40):
        append_entries(Path(path), [create_entry(f"{name}{index}"), create_entry(f"both{index}")])


def wait_during_write(path):
    def generate_entries():
        # Exceeds SQLite's page cache, so that uncommitted pages are written to the file.
        yield from (create_entry(f"lost{index}", bytes(100_000)) for index in range(60))
        print("stalled", flush=True)
        input()

    append_entries(Path(path), generate_entries())


def execute_sql(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


@pytest.fixture
def path(tmp_path):
    append_entries(tmp_path / "ledger.db", [create_entry("a"), create_entry("b"), create_entry("c")])
    return tmp_path / "ledger.db"


def test_concurrent_writers_lose_no_entries(tmp_path):
    path = tmp_path / "new.db"
    with start_process(write_entries, path, "a") as first, start_process(write_entries, path, "b") as second:
        assert first.stdout.readline() == second.stdout.readline() == "ready\n"
        for writer in (first, second):
            print(file=writer.stdin, flush=True)
    assert first.returncode == second.returncode == 0
    assert sorted(read_symbols(path)) == sorted(f"{name}{index}" for name in ("a", "b", "both") for index in range(40))


@pytest.mark.parametrize("earlier", [[], ["a", "b"]])
def test_killed_writer_rolls_back(tmp_path, earlier):
    path = tmp_path / "ledger.db"
    for symbol in earlier:
        append_entries(path, [create_entry(symbol)])
    with start_process(wait_during_write, path) as writer:
        assert writer.stdout.readline() == "stalled\n"
        writer.kill()
    assert path.stat().st_size > 1_000_000
    assert read_symbols(path) == earlier
    append_entries(path, [create_entry("next")])
    assert read_symbols(path) == [*earlier, "next"]


def test_duplicate_entry_is_skipped(path):
    assert append_entries(path, [create_entry("a", b"second thoughts"), create_entry("d")]) == [create_entry("d")]
    assert read_entries(path) == [create_entry(symbol) for symbol in "abcd"]


@pytest.mark.parametrize(
    "change", ["UPDATE entries SET made_at = 'early' WHERE id = 2", "DELETE FROM entries WHERE id = 2"]
)
def test_modification_is_rejected_or_detected(path, change):
    with pytest.raises(sqlite3.IntegrityError, match="entries are final"):
        execute_sql(path, change)
    execute_sql(path, f"DROP TRIGGER no_update; DROP TRIGGER no_delete; {change}")
    with pytest.raises(DataError, match="was modified or an earlier one deleted"):
        read_entries(path)
    with pytest.raises(DataError, match="was modified or an earlier one deleted"):
        validate_ledger(path)


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: execute_sql(path, "PRAGMA user_version = 2"), "format 2, which is newer"),
        (lambda path: execute_sql(path, "PRAGMA application_id = 0"), "not a candlecast ledger"),
        (lambda path: path.write_text("x"), "not a candlecast ledger"),
        (lambda path: path.write_text("Date,Close\n" * 50), "not a database"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "malformed"),
    ],
)
def test_invalid_file_raises_and_is_unchanged(path, corrupt_file, message):
    corrupt_file(path)
    before = path.read_bytes()
    for operation in (read_entries, validate_ledger, lambda path: append_entries(path, [create_entry("d")])):
        with pytest.raises(DataError, match=message):
            operation(path)
    assert path.read_bytes() == before


def test_validation_detects_corrupt_index(path):
    content = path.read_bytes()
    offset = content.rindex(b"2024-01-02")
    path.write_bytes(content[:offset] + b"1" + content[offset + 1 :])
    with pytest.raises(DataError, match="is corrupt"):
        validate_ledger(path)


def test_ledger_opens_by_path_not_uri(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "as_uri", lambda path: f"file://server{path.as_posix()}")  # as for a UNC path
    append_entries(tmp_path / "50% #1.db", [create_entry("a")])
    assert read_symbols(tmp_path / "50% #1.db") == ["a"]


def test_reading_creates_no_file(tmp_path):
    with pytest.raises(DataError, match="There is no ledger"):
        read_entries(tmp_path / "typo.db")
    assert not list(tmp_path.iterdir())
