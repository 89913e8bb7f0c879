"""Data sets that need no file: scikit-learn's small real ones, a toy line and a toy series."""

import numpy as np
import pandas as pd

from torchlin.data.tables.table import Table

BUNDLED = ("breast_cancer", "diabetes", "digits", "iris", "linnerud", "toy_line", "toy_series", "wine")
_NAMED_CLASSES = ("breast_cancer", "iris")  # the others only number theirs


def load_bundled(name: str) -> tuple[Table, list[str]]:
    """The table, and the columns that are its usual target."""
    if name == "toy_line":
        generator = np.random.default_rng(0)  # a fixed data set like the others, whatever the run's seed
        x = generator.uniform(0, 2, size=200)
        return Table.of(pd.DataFrame({"x": x, "y": 4 + 3 * x + generator.standard_normal(len(x))}), name), ["y"]
    if name == "toy_series":
        generator, hours = np.random.default_rng(0), np.arange(12 * 168)
        day, week = 2 * np.pi * hours / 24, 2 * np.pi * hours / 168
        load = 500 + 80 * np.sin(day - 2) + 30 * np.sin(2 * day) + 40 * np.sin(week) + generator.normal(0, 15, len(day))
        heat = 12 + 4 * np.sin(day - 2.5) + generator.normal(0, 0.3, len(day)).cumsum()
        frame = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=len(day), freq="h"), "load": load})
        return Table.of(frame.assign(temperature=heat), name), ["load"]

    import sklearn.datasets

    options = {"scaled": False} if name == "diabetes" else {}
    data = getattr(sklearn.datasets, f"load_{name}")(as_frame=True, **options)
    frame = data.frame
    if name in _NAMED_CLASSES:
        frame = frame.assign(target=data.target_names[data.target])
    return Table.of(frame, name), [column for column in frame.columns if column not in data.data.columns]
