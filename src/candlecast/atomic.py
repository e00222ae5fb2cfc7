"""Atomic writes: a failure leaves the old files, and a later write deletes any abandoned temporary directory."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

lazy from filelock import FileLock

from candlecast.errors import SettingsError

_TEMPORARY_PREFIX = ".candlecast-"
_ID_DIGITS = 12
_LOCK_FILENAME, _LOCK_TIMEOUT_SECONDS = ".candlecast.lock", 60


@contextmanager
def replace_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same name, which becomes `path` if the block ends without an error."""
    with _translate_os_error(path), _create_temporary_directory(path.parent) as temporary:
        yield temporary / path.name
        _sync_file(temporary / path.name)
        (temporary / path.name).replace(path)


@contextmanager
def replace_files(directory: Path, stale: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield an empty directory. On exit its files move into `directory` and `stale` is deleted, all or nothing."""
    with _translate_os_error(directory), _create_temporary_directory(directory) as temporary:
        yield temporary
        new_paths = sorted(temporary.iterdir())
        for path in new_paths:
            _sync_file(path)
        old_paths = [path for path in (*(directory / path.name for path in new_paths), *stale) if os.path.lexists(path)]
        for path in old_paths:
            with _translate_os_error(path):
                path.replace(path)  # On Windows this fails while another program has the file open.
        # All old files move out before a new one moves in, so a killed process cannot mix two runs.
        moves = [(path, temporary / f".old.{path.name}") for path in old_paths] + [
            (path, directory / path.name) for path in new_paths
        ]
        completed_moves = []
        try:
            for source, target in moves:
                with _translate_os_error(source if source in old_paths else target):
                    source.replace(target)
                completed_moves.append((source, target))
        except BaseException:
            for source, target in reversed(completed_moves):
                target.replace(source)
            raise


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, and exclude other writers from it. The lock dies with the process."""
    path = directory / _LOCK_FILENAME
    with _translate_os_error(directory), FileLock(path, timeout=_LOCK_TIMEOUT_SECONDS):
        try:
            yield
        finally:
            with suppress(OSError):  # A waiter detects a deleted lock file. Windows deletes it on release instead.
                path.unlink()


@contextmanager
def _create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Its lock is acquired before it exists and dies with the process, so an unlocked directory is abandoned."""
    parent.mkdir(parents=True, exist_ok=True)
    for other in parent.glob(_TEMPORARY_PREFIX + "[0-9a-f]" * _ID_DIGITS):
        if _try_lock(lock := FileLock(other.with_suffix(".lock"))):
            _delete_temporary_directory(other, lock)
    temporary = parent / f"{_TEMPORARY_PREFIX}{uuid4().hex[:_ID_DIGITS]}"
    _try_lock(lock := FileLock(temporary.with_suffix(".lock")))  # A file system without locks gets no cleanup.
    try:
        temporary.mkdir()
        yield temporary
    finally:
        _delete_temporary_directory(temporary, lock)


def _try_lock(lock: FileLock) -> bool:
    with suppress(OSError, NotImplementedError):
        lock.acquire(timeout=0)
    return lock.is_locked


def _delete_temporary_directory(temporary: Path, lock: FileLock) -> None:
    shutil.rmtree(temporary, ignore_errors=True)
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()


def _sync_file(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def _translate_os_error(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Choose another path."
        if isinstance(error, PermissionError) and os.path.isfile(path):  # noqa: PTH113 (Path.is_file can raise)
            remedy = "If it is open in another program, such as Excel, close the file and try again."
        raise SettingsError(f"Cannot write {path}: {error.strerror or error}. {remedy}") from error
