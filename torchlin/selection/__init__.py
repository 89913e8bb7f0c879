"""Choosing what the user left open: α by a path and cross-validation, and the defaults that depend on the data."""
