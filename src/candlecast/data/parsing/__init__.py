"""Parsers that convert cells to dates, times and numbers."""
