"""Conversion of `Quotes` to validated `Bars`: cleaning, corporate actions, leak detection, merging and resampling."""
