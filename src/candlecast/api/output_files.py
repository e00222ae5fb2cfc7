"""Guards an output directory: a run replaces or deletes only files that candlecast wrote and the run did not read."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from candlecast.data.writing import PARQUET_METADATA_KEY, check_not_input, is_any_same_file
from candlecast.errors import SettingsError
from candlecast.evaluation.tuning.scorer import TUNED_MODEL_NAME
from candlecast.messages import Option
from candlecast.models.storage import store
from candlecast.recipes import format_recipe, load_recipe, read_recipe_text

BACKTEST = ("predictions.csv", "summary.json", "report.html")
FORECAST = ("forecast.csv", "summary.json", "report.html")
TUNING = ("recipe.toml", "trials.csv", *BACKTEST)
RISK = ("risk.csv", "outlook.csv", "summary.json", "report.html")
RANKING = ("ranking.csv", "summary.json", "report.html")

_RANKING_HEADER = rb"\Amodel,symbol,cutoff,score,rank,"
_FORECAST_HEADER = rb"\Amodel,symbol,cutoff,step,time,last,"
_SIGNATURES = {
    "forecast.csv": _FORECAST_HEADER,
    "ranking.csv": _RANKING_HEADER,
    "predictions.csv": _FORECAST_HEADER + b"|" + _RANKING_HEADER,
    "predictions.parquet": PARQUET_METADATA_KEY,
    "outlook.csv": rb"\Amodel,cutoff,step,time,p_loss,",
    "risk.csv": rb"\Amodel,cutoff,step,level,var,es,loss\n",
    "trials.csv": rb"\Atrial,state,score,folds,",
    "summary.json": rb'"versions": \{\s*"candlecast":',
    "report.html": rb"by candlecast</title>",
}
"""By file name, a pattern that candlecast's output has within its first or last `_SIGNATURE_BYTES`."""
_SIGNATURE_BYTES = 2**14


def select_file_names(default_names: Sequence[str], *, predictions: bool = False, parquet: bool = False) -> list[str]:
    """Return `default_names`, with the tested forecasts added by either flag, and as Parquet with `parquet`."""
    names = [name for name in default_names if name != "predictions.csv"]
    has_predictions = predictions or parquet or len(names) < len(default_names)
    return names + ["predictions.parquet" if parquet else "predictions.csv"] * has_predictions


def validate_output_directory(
    directory: Path | None,
    default_names: Sequence[str],
    inputs: Sequence[Path],
    *,
    predictions: bool = False,
    parquet: bool = False,
) -> list[Path]:
    """Check, before a run, that it can write its files to `directory`, the option `out`. Return their paths.

    Raises:
        SettingsError: If it cannot, or if `predictions` or `parquet` is set without a directory.
    """
    if directory is None:
        if predictions or parquet:
            option = Option("parquet" if parquet else "predictions")
            raise SettingsError(t"{option} writes a file. Name its directory with {Option('out')}.")
        return []
    names = select_file_names(default_names, predictions=predictions, parquet=parquet)
    check_writable(directory, Option("out", directory))
    check_replaceable(directory, names, inputs)
    return [directory, *(directory / name for name in names)]


def validate_model_directory(directory: Path | None, inputs: Sequence[Path]) -> list[Path]:
    """Check, before a run, that it can store a model in `directory`, the option `save`. Return the paths it writes."""
    if directory is None:
        return []
    check_writable(directory, Option("save", directory))
    check_not_input(directory / store.INDEX_FILENAME, inputs)
    store.check_replaceable(directory)
    return [directory, directory / store.INDEX_FILENAME]


def check_writable(directory: Path, option: Option) -> None:
    """Raise `SettingsError` unless `directory`, or else its nearest existing parent, is a writable directory."""
    nearest = next(path for path in (directory, *directory.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise SettingsError(t"Cannot write {option}: '{nearest}' is not a writable directory.")


def check_replaceable(directory: Path, names: Collection[str], inputs: Sequence[Path]) -> None:
    """Raise `SettingsError` if one of `names` in `directory` is among `inputs` or is another program's file."""
    for path in (directory / name for name in names):
        check_not_input(path, inputs)
        if os.path.lexists(path) and not _is_own_output(path):
            raise SettingsError(
                t"{path} was not written by candlecast, or was edited since, and would be replaced. "
                t"Move it, or give {Option('out')} another directory."
            )


def find_stale_files(directory: Path, names: Collection[str], inputs: Sequence[Path]) -> list[Path]:
    """Return an earlier run's outputs that are not among `names`. A recipe is excluded, since later runs read it."""
    candidates = [directory / name for name in _SIGNATURES if name not in names]
    return [path for path in candidates if _is_own_output(path) and not is_any_same_file(path, inputs)]


def _is_own_output(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        if path.name == "recipe.toml":
            recipe = load_recipe(str(path))
            return TUNED_MODEL_NAME in recipe.network and sorted(format_recipe(recipe).splitlines()) == sorted(
                read_recipe_text(str(path)).splitlines()
            )
        with path.open("rb") as file:
            head = file.read(_SIGNATURE_BYTES)
            file.seek(max(len(head), path.stat().st_size - _SIGNATURE_BYTES))
            return bool(re.search(_SIGNATURES[path.name], head + file.read()))
    except PermissionError:
        raise SettingsError(
            f"Cannot read {path}, to see whether it is an earlier result. If it is open in another program, "
            "close the file and try again."
        ) from None
    except OSError, SettingsError:
        return False
