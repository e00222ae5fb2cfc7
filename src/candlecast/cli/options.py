"""Builds a command's flags from the class that declares its options."""

import inspect
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from candlecast.specs.base import Spec

_SOURCES_HELP = "A price file, a directory, sample:sp500, yahoo:AAPL, binance:BTC/USDT or eodhd:AAPL.US."
_LEADING_HEADINGS = "Arguments", "Portfolio", "Search", "Task", "Output", "Levels and probabilities", "Test period"

Sources = Annotated[list[str], typer.Argument(metavar="SOURCE...", help=_SOURCES_HELP, show_default=False)]
AsJson = Annotated[
    bool, typer.Option("--json", help="Print the result as JSON, and nothing else.", rich_help_panel="Output")
]


def add_flags[Command: Callable[..., None]](options: type[Spec]) -> Callable[[Command], Command]:
    """Replace a command's `**keywords`, in the signature that Typer reads, by a flag for each option of `options`.

    A flag that is not given is None. Values stay text, which `options` validates as it does in Python.
    """

    def decorate(command: Command) -> Command:
        *declared, _ = inspect.signature(command).parameters.values()
        parameters = [
            *_iterate_parameters(options),
            *(parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in declared),
        ]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def _iterate_parameters(options: type[Spec]) -> Iterator[inspect.Parameter]:
    for name, flag in options.get_flags().items():
        # The last class in the MRO that has the field is the one that declares it.
        owner = next(base for base in reversed(options.__mro__) if issubclass(base, Spec) and name in base.model_fields)
        declaration = name.replace("_", "-")
        option = typer.Option(
            f" /--no-{declaration}" if options.model_fields[name].default is True else f"--{declaration}",
            metavar=flag.metavar,
            help=flag.help,
            show_default=False,
            rich_help_panel=owner.help_heading,
        )
        value_type = bool if flag.metavar is None else list[str] if flag.is_repeatable else str
        annotation = Annotated[value_type | None, option]  # type: ignore[valid-type]
        yield inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


class GroupedHelpCommand(TyperCommand):
    """Groups options by `rich_help_panel` in plain-text help, where Typer ignores it."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {heading: [] for heading in _LEADING_HEADINGS}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                default_heading = "Arguments" if parameter.param_type_name == "argument" else "Other options"
                heading = getattr(parameter, "rich_help_panel", None) or default_heading
                sections.setdefault(heading, []).append(
                    (record[0].removeprefix(" / "), record[1])
                )  # As in " / --no-x".
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)
