"""The contract of a penalty, and the elastic net's formulas."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from torchlin import InputError
from torchlin.objective.penalties import PENALTIES, ElasticNetPenalty, Penalty, ScaledPenalty, make_penalty

W = torch.tensor([[3.0, -1.0, 0.0]], dtype=torch.float64)
FACTORS = np.array([2.0, 0.5, 1.0, 0.0])


def test_the_elastic_net_has_its_formulas():
    penalty = ElasticNetPenalty(0.5)
    assert penalty.value(W) == 0.5 * 4 + 0.25 * 10
    assert penalty.prox(W, 2.0).tolist() == [[1.0, 0.0, 0.0]]
    assert penalty.conjugate(W) == 2.5**2 + 0.5**2
    assert (ElasticNetPenalty(1.0).conjugate(W), ElasticNetPenalty(1.0).conjugate(W / 3)) == (np.inf, 0)


@pytest.mark.parametrize(("name", "ratio"), [("none", 0), ("l2", 0), ("l1", 1), ("elasticnet", 0.3)])
def test_built_in_names_give_the_elastic_net_and_cannot_be_taken(name, ratio):
    assert make_penalty(name, 0.3) == ElasticNetPenalty(ratio)
    with pytest.raises(InputError, match="built-in penalty"):
        type("Mine", (Penalty,), {"name": name})


def test_a_subclass_is_found_by_its_name(monkeypatch):
    monkeypatch.setitem(PENALTIES, "quartic", type("Placeholder", (), {}))
    kind = type("Quartic", (Penalty,), {"name": "quartic", "value": lambda self, w: w**4})
    penalty = make_penalty("quartic", 0.3)
    assert (type(penalty), penalty.has_prox, penalty.has_conjugate, penalty.l1_ratio) == (kind, False, False, 0)
    assert penalty.total(W) == 82


def test_a_solver_sees_the_penalty_on_scaled_weights_without_the_intercept():
    weights, general = np.array([[1.5, -2.0, 0.0, 7.0]]), ScaledPenalty(ElasticNetPenalty(0.5), 4.0, FACTORS)
    assert general.value(weights) == ElasticNetPenalty(0.5).scaled(4.0, FACTORS, FACTORS).value(weights) == 18
    assert_allclose(general.prox(weights, 0.5), [[0.5, 0, 0, 7]])


def test_a_subclass_of_the_elastic_net_keeps_its_own_value():
    doubled = type("Doubled", (ElasticNetPenalty,), {"value": lambda self, w: 2 * w.abs()})()
    assert doubled.scaled(1.0, FACTORS, FACTORS).value(np.ones((1, 4))) == 7


@pytest.mark.parametrize(
    ("method", "function", "message"),
    [
        ("value", lambda self, w: w.abs().sum(dim=0), "returned shape"),
        ("value", lambda self, w: -w.abs(), "never negative"),
        ("value", lambda self, w: 0 * w / 0, "NaN"),
        ("prox", lambda self, w, step: w.sum(), "returned shape"),
        ("prox", lambda self, w, step: 0 * w / 0, "NaN"),
    ],
)
def test_a_penalty_that_breaks_the_contract_is_refused(method, function, message):
    scaled = type("Broken", (Penalty,), {method: function})().scaled(1.0, FACTORS, FACTORS)
    with pytest.raises(InputError, match=f"Broken.{method}.*{message}|Broken.{method} {message}"):
        getattr(scaled, method)(*(np.ones((2, 4)), 1.0)[: 1 + (method == "prox")])
