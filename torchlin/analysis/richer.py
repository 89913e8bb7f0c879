"""A flexible model to compare with. If it cannot do better either, a high error is noise and not underfitting."""

import numpy as np
import scipy.sparse

from torchlin.analysis.study import Part, Study, Trial

# Bends per column, the columns that get them, and random directions. More find finer structure, at a square's cost.
KNOTS, BENT_COLUMNS, DIRECTIONS = 6, 20, 150
ALPHAS = (1.0, 0.1, 0.01, 0.001)


def flexible_trial(study: Study) -> Trial:
    """The best of a few ridge fits on the features, on bends in each, and on a random ReLU layer over them all."""
    power, scale = study.reference.loss_function.degree or 2, float(study.reference.target_scale.mean())
    alphas = [alpha * scale ** (power - 2) for alpha in ALPHAS]
    options = {"penalty": "l2", "standardize": True, "fit_intercept": True, "tol": 1e-4}
    parts = (_widened(part, study.seed) for part in study.parts(degree=1))
    trials = study.trials(parts, lambda part: study.path(part, alphas, **options)[1])
    return min(trials, key=lambda trial: trial.val.mean())


def _widened(part: Part, seed: int) -> Part:
    train, generator = part.train_features, np.random.default_rng(seed)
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
    knots = {} if is_sparse else _knots(train, min(KNOTS, max(1, rows // 8)))

    def widen(features: np.ndarray) -> np.ndarray:
        # Clipping keeps one outlier from deciding the comparison.
        bends = [np.clip(features[:, j, None], edges[:-1], edges[1:]) for j, edges in knots.items()]
        added = np.hstack([np.clip(features @ directions + offsets, 0, 5), *bends])
        return scipy.sparse.hstack([features, added], format="csr") if is_sparse else np.hstack([features, added])

    return part._replace(train_features=widen(train), val_features=widen(part.val_features))


def _knots(train: np.ndarray, count: int) -> dict[int, np.ndarray]:
    """For the first columns with several values, the edges of the pieces of a broken line."""
    edges = (np.unique(column) for column in np.quantile(train[:5000], np.linspace(0, 1, count + 2), axis=0).T)
    return dict([(j, values) for j, values in enumerate(edges) if len(values) > 2][:BENT_COLUMNS])
