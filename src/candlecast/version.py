"""The package version. Lower layers import it from here, since the package root imports the API."""

__version__ = "0.3.0"
