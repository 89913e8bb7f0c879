import numpy as np
import pytest
from sklearn import metrics

from torchlin import InputError, LinearClassifier

X = np.random.default_rng(0).standard_normal((1500, 2))
IS_RARE = np.random.default_rng(1).random(1500) < 1 / (1 + np.exp(4 - X[:, 0]))


@pytest.mark.parametrize(("rare", "common"), [("yes", "no"), ("fraud", "ok")])
@pytest.mark.parametrize("metric", ["f1", "balanced_accuracy"])
def test_no_threshold_beats_the_tuned_one(rare, common, metric):
    y, score = np.where(IS_RARE, rare, common), getattr(metrics, f"{metric}_score")
    model = LinearClassifier().fit(X, y)
    assert (model.positive_class_, model.threshold_) == (rare, 0.5)
    chance = model.tune_threshold(X, y, metric=metric).predict_proba(X)[:, sorted([rare, common]).index(rare)]
    best = max(score(IS_RARE, chance >= level) for level in chance[IS_RARE])
    found = model.evaluate(X, y)
    assert found[metric] == pytest.approx(best)
    assert found["average_precision"] == pytest.approx(metrics.average_precision_score(IS_RARE, chance))
    assert ((model.predict(X) == rare) == (chance > model.threshold_)).all()
    assert (model.confusion_matrix(X, y) == metrics.confusion_matrix(y, model.predict(X))).all()
    assert model.report_.converged


@pytest.mark.parametrize("loss", ["logistic", "cross_entropy"])
def test_a_given_threshold_is_a_probability_of_the_positive_class(loss):
    model = LinearClassifier(loss=loss, threshold=0.95, positive_class=False).fit(X, IS_RARE)
    assert model.threshold_ == pytest.approx(0.95)
    assert (model.predict(X) == (model.predict_proba(X)[:, 0] < 0.95)).all()


@pytest.mark.parametrize(
    ("options", "y", "words"),
    [
        ({"threshold": "f1"}, IS_RARE, "validation rows"),
        ({"threshold": 1}, IS_RARE, "a probability"),
        ({"threshold": 0.2}, np.arange(1500) % 3, "two classes"),
        ({"positive_class": "maybe"}, IS_RARE, "not among the classes"),
    ],
)
def test_a_threshold_that_cannot_apply_is_refused(options, y, words):
    with pytest.raises(InputError, match=words):
        LinearClassifier(**options).fit(X, y)
