"""The base class of specs, and the means to declare a field as a public option."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Concatenate, NamedTuple, Self, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, GetPydanticSchema, ValidationError

from candlecast.errors import SettingsError
from candlecast.messages import Message, Option

type Unvalidated[T] = Annotated[T, GetPydanticSchema(lambda _, handler: handler(Any))]
"""A field that only type checkers check. The code that reads its value validates it."""

_MAX_REPORTED_ERRORS = 3


class Converted[Input, Value]:
    """Annotates a field that callers give as `Input` and that its converter turns into `Value`.

    Type checkers treat it as a descriptor (PEP 681). At run time, `Converted[Input, Value]` is `Value`.
    """

    def __class_getitem__(cls, types: tuple[Any, Any]) -> Any:
        return types[1]

    def __get__(self, instance: object, owner: type) -> Value:
        raise NotImplementedError

    def __set__(self, instance: object, value: Input | None) -> None:
        raise NotImplementedError


type NameList = Converted[str | Sequence[str], tuple[str, ...]]


class Flag(NamedTuple):
    """How the command shows and parses an option."""

    metavar: str | None
    """None for a boolean flag."""
    help: str
    is_repeatable: bool = False


def declare_option(
    flag: Flag, *, default: Any = None, converter: Callable[[Any], Any] | None = None, **constraints: Any
) -> Any:
    """Declare a field that is a keyword of the Python API and a flag of the command.

    Args:
        flag: Its help text.
        default: Its default value.
        converter: Runs before validation. Annotate the field with `Converted`.
        **constraints: Arguments of `pydantic.Field`, such as `ge=1`.
    """
    field = Field(default, **constraints)
    field.metadata += [flag, BeforeValidator(converter)] if converter else [flag]
    return field


class Spec(BaseModel):
    """A frozen model that rejects unknown keys and raises `SettingsError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    help_heading: ClassVar[str]
    """The section of `--help` that lists the options which the class itself declares."""

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`.

        Raises:
            SettingsError: If a key is unknown or a value is invalid.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            messages = [cls._format_error(details) for details in error.errors()[:_MAX_REPORTED_ERRORS]]
            raise SettingsError(Message.concatenate(messages, " ")) from None

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any], **arguments: Any) -> Self:
        """Validate the arguments of an API call, in which None stands for the default."""
        return cls.parse({name: value for name, value in {**keywords, **arguments}.items() if value is not None})

    @classmethod
    def get_flags(cls) -> dict[str, Flag]:
        """Return the `Flag` of each field that is declared as an option."""
        return {
            name: item for name, field in cls.model_fields.items() for item in field.metadata if isinstance(item, Flag)
        }

    def get_explicit_values(self, spec: type[Spec] | None = None) -> dict[str, Any]:
        """Return the fields that were set explicitly, restricted to those of `spec`."""
        names = (spec or type(self)).model_fields
        return {name: getattr(self, name) for name in names if name in self.model_fields_set}

    def copy_with(self, **changes: Any) -> Self:
        """Return a validated copy with the fields in `changes` replaced."""
        return self.parse(self.get_explicit_values() | changes)

    @classmethod
    def _format_error(cls, details: Mapping[str, Any]) -> Message:
        location, value = details["loc"], details["input"]
        path = ".".join(map(str, location))
        if details["type"] == "extra_forbidden":
            matches = get_close_matches(path, cls.model_fields, n=1)
            suggestion = f" Did you mean {matches[0]}?" if matches else ""
            return Message(t"There is no setting {path if location[1:] else Option(path)}.{suggestion}")
        if isinstance(cause := details.get("ctx", {}).get("error"), SettingsError):
            return cause.message
        rule = details["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if all(isinstance(key, int) for key in location[1:]):
            return Message(t"Invalid {Option(location[0], None if details['type'] == 'missing' else value)}: {rule}.")
        return Message(f"Invalid setting {path}={value!r}: {rule}.")


def copy_signature[**P, R](options: Callable[P, Spec]) -> Callable[[Callable[..., R]], Callable[P, R]]:
    """Give a function that takes `**keywords` the signature of the class `options`, for editors and type checkers."""

    def decorate(function: Callable[..., R]) -> Callable[P, R]:
        function.__signature__ = _build_signature(function, cast(type[Spec], options))  # type: ignore[attr-defined]
        return function

    return decorate


def copy_method_signature[**P, R](
    options: Callable[P, Spec],
) -> Callable[[Callable[..., R]], Callable[Concatenate[Any, P], R]]:
    """`copy_signature` for a method."""
    return cast(Any, copy_signature(options))  # type: ignore[no-any-return]


def _build_signature(function: Callable[..., Any], options: type[Spec]) -> inspect.Signature:
    *positional, _ = inspect.signature(function).parameters.values()
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
        for name, field in options.model_fields.items()
        if field.kw_only is not False
    ]
    return inspect.Signature([*positional, *keywords])


def as_list(value: object) -> Any:
    """Split `"a,b"` at its commas and wrap a single number in a list. Any other value is returned unchanged."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value
