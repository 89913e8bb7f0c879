"""Linear models for PyTorch Lightning that reach the optimum and prove it."""

from torchlin.errors import ConvergenceWarning as ConvergenceWarning
