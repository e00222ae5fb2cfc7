"""Saved models: `model.json`, the weights and the price history. No file is a pickle, so loading runs no code."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from candlecast.atomic import lock_directory, replace_file
from candlecast.data.prices import Prices
from candlecast.errors import ModelError
from candlecast.messages import Option
from candlecast.models.protocol import Fit, Task
from candlecast.models.storage.history import decode_history, encode_history
from candlecast.models.storage.migrations import FORMAT, migrate_fit
from candlecast.nn.history import History
from candlecast.specs.run import RunSpec
from candlecast.version import __version__

INDEX_FILENAME = "model.json"
_MAX_INDEX_BYTES = 200 * 2**20
_INDEX_PREFIX = re.compile(rb'\{\s*"format": \d+,\s*"candlecast":')


@dataclass(frozen=True, eq=False)
class FitRecord:
    """A fit with the name of its model and its timestamp."""

    model: str
    fit: Fit
    timestamp: int
    """The end of the last training bar, in UTC nanoseconds."""


@dataclass(frozen=True, eq=False)
class SavedModel:
    """The contents of a model directory."""

    settings: RunSpec
    interval: str
    fits: Sequence[FitRecord]
    verdict: Mapping[str, Any]
    """The backtest verdict at training time."""
    history: Prices | None = None
    """The price history. It is None for format 1, or if the history file was removed."""

    @property
    def trained_until(self) -> int:
        """The end of the last training bar, in UTC nanoseconds."""
        return max(trained.timestamp for trained in self.fits)


def save_model(saved: SavedModel, directory: Path) -> None:
    """Write `saved` to `directory` atomically: arrays get content-addressed names, and the index is replaced last."""
    entries, weights = encode_fits([trained.fit for trained in saved.fits])
    trades = {symbol: trade.model_dump() for symbol, trade in saved.settings.trades.items()}
    content: dict[str, Any] = {
        "settings": saved.settings.model_dump(mode="json") | {"trades": trades},
        "interval": saved.interval,
        "verdict": saved.verdict,
        "weights": sha256(weights).hexdigest(),
        "fits": [
            {"model": trained.model, "moment": trained.timestamp} | entry
            for trained, entry in zip(saved.fits, entries, strict=True)
        ],
    }
    parts = {"weights": weights}
    if saved.history:
        content["symbols"], parts["history"] = encode_history(saved.history)
        content["history"] = sha256(parts["history"]).hexdigest()
    index = {"format": FORMAT, "candlecast": __version__, "checksum": _compute_checksum(content), "content": content}
    with lock_directory(directory):
        old_paths, new_paths = _list_replaced_parts(directory), _build_part_paths(directory, content)
        for part, path in new_paths.items():
            with replace_file(path) as temporary_path:
                temporary_path.write_bytes(parts[part])
        with replace_file(directory / INDEX_FILENAME) as temporary_path:
            temporary_path.write_text(json.dumps(index, indent=1), encoding="utf-8")
        for path in set(old_paths) - set(new_paths.values()):
            path.unlink(missing_ok=True)


def check_replaceable(directory: Path) -> None:
    """Raise `ModelError` if `save_model` would reject `directory`. Call this before training."""
    _list_replaced_parts(directory)


def load_model(directory: Path) -> SavedModel:
    """Load the model in `directory`, and migrate it to the current format.

    Raises:
        ModelError: The model is missing, is damaged, or has a newer format.
    """
    path = directory / INDEX_FILENAME
    if not path.is_file():
        raise ModelError(
            t"{Option('load', directory)} contains no saved model: {INDEX_FILENAME} is missing. "
            t"Create one by running forecast with {Option('save')}."
        )
    try:
        index, parts = _read_snapshot(directory)
        content, weights = index["content"], parts["weights"]
        history = decode_history(content["symbols"], parts["history"]) if "history" in parts else None
        entries = content["fits"]
        fits = [
            FitRecord(entry["model"], migrate_fit(entry["model"], fit, index["format"]), entry["moment"])
            for entry, fit in zip(entries, decode_fits(entries, weights), strict=True)
        ]
        return SavedModel(RunSpec.parse(content["settings"]), content["interval"], fits, content["verdict"], history)
    except (OSError, ValueError, LookupError, TypeError, RecursionError, SafetensorError) as error:
        raise ModelError(f"The model in {directory} is damaged ({error}). Restore a copy, or save it again.") from error


def _read_snapshot(directory: Path) -> tuple[Any, dict[str, bytes]]:
    """Return the index and array files of one save. It takes no lock, since `directory` may be read-only."""
    path = directory / INDEX_FILENAME
    while True:
        version, index, parts = _get_file_version(path), _read_index(path), {}
        try:
            for part, part_path in _build_part_paths(directory, index["content"]).items():
                parts[part] = _read_verified(part_path, index["content"][part])
        except FileNotFoundError:
            if _get_file_version(path) != version:  # A writer has replaced the index and deleted its files.
                continue
            if "weights" not in parts:  # Only the history is optional: a model can be shared without its prices.
                raise
        return index, parts


def _get_file_version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


def _read_verified(path: Path, checksum: str) -> bytes:
    if sha256(data := path.read_bytes()).hexdigest() != checksum:
        raise ValueError(f"{path.name} does not match its checksum")
    return data


def _read_index(path: Path) -> Any:
    if path.stat().st_size > _MAX_INDEX_BYTES:
        raise ValueError(f"{INDEX_FILENAME} is over {_MAX_INDEX_BYTES // 2**20} MB")
    index = json.loads(path.read_bytes())
    if index["format"] > FORMAT:
        raise ModelError(
            f"The model in {path.parent} has format {index['format']}, which is newer than this candlecast reads "
            f"({FORMAT}). Upgrade candlecast."
        )
    if index["checksum"] != _compute_checksum(index["content"]):
        raise ValueError(f"{INDEX_FILENAME} does not match its checksum")
    return index


def _list_replaced_parts(directory: Path) -> list[Path]:
    """Return the array files of the model in `directory`. Raise `ModelError` if another program wrote its index."""
    path = directory / INDEX_FILENAME
    if not os.path.lexists(path):
        return []
    try:
        return list(_build_part_paths(directory, _read_index(path)["content"]).values())
    except OSError, ValueError, LookupError, TypeError, RecursionError:
        with suppress(OSError), path.open("rb") as file:
            if _INDEX_PREFIX.match(file.read(100)):
                return []  # a damaged candlecast index
        raise ModelError(f"{path} is not a candlecast model. Move it, or save to another directory.") from None


def _build_part_paths(directory: Path, content: Mapping[str, Any]) -> dict[str, Path]:
    return {
        part: directory / f"{part}-{bytes.fromhex(content[part])[:6].hex()}.{suffix}"
        for part, suffix in (("weights", "safetensors"), ("history", "bars"))
        if part == "weights" or part in content
    }


def _compute_checksum(content: Any) -> str:
    return sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def encode_fits(fits: Sequence[Fit]) -> tuple[list[dict[str, Any]], bytes]:
    """Return JSON metadata for each fit, and all arrays as safetensors bytes."""
    entries = [
        {"task": asdict(fit.task), "facts": dict(fit.metadata), "history": fit.history and asdict(fit.history)}
        for fit in fits
    ]
    arrays = {
        f"{index}/{name}": np.array(array, order="C")
        for index, fit in enumerate(fits)
        for name, array in fit.arrays.items()
    }
    return entries, safetensors.save(arrays)


def decode_fits(entries: Sequence[Mapping[str, Any]], weights: bytes) -> list[Fit]:
    """Rebuild the fits from the output of `encode_fits`."""
    arrays: list[dict[str, Any]] = [{} for _ in entries]
    for key, array in safetensors.load(weights).items():
        index, name = key.split("/", 1)
        arrays[int(index)][name] = array
    task_adapter, history_adapter = _get_adapters()
    return [
        Fit(
            task_adapter.validate_python(entry["task"]),
            tensors,
            entry["facts"],
            entry["history"] and history_adapter.validate_python(entry["history"]),
        )
        for entry, tensors in zip(entries, arrays, strict=True)
    ]


@cache
def _get_adapters() -> tuple[TypeAdapter[Task], TypeAdapter[History]]:
    return TypeAdapter(Task), TypeAdapter(History)
