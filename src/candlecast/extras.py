"""Optional libraries, imported when first needed."""

from importlib import import_module
from types import ModuleType

from candlecast.errors import MissingExtraError


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or raise `MissingExtraError` saying that `purpose` needs the extra `extra`."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'{purpose} needs the "{extra}" extra. In the candlecast directory, run: pip install ".[{extra}]"'
        ) from error
