import numpy as np
import pytest
import scipy.special
from sklearn import metrics as reference

from tests.distributed.threads import in_ranks
from torchlin.metrics import Scored, best_cut, classification_metrics, confusion_counts, regression_metrics


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def counts(n):
    return np.random.default_rng(5).integers(0, 4, n)


def labelled(columns, n=200):
    scores = normal(n, columns).round(decimals=1 if columns == 1 else 12)  # two classes get tied scores
    noisy = scores + normal(n, columns, seed=1)
    return scores, (noisy[:, 0] > 0).astype(int) if columns == 1 else noisy.argmax(1)


@pytest.mark.parametrize("outputs", [1, 3])
def test_regression_matches_scikit_learn(outputs):
    y = normal(50, outputs) * np.arange(1, outputs + 1)
    f, weight = y + normal(50, outputs, seed=1), counts(50) / 2
    mse = reference.mean_squared_error(y, f, sample_weight=weight)
    assert regression_metrics(Scored(f, y, weight)) == pytest.approx(
        {
            "mse": mse,
            "rmse": mse**0.5,
            "mae": reference.mean_absolute_error(y, f, sample_weight=weight),
            "sse": float((weight[:, None] * (f - y) ** 2).sum()),
            "r2": reference.r2_score(y, f, sample_weight=weight),
        }
    )


@pytest.mark.parametrize("columns", [1, 4])
def test_classification_matches_scikit_learn(columns):
    scores, y = labelled(columns)
    binary = columns == 1
    predicted = (scores[:, 0] > 0).astype(int) if binary else scores.argmax(1)
    assert classification_metrics(Scored(scores, y)) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(y, predicted),
            "zero_one": reference.zero_one_loss(y, predicted),
            "balanced_accuracy": reference.balanced_accuracy_score(y, predicted),
            **{
                name: getattr(reference, f"{name}_score")(y, predicted, average="binary" if binary else "macro")
                for name in ("precision", "recall", "f1")
            },
            "average_precision": reference.average_precision_score(
                y, scores[:, 0] if binary else scipy.special.softmax(scores, 1)
            ),
            "auroc": reference.roc_auc_score(
                y, scores[:, 0] if binary else scipy.special.softmax(scores, 1), multi_class="ovr"
            ),
        }
    )


@pytest.mark.parametrize(
    ("metrics", "rows"),
    [
        (regression_metrics, (normal(200, 2), normal(200, 2, seed=1))),
        (classification_metrics, labelled(1)),
        (classification_metrics, labelled(3)),
    ],
)
def test_weight_three_equals_three_copies(metrics, rows):
    weight = counts(200)
    copies = [values.repeat(weight, axis=0) for values in rows]
    assert metrics(Scored(*rows, weight)) == pytest.approx(metrics(Scored(*copies)), rel=1e-12)
    assert metrics(Scored(*rows, 0 * weight)) == {}


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1.0), (0.0, 1e-8)])
def test_r2_does_not_depend_on_the_units_of_the_target(shift, scale):
    y = normal(100, 1)
    f = y + 0.5 * normal(100, 1, seed=1)
    moved = regression_metrics(Scored(shift + scale * f, shift + scale * y))
    assert moved["r2"] == pytest.approx(reference.r2_score(y, f), rel=1e-6)


@pytest.mark.parametrize("columns", [1, 3])
def test_auroc_does_not_saturate_on_large_scores(columns):
    scores = np.zeros((4, columns))
    scores[:, -1] = np.array([100.0, 200.0, 300.0, 400.0])
    positions = np.array([0, 0, 1, 1]) * max(1, columns - 1)
    assert classification_metrics(Scored(scores, positions))["auroc"] == 1


def test_scores_between_zero_and_one_are_not_taken_for_probabilities():
    assert classification_metrics(Scored(np.array([[0.1], [0.4]]), np.array([1, 1])))["accuracy"] == 1


def test_undefined_metrics_are_left_out():
    assert set(regression_metrics(Scored(normal(7, 1), np.full((7, 1), 0.1), counts(7)))) == {
        "mse",
        "rmse",
        "mae",
        "sse",
    }
    assert classification_metrics(Scored(-np.ones((3, 1)), np.zeros(3, int))) == {
        "accuracy": 1,
        "zero_one": 0,
        "balanced_accuracy": 1,
    }


def test_shapes_never_broadcast():
    with pytest.raises(ValueError, match="shape"):
        regression_metrics(Scored(normal(5, 1), normal(5)))
    with pytest.raises(ValueError, match="shape"):
        classification_metrics(Scored(normal(5, 1), np.zeros((5, 1), int)))


@pytest.mark.parametrize(
    ("weight", "expected"), [(None, [[1, 1], [0, 1]]), (np.array([0.5, 0.25, 2.0]), [[0.5, 0.25], [0.0, 2.0]])]
)
def test_every_process_gets_the_whole_confusion_matrix_even_with_an_empty_shard(weight, expected):
    scores, positions = np.array([[-1.0], [1.0], [2.0]]), np.array([0, 0, 1])

    def count(comm):
        own = [slice(0), slice(2), slice(2, 3)][comm.rank]
        return confusion_counts(Scored(scores[own], positions[own], None if weight is None else weight[own], comm))

    for found in in_ranks(count, 3):
        np.testing.assert_array_equal(found, np.array(expected), strict=True)


def test_the_best_cut_lies_midway_and_ignores_rows_of_weight_zero():
    scores, positions = np.array([[1.0], [2.0], [3.0], [6.0]]), np.array([0, 0, 0, 1])
    assert best_cut(Scored(scores, positions), 1, "f1") == 4.5
    assert best_cut(Scored(scores, positions, np.array([1, 1, 0, 1])), 1, "f1") == 4
    assert best_cut(Scored(scores, positions, np.array([1, 1, 1, 0])), 1, "f1") is None
