"""Formatting helpers for messages."""

import pandas as pd


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_timestamp(wall: int) -> str:
    """Format wall-clock nanoseconds as ISO 8601, without trailing zero fields."""
    return pd.Timestamp(int(wall)).isoformat(" ", "seconds").removesuffix(":00").removesuffix(" 00:00")


def sanitize_text(text: str) -> str:
    """Replace control characters, which a terminal could interpret, by spaces."""
    return "".join(char if char.isprintable() else " " for char in text)


def quote_cell(cell: object) -> str:
    """Return `cell` in quotes, sanitized and truncated to 40 characters."""
    text = sanitize_text(str(cell))
    return f'"{text}"' if len(text) <= 40 else f'"{text[:37]}..."'
