"""The exact solvers for losses with a kink: hinge, absolute and quantile."""
