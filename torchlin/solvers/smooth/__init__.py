"""The exact solvers for losses with a continuous slope."""
