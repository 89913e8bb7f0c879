"""Learning curves, cross-validation and a verdict."""
