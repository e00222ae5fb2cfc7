"""The settings, price digests and library versions that reproduce a run."""

from importlib.metadata import distributions
from typing import Any

from candlecast.data.calendars.kinds import format_time_labels
from candlecast.evaluation.walkforward.run import Run
from candlecast.execution.checkpoints import compute_digest
from candlecast.version import __version__

_LIBRARIES = ("torch", "numpy", "pandas", "arch", "numba")


def build_provenance(run: Run) -> dict[str, Any]:
    """Return the `settings`, `data` and `versions` entries of summary.json."""
    data = []
    for symbol, bars in run.prices.items():
        first, last = format_time_labels(bars.times[[0, -1]], bars.calendar)
        metadata = {
            "interval": bars.calendar.interval_name,
            "calendar": bars.calendar.name,
            "sha256": compute_digest(bars),
        }
        data.append({"symbol": symbol, "bars": len(bars), "first": first, "last": last} | metadata)
    libraries = {name: package.version for name in _LIBRARIES for package in distributions(name=name)}
    return {
        "settings": run.settings.model_dump(mode="json"),
        "data": data,
        "versions": {"candlecast": __version__} | libraries,
    }
