"""Joint sampling of price paths."""
