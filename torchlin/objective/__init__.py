"""Losses and penalties: the mathematics of J, with no knowledge of where the rows are."""
