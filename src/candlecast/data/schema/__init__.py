"""Column and symbol detection, which converts a `Table` to `Quotes` for each symbol."""
