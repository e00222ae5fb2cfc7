"""Recipes: a run's options and networks in a TOML file. The five tutorials are in this directory."""

import tomllib
from pathlib import Path

import tomli_w

from candlecast.errors import SettingsError
from candlecast.messages import Option
from candlecast.specs.run import RunSpec

_RECIPE_DIRECTORY = Path(__file__).parent
_MAX_RECIPE_BYTES = 2**20


def list_recipe_names() -> list[str]:
    return sorted(path.stem for path in _RECIPE_DIRECTORY.glob("*.toml"))


def read_recipe_text(name_or_file: str) -> str:
    """Return the text of a built-in recipe or a file. Raise `SettingsError` if it cannot be read."""
    is_built_in = name_or_file.lower() in list_recipe_names()
    path = _RECIPE_DIRECTORY / f"{name_or_file.lower()}.toml" if is_built_in else Path(name_or_file).expanduser()
    try:
        if not path.is_file():
            raise SettingsError(
                t"There is no recipe for {Option('recipe', name_or_file)}. Give a TOML file or one of "
                t"{', '.join(list_recipe_names())}."
            )
        if path.stat().st_size > _MAX_RECIPE_BYTES:
            raise SettingsError(f"The recipe {path} is over 1 MB. Is it the right file?")
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise SettingsError(f"Cannot read the recipe {path} ({error}). Save it as UTF-8 text.") from error


def load_recipe(name_or_file: str) -> RunSpec:
    """Parse a built-in recipe or a file. Raise `SettingsError` if it is invalid."""
    text = read_recipe_text(name_or_file)
    try:
        # Keys may have hyphens, as flags do.
        return RunSpec.parse({key.replace("-", "_"): value for key, value in tomllib.loads(text).items()})
    except (tomllib.TOMLDecodeError, RecursionError, SettingsError) as error:
        raise SettingsError(f"In the recipe {name_or_file}: {error}") from error


def format_recipe(settings: RunSpec) -> str:
    """Return the TOML text that loads as `settings`, without the machine-specific `jobs` and `device`."""
    values = settings.model_dump(exclude_unset=True, exclude_none=True, exclude={"jobs", "device"})
    text = tomli_w.dumps(values, indent=1)
    # tomli-w gives each item of a list its own line. It escapes line breaks in text, so these are all between items.
    return text.replace("[\n ", "[").replace(",\n]", "]").replace(",\n ", ", ")
