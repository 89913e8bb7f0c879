"""Rows, a loss and a penalty in the coordinates of a solver, and the certificate."""
