"""Gradient descent, SGD, SAG and SAGA, for study and comparison."""
