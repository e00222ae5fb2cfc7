"""The `candlecast` command. It parses options and calls the public API, which loads only when a command runs."""

import sys

lazy from candlecast.cli.application import run_application


def main() -> None:
    """The entry point. Its one import is lazy, so that Ctrl-C during start-up also exits with status 130."""
    try:
        run_application()
    except KeyboardInterrupt:
        sys.exit(130)
