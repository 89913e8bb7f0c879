"""Losses, penalties and the certificate: the mathematics of J, with no knowledge of where the rows are."""
