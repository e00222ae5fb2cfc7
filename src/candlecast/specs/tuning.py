"""The search space and budget of `tune`."""

from collections.abc import Sequence

from candlecast.specs.base import Flag, NameList, Spec, as_list, declare_option

DEFAULT_KINDS = ("mlp", "rnn", "lstm", "gru")
KINDS = (*DEFAULT_KINDS, "tcn", "transformer")
_DEFAULT_TRIAL_COUNT, _MAX_TRIAL_COUNT = 24, 10_000


def _parse_kinds(value: str | Sequence[str]) -> tuple[str, ...]:
    requested = {str(kind).lower() for kind in as_list(value)}
    if not requested or requested - set(KINDS):
        raise ValueError(f"choose from {', '.join(KINDS)}")
    return tuple(kind for kind in KINDS if kind in requested)


class TuningSpec(Spec):
    """The search ends when `trials` or `minutes` is exhausted, whichever comes first."""

    help_heading = "Search"

    trials: int | None = declare_option(
        Flag("N", "Networks to try; 24 by default."), default=None, ge=1, le=_MAX_TRIAL_COUNT
    )
    minutes: float | None = declare_option(Flag("M", "Start no more trials after this long."), default=None, gt=0)
    kinds: NameList = declare_option(
        Flag("A,B", "Backbones to try, such as mlp,lstm,tcn."), default=DEFAULT_KINDS, converter=_parse_kinds
    )
    longest_window: int = declare_option(
        Flag("N", "The longest window to try; 128 by default."), default=128, ge=2, le=2000
    )
    widest: int = declare_option(Flag("N", "The widest layer to try; 64 by default."), default=64, ge=8, le=2048)

    @property
    def max_trial_count(self) -> int:
        return self.trials or (_MAX_TRIAL_COUNT if self.minutes else _DEFAULT_TRIAL_COUNT)
