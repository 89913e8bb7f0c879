"""A flexible model to compare with. If it cannot do better either, a high error is noise and not underfitting."""

import numpy as np
import scipy.sparse

from torchlin.analysis.study import Part, Study, Trial

# Bends per column, the columns that get them, and random directions. More find finer structure, at a square's cost.
KNOTS, BENT_COLUMNS, DIRECTIONS = 6, 20, 150
SCREENED_ROWS = 5000
ALPHAS = (1.0, 0.1, 0.01, 0.001)


def flexible_trial(study: Study) -> Trial:
    """The best of a few ridge fits on the features, on bends in each, and on a random ReLU layer over them all."""
    power, scale = study.reference.loss_function.degree or 2, float(study.reference.target_scale.mean())
    alphas = [alpha * scale ** (power - 2) for alpha in ALPHAS]
    options = {"builtin": True, "penalty": "l2", "standardize": True, "fit_intercept": True, "tol": 1e-4}
    parts = (_widened(part, study) for part in study.parts(degree=1))
    trials = study.trials(parts, lambda part: study.path(part, alphas, **options)[1])
    return min(trials, key=lambda trial: trial.val.mean())


def _widened(part: Part, study: Study) -> Part:
    if scipy.sparse.issparse(part.train_features) and part.train_features.shape[1] <= DIRECTIONS:
        part = part._replace(train_features=part.train_features.toarray(), val_features=part.val_features.toarray())
    train, generator = part.train_features, np.random.default_rng(study.seed)
    rows, width = train.shape
    is_sparse = scipy.sparse.issparse(train)
    mean = np.asarray(train.mean(axis=0, dtype=np.float64)).ravel()
    variance = (
        np.asarray(train.power(2).mean(axis=0)).ravel() - mean**2 if is_sparse else train.var(axis=0, dtype=float)
    )
    gain = np.divide(1, np.sqrt(variance.clip(0)), out=np.zeros(width), where=variance > 0)
    # Each direction mixes about three columns, since interactions of a few are what tables mostly have.
    count = min(DIRECTIONS, rows // 5) if width > 1 else 0
    directions = np.zeros((width, count))
    for _ in range(3):
        directions[generator.integers(width, size=count), np.arange(count)] += generator.standard_normal(count)
    directions *= gain[:, None]
    offsets = generator.standard_normal(count) - mean @ directions
    knots = {} if is_sparse else _knots(train, _signal(study)[part.train], min(KNOTS, max(1, rows // 8)))

    def widen(features: np.ndarray) -> np.ndarray:
        # Clipping keeps one outlier from deciding the comparison.
        bends = [np.clip(features[:, j, None], edges[:-1], edges[1:]) for j, edges in knots.items()]
        added = np.hstack([np.clip(features @ directions + offsets, 0, 5), *bends])
        return scipy.sparse.hstack([features, added], format="csr") if is_sparse else np.hstack([features, added])

    return part._replace(train_features=widen(train), val_features=widen(part.val_features))


def _signal(study: Study) -> np.ndarray:
    """The target as numbers. Classes get arbitrary ones, which will do for finding the columns that they depend on."""
    if study.strata is None:
        return study.source.target.reshape(len(study.source), -1)[:, 0].astype(float)
    return np.random.default_rng(0).standard_normal(study.strata.max() + 1)[study.strata]


def _knots(train: np.ndarray, signal: np.ndarray, count: int) -> dict[int, np.ndarray]:
    """The edges of the pieces of a broken line, for the columns along whose pieces the target varies most."""
    train, signal = train[:SCREENED_ROWS], signal[:SCREENED_ROWS] - signal[:SCREENED_ROWS].mean()
    edges = enumerate(np.unique(column) for column in np.quantile(train, np.linspace(0, 1, count + 2), axis=0).T)

    def explained(column: tuple[int, np.ndarray]) -> float:
        pieces = np.searchsorted(column[1][1:-1], train[:, column[0]])
        return float((np.bincount(pieces, signal) ** 2 / np.bincount(pieces).clip(1)).sum())

    return dict(sorted((each for each in edges if len(each[1]) > 2), key=explained, reverse=True)[:BENT_COLUMNS])
