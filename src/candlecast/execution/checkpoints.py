"""Stores the completed fits of a run, so that an interrupted run can resume."""

import json
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import numpy as np

from candlecast.data.prices import Bars, Prices
from candlecast.errors import SettingsError
from candlecast.execution.jobs import Job
from candlecast.messages import Option
from candlecast.models.capabilities import HasFitSeconds, HasSpec, get_network_spec
from candlecast.models.protocol import Fit, Model
from candlecast.models.registry import NAMES
from candlecast.models.storage.store import decode_fits, encode_fits
from candlecast.version import __version__

CHECKPOINT_DIRECTORY = ".unfinished"
_NAME_DIGITS = 32
_MIN_FIT_SECONDS = 0.005  # a faster fit takes about as long to store as to recompute
_CHECKSUM_BYTES = sha256().digest_size


def compute_digest(bars: Bars) -> str:
    """Return a SHA-256 hex digest of every field of `bars` that a model can read."""
    calendar = bars.calendar
    metadata = (
        bars.symbol,
        calendar.name,
        calendar.interval_name,
        str(bars.times.tz),
        bars.end_known,
        list(bars.extras),
    )
    kinds = [(kind, len(events.days)) for kind, events in bars.events.items()]
    digest = sha256(repr((metadata, kinds)).encode())
    columns = (bars.ends, bars.open, bars.high, bars.low, bars.close, bars.volume, bars.factor, bars.range_leaks)
    for column in (
        bars.times.tz_localize(None).to_numpy(),
        *columns,
        np.flatnonzero(bars.breaks),
        *bars.extras.values(),
        *([] if bars.dividends is None else [bars.dividends]),
        *(part for events in bars.events.values() for part in (events.days, events.when)),
    ):
        digest.update(column.tobytes())
    return digest.hexdigest()


class DiskCache:
    """A byte cache keyed by a hash of a job's data and settings.

    Entries use a checksum instead of an atomic write, which would block thousands of small fits on disk syncs.
    """

    def __init__(self, directory: Path, prices: Prices) -> None:
        self._directory = directory
        self._digests = {symbol: compute_digest(bars) for symbol, bars in prices.items()}

    def get(self, job: Job, *key_parts: object) -> bytes | None:
        """Return the bytes stored for `job` and `key_parts`, or None if they are missing or corrupt."""
        try:
            stored = self._build_path(job, key_parts).read_bytes()
        except OSError:
            return None
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return content if checksum == sha256(content).digest() else None

    def put(self, content: bytes, job: Job, *key_parts: object) -> None:
        """Store `content` for `job` and `key_parts`. Raise `SettingsError` if the directory is not writable."""
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            self._build_path(job, key_parts).write_bytes(sha256(content).digest() + content)
        except OSError as error:
            raise SettingsError(
                t"Cannot write to {self._directory}: {error.strerror}. Choose another directory for {Option('out')}."
            ) from error

    def _build_path(self, job: Job, key_parts: object) -> Path:
        digests = [self._digests[symbol] for symbol in (*job.task.symbols, *job.task.inputs)]
        spec = job.model.spec if isinstance(job.model, HasSpec) else None
        identity = (__version__, job.model.name, spec, job.task, job.timestamp, digests, key_parts)
        return self._directory / sha256(repr(identity).encode()).hexdigest()[:_NAME_DIGITS]


class Checkpoints:
    """Stores and restores fits in a subdirectory of `output_directory`."""

    def __init__(self, output_directory: Path, prices: Prices) -> None:
        self._cache = DiskCache(output_directory / CHECKPOINT_DIRECTORY, prices)

    def restore_fit(self, job: Job) -> Job:
        """Return `job` with its stored fit, or `job` itself if there is none."""
        if job.fit or not _should_checkpoint(job.model) or not (stored := self._cache.get(job)):
            return job
        header, weights = stored.split(b"\n", 1)
        return replace(job, fit=decode_fits(json.loads(header), weights)[0])

    def store_fit(self, job: Job, fit: Fit) -> None:
        if not job.fit and _should_checkpoint(job.model):
            entries, weights = encode_fits([fit])
            self._cache.put(json.dumps(entries).encode() + b"\n" + weights, job)


def discard_checkpoints(output_directory: Path) -> None:
    """Delete the stored fits, and their directory unless it contains other files."""
    with suppress(OSError):
        for path in (output_directory / CHECKPOINT_DIRECTORY).glob("[0-9a-f]" * _NAME_DIGITS):
            path.unlink(missing_ok=True)
        (output_directory / CHECKPOINT_DIRECTORY).rmdir()


def _should_checkpoint(model: Model) -> bool:
    """Return whether `model` is slow and built in. Custom code may change between runs without detection."""
    spec = get_network_spec(model)
    is_built_in = type(model).__module__.startswith("candlecast.") and (spec is None or spec.backbone.kind in NAMES)
    return is_built_in and (not isinstance(model, HasFitSeconds) or model.fit_seconds > _MIN_FIT_SECONDS)
