"""From a CSV file of mixed columns to a fitted model, against pandas with a scikit-learn pipeline."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.race import ACCURACY, Result, fastest
from torchlin import LinearClassifier, LinearRegressor
from torchlin.data import TableDataModule

ALPHA = 1e-4
LEVELS = (3, 4, 5, 7, 10, 12, 20, 30)


def write_table(path: Path, rows: int, seed: int, classes: bool) -> None:
    """14 decimals, four of them with gaps; 5 counts; 2 booleans; 8 categories; and an identifier."""
    generator = np.random.default_rng(seed)
    columns: dict[str, Any] = {"ref": np.char.add("r", np.arange(rows).astype(str))}
    score = generator.standard_normal(rows)
    for k in range(21):
        values = generator.standard_normal(rows)
        score += values * generator.normal(0, 0.3)
        if k < 14:
            columns[f"x{k}"] = np.where(
                generator.random(rows) < 0.05 * (k < 4), np.nan, (values * 10.0 ** (k % 4)).round(4)
            )
        else:
            columns[f"x{k}"] = (10 * values).astype(int) if k < 19 else values > 0
    for k, count in enumerate(LEVELS):
        codes = generator.integers(count, size=rows)
        score += generator.normal(0, 0.3, count)[codes]
        columns[f"c{k}"] = pd.Categorical.from_codes(codes, [f"level {j}" for j in range(count)])
    pd.DataFrame(columns | {"y": np.where(score > 0, "yes", "no") if classes else score.round(4)}).to_csv(
        path, index=False
    )


def ours(path: Path, classes: bool) -> float:
    model = (LinearClassifier if classes else LinearRegressor)(alpha=ALPHA)
    data = TableDataModule(path, "y", val_fraction=0, test_fraction=0, task=model.task)
    data.setup()
    report = model.fit(data.splits["train"].features, data.splits["train"].target).report_
    assert report.converged
    return report.objective


def theirs(path: Path, classes: bool, engine: str) -> tuple[Any, pd.DataFrame]:
    """It is told which columns are which, and that the identifier need not be read."""
    frame = pd.read_csv(path, engine=engine, usecols=[*(f"x{k}" for k in range(21)), *(f"c{k}" for k in range(8)), "y"])
    numbers = ("numbers", SimpleImputer(strategy="median", add_indicator=True), [f"x{k}" for k in range(21)])
    categories = ("categories", OneHotEncoder(sparse_output=False), [f"c{k}" for k in range(8)])
    rows = len(frame)
    model = LogisticRegression(C=1 / (rows * ALPHA)) if classes else Ridge(alpha=rows * ALPHA / 2, copy_X=False)
    pipeline = make_pipeline(ColumnTransformer([numbers, categories]), StandardScaler(copy=False), model)
    return pipeline.fit(frame, frame.y), frame


def from_csv(name: str, seed: int, size: float, repeats: int) -> Result:
    rows, classes = int(1_000_000 * size), name == "csv_logistic"
    with tempfile.TemporaryDirectory() as folder:
        write_table(path := Path(folder, "rows.csv"), rows, seed, classes)
        pipeline, frame = theirs(path, classes, "pyarrow")
        if classes:
            losses = np.logaddexp(0, -np.where(frame.y == "yes", 1, -1) * pipeline.decision_function(frame))
        else:
            losses = (pipeline.predict(frame) - frame.y) ** 2
        excess = (losses.mean() + ALPHA / 2 * np.square(pipeline[-1].coef_).sum()) / ours(path, classes) - 1
        if not -ACCURACY < excess < 1e-3:
            raise RuntimeError(f"The pipeline's objective differs by {excess:.1e}, so it solves another problem.")
        seconds = fastest(partial(ours, path, classes), repeats)
        peers = {engine: fastest(partial(theirs, path, classes, engine), repeats) for engine in ("c", "pyarrow")}
    engine = min(peers, key=peers.__getitem__)
    note = f"{engine} parser" + f", ends {excess:.0e} above" * int(excess > ACCURACY)
    return Result(name, f"{rows:,} × 30", seconds, "pandas and scikit-learn", peers[engine], note)
