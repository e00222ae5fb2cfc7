"""Ledger storage: an append-only SQLite file of entries."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np

from candlecast.arrays import Floats
from candlecast.errors import DataError
from candlecast.messages import Option
from candlecast.models.distribution import LEVELS

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"cndl")
_LOCK_TIMEOUT_SECONDS = 60
_SCHEMA = (
    """CREATE TABLE entries (
        id INTEGER PRIMARY KEY,
        models TEXT NOT NULL, interval TEXT NOT NULL, price_column TEXT NOT NULL, horizon INTEGER NOT NULL,
        symbol TEXT NOT NULL, cutoff TEXT NOT NULL, made_at TEXT NOT NULL, deadline TEXT NOT NULL,
        last REAL NOT NULL, moves TEXT NOT NULL, version TEXT NOT NULL, forecasts BLOB NOT NULL, seal TEXT NOT NULL,
        UNIQUE (models, interval, price_column, horizon, symbol, cutoff)
    )""",
    *(
        f"CREATE TRIGGER no_{change} BEFORE {change} ON entries BEGIN SELECT RAISE(ABORT, 'entries are final'); END"
        for change in ("update", "delete")
    ),
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class Entry(NamedTuple):
    """One run's forecasts for one symbol. Times are ISO 8601 strings in UTC, and fields are database columns."""

    models: str
    """A JSON list of model names: the primary model first, and the baselines included."""
    interval: str
    price_column: str
    horizon: int
    symbol: str
    cutoff: str
    made_at: str
    deadline: str
    """The earliest time at which the first outcome can be observed."""
    last: float
    moves: str
    """A JSON list of the last log returns up to the cutoff, which identifies the price series when scoring."""
    version: str
    forecasts: bytes
    """Little-endian float32, shape (model, step, 10): `p_up`, then log returns at `LEVELS`. NaN if missing."""

    @property
    def forecast_array(self) -> Floats:
        """`forecasts` decoded to an array."""
        return np.frombuffer(self.forecasts, "<f4").reshape(len(json.loads(self.models)), self.horizon, 1 + len(LEVELS))


_COLUMNS = ", ".join(Entry._fields)


def append_entries(path: Path, entries: Sequence[Entry]) -> list[Entry]:
    """Append `entries` in one transaction, creating the file if necessary.

    Returns:
        The entries that were added. One that duplicates a stored task, symbol and cutoff is skipped.

    Raises:
        DataError: `path` is not writable or is not a supported ledger.
    """
    added = []
    with _open_database(path, create=True) as connection:
        connection.execute("BEGIN IMMEDIATE")
        if not _has_schema(connection, path):
            for statement in _SCHEMA:
                connection.execute(statement)
        (seal,) = connection.execute("SELECT seal FROM entries ORDER BY id DESC LIMIT 1").fetchone() or ("",)
        insert = f"INSERT INTO entries ({_COLUMNS}, seal) VALUES ({'?, ' * len(Entry._fields)}?) ON CONFLICT DO NOTHING"
        for entry in entries:
            if connection.execute(insert, (*entry, digest := _compute_seal(seal, entry))).rowcount:
                added.append(entry)
                seal = digest
        connection.execute("COMMIT")
    return added


def validate_ledger(path: Path) -> None:
    """Raise `DataError` if `path` exists and is not an intact, writable ledger. Call this before a run starts."""
    if not path.exists():
        return
    with _open_database(path, create=False) as connection:
        if _has_schema(connection, path) and connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
            raise DataError(f"The ledger {path} is corrupt. Restore a backup, or use a new file.")
    read_entries(path)
    append_entries(path, [])


def read_entries(path: Path) -> list[Entry]:
    """Return all entries in insertion order.

    Raises:
        DataError: `path` is missing or is not a supported ledger, or its hash chain is broken.
    """
    if not path.is_file():
        raise DataError(t"There is no ledger {path}. Create one by running a forecast with {Option('ledger')}.")
    with _open_database(path, create=False) as connection:
        connection.execute("BEGIN")
        query = f"SELECT id, seal, {_COLUMNS} FROM entries ORDER BY id"
        rows = connection.execute(query).fetchall() if _has_schema(connection, path) else []
    entries, previous_seal = [], ""
    for entry_id, seal, *fields in rows:
        entries.append(Entry(*fields))
        if not isinstance(entries[-1].forecasts, bytes) or seal != _compute_seal(previous_seal, entries[-1]):
            raise DataError(f"In {path}, entry {entry_id} was modified or an earlier one deleted. Restore a backup.")
        previous_seal = seal
    return entries


@contextmanager
def _open_database(path: Path, *, create: bool) -> Iterator[sqlite3.Connection]:
    """Open read-write, since a reader may roll back a killed writer's journal. Closing discards uncommitted work."""
    try:
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
        # SQLite rejects the URI of a network share. An absolute path cannot be a reserved name such as ":memory:".
        with closing(
            sqlite3.connect(path.absolute(), timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)
        ) as connection:
            yield connection
    except (sqlite3.Error, OSError) as error:
        raise DataError(f"Cannot use {path} as a ledger: {error}. Check the path, or restore a backup.") from error


def _has_schema(connection: sqlite3.Connection, path: Path) -> bool:
    """Return False for an empty database and True for a supported ledger; otherwise raise `DataError`."""
    application_id, version, table_count = (
        connection.execute(query).fetchone()[0]
        for query in ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
    )
    # SQLite treats a one-byte file as an empty database.
    if not (application_id or version or table_count or path.stat().st_size == 1):
        return False
    if application_id != _APPLICATION_ID:
        raise DataError(f"{path} is not a candlecast ledger. Use a separate file for the ledger.")
    if version > FORMAT_VERSION:
        raise DataError(
            f"{path} has format {version}, which is newer than the supported {FORMAT_VERSION}. Upgrade candlecast."
        )
    return True


def _compute_seal(previous_seal: str, entry: Entry) -> str:
    """Hash `entry` with `previous_seal`, so that a modification or deletion breaks the chain."""
    return sha256(json.dumps([previous_seal, *entry[:-1]], default=repr).encode() + entry.forecasts).hexdigest()
