"""Readers for the user's holdings, levels and events tables."""
