"""The linear algebra that several solvers share."""
