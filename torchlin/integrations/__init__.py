"""Probes on a backbone, scikit-learn estimators, and export."""
