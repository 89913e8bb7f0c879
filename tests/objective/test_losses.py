"""One set of properties for every loss."""

from unittest import mock

import numpy as np
import pytest
import scipy.optimize
import scipy.special
import torch
from numpy.testing import assert_allclose

from torchlin import InputError, LinearRegressor, Loss
from torchlin.objective import losses
from torchlin.objective.compiled import map_loss

CASES = [
    losses.SquaredError(), losses.Huber([0.5, 1, 2]), losses.Absolute(), losses.Quantile(0.2), losses.Hinge(),
    losses.SquaredHinge(), losses.Logistic(), losses.CrossEntropy(), losses.Softmax(),
]  # fmt: skip
every_loss = pytest.mark.parametrize("loss", CASES, ids=lambda loss: type(loss).__name__)


def sample(loss, scale=2.0, seed=0):
    rng = np.random.default_rng(seed)
    scores, positions = scale * rng.standard_normal((200, 3)), rng.integers(3, size=(200, 1)).astype(float)
    return scores, loss.encode(positions, 3) if loss.task == "classification" else rng.standard_normal((200, 3))


@every_loss
@pytest.mark.parametrize("scale", [2.0, 1e4])
def test_kernel_torch_and_autograd_agree(loss, scale):
    scores, target = sample(loss, scale)
    value, slope, curvature = loss.derivatives(scores, target)
    f = torch.tensor(scores, requires_grad=True)
    expected = loss.value(f, torch.tensor(target)).sum(dim=1, keepdim=True)
    assert_allclose(value, expected.detach(), rtol=1e-13, atol=1e-15)
    assert_allclose(slope, torch.autograd.grad(expected.sum(), f)[0], atol=1e-14)
    for ours, torchs in zip((value, slope, curvature), loss.derivatives(f.detach(), torch.tensor(target)), strict=True):
        assert_allclose(ours, torchs, rtol=1e-12, atol=1e-14)


@every_loss
def test_curvature_is_the_change_of_the_slope(loss):
    (scores, target), change = sample(loss), sample(loss, seed=1)[0]
    above, below = (loss.derivatives(scores + step * change, target)[1] for step in (1e-7, -1e-7))
    assert_allclose(
        loss.curvature_times(loss.derivatives(scores, target)[2], change), (above - below) / 2e-7, atol=1e-6
    )


@every_loss
def test_conjugate_meets_fenchels_inequality_and_is_tight_at_the_slope(loss):
    scores, target = sample(loss)
    value, slope, _ = loss.derivatives(scores, target)
    conjugate = loss.conjugate(slope, target).sum(axis=1)
    assert_allclose(conjugate, (slope * scores).sum(axis=1) - value[:, 0], atol=1e-12)
    other = sample(loss, seed=1)[0]
    assert (conjugate >= (slope * other).sum(axis=1) - loss.derivatives(other, target)[0][:, 0] - 1e-12).all()


@every_loss
def test_balanced_slopes_have_mean_zero_inside_the_domain(loss):
    scores, target = sample(loss)
    slope = loss.derivatives(scores + np.array([3, 0, -1]), target)[1]
    balanced = loss.balance(slope, target, slope.mean(axis=0), loss.mass(slope, target).mean(axis=0))
    assert_allclose(balanced.mean(axis=0), 0, atol=1e-14)
    assert_allclose(loss.confine(balanced, target), balanced, atol=1e-14)
    assert np.isfinite(loss.conjugate(balanced, target)).all()


@every_loss
def test_the_summed_mass_needs_only_the_summed_sizes_of_the_slopes(loss):
    scores, target = sample(loss)
    slope, share = loss.derivatives(scores, target)[1], np.linspace(0, 1, len(scores))
    assert_allclose(loss.summed_mass(share @ abs(slope), target, share), share @ loss.mass(slope, target))


def test_logistic_loss_keeps_its_digits_far_in_the_tail():
    margins = np.array([[5.0], [20.0], [37.0], [300.0]])
    value = losses.Logistic().derivatives(margins, np.ones((4, 1)))[0]
    assert_allclose(value, np.log1p(np.exp(-margins)), rtol=1e-15)


def test_general_conjugate_is_a_tight_upper_bound():
    loss = losses.Huber([0.5, 1, 2])
    scores, target = sample(loss)
    slope = 0.9 * loss.derivatives(scores, target)[1]
    assert_allclose(Loss.conjugate(loss, slope, target), slope * target + slope**2 / 4, atol=1e-12)


@pytest.mark.parametrize(
    ("value", "message"),
    [(lambda self, f, y: (f - y).square().sum(), "without summing"), (lambda self, f, y: f - y, "never negative")],
)
def test_a_loss_that_breaks_the_contract_is_refused(value, message):
    with pytest.raises(InputError, match=message):
        type("Broken", (Loss,), {"value": value})().derivatives(*sample(losses.Absolute()))


def test_a_loss_is_built_from_the_value_of_its_keyword():
    assert losses.Quantile.build(0.2, 1).parameters.tolist() == [0.2]
    assert losses.Absolute.build(0.2, 1).parameters.tolist() == [0]
    given, default = losses.Huber.build(2, 2), losses.Huber.build(None, 2)
    assert (given.parameters.tolist(), given.needs_scale) == ([2, 2], False)
    assert (default.parameters.tolist(), default.needs_scale) == ([1.345, 1.345], True)
    assert default.with_scale(np.array([2.0, 0.0])).parameters.tolist() == [2.69, 1]
    with pytest.raises(InputError, match="delta has 3 values, but y has 2 columns"):
        losses.Huber.build([1, 2, 3], 2)


@pytest.mark.parametrize("parent", [losses.Quantile, losses.Huber])
def test_a_subclass_that_fixes_its_parameters_keeps_them(parent):
    fixed = type("Fixed", (parent,), {"__init__": lambda self: parent.__init__(self, 0.9)})
    assert fixed.build(0.5, 1).parameters.tolist() == [0.9]


def test_the_inverse_link_gives_scores_or_class_probabilities():
    scores = torch.tensor([[0.0, np.log(3)]])
    assert losses.Absolute().inverse_link(scores) is scores
    assert_allclose(losses.Softmax().inverse_link(scores), [[0.25, 0.75]])
    assert_allclose(losses.Logistic().inverse_link(scores[:, 1:]), [[0.25, 0.75]])
    assert_allclose(losses.CrossEntropy().inverse_link(scores[:, 1:]), [[0.1, 0.9]])


def test_the_first_invalid_target_is_named():
    counts = type("Counts", (Loss,), {"valid_targets": lambda self, target: target >= 0})()
    losses.Absolute().check_target(np.array([[-1.0]]))
    with pytest.raises(InputError, match=r"'Counts'.* -2\.0 in row 1"):
        counts.check_target(np.array([[1.0], [-2.0], [-3.0]]))


@pytest.mark.parametrize("parent", [losses.SquaredError, losses.Huber, losses.Poisson])
def test_a_subclass_with_another_value_is_fitted_by_that_value(parent):
    quartic = {"name": "quartic", "value": lambda self, f, y: (f - y) ** 4}
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((100, 2)), rng.exponential(size=100)
    with mock.patch.dict(losses.LOSSES):
        type("Quartic", (parent,), quartic)
        model = LinearRegressor(loss="quartic", penalty="none").fit(X, y)
        found = np.mean((model.scores(X)[:, 0] - y) ** 4)
    best = scipy.optimize.minimize(lambda w: np.mean((X @ w[:2] + w[2] - y) ** 4), np.zeros(3)).fun
    assert model.report_.converged
    assert_allclose([found, model.report_.objective], best, rtol=1e-6)


def test_a_subclass_of_the_logistic_loss_with_another_value_does_not_become_softmax():
    doubled = type("Doubled", (losses.Logistic,), {"value": lambda self, f, y: 2 * losses.Logistic.value(self, f, y)})()
    scores, target = sample(doubled)
    assert doubled.for_classes(3) is doubled
    assert_allclose(doubled.derivatives(scores, target)[1], -2 * target / (1 + np.exp(target * scores)))


def test_a_kinked_subclass_with_another_value_is_refused_by_the_exact_solvers():
    insensitive = {"name": "insensitive", "value": lambda self, f, y: (abs(f - y) - 1).clip(0)}
    with mock.patch.dict(losses.LOSSES), pytest.raises(InputError, match=r"kink it does not know.*autograd"):
        LinearRegressor(loss=type("Insensitive", (losses.Absolute,), insensitive)).fit(np.eye(3), np.arange(3))


def test_a_piecewise_linear_subclass_with_other_slopes_has_them_in_its_derivatives():
    steep = type("Steep", (losses.Absolute,), {"domain": lambda self, target: (-1.0, 3.0)})()
    assert_allclose(steep.derivatives(np.array([[2.0], [-2.0]]), np.zeros((2, 1)))[0], [[6], [2]])


@pytest.mark.parametrize("loss", [losses.Logistic(), losses.Poisson(), losses.Gamma(), losses.Tweedie(1.3)])
def test_a_vector_kernel_agrees_with_the_kernel_of_one_row(loss):
    scores, target = sample(loss, scale=30.0)
    target = target if loss.has_classes else np.exp(10 * target) * (loss.valid_range == "above 0" or target > -1)
    one_by_one = map_loss(loss.address, scores, target, loss.parameters)
    for found, expected in zip(loss.derivatives(scores, target), one_by_one, strict=True):
        assert_allclose(found, expected, rtol=1e-12)


def test_the_logistic_conjugate_keeps_its_digits_near_both_ends():
    p = np.array([[0.0], [1e-300], [1e-20], [1e-9], [0.3], [1 - 1e-9], [1.0]])
    expected = scipy.special.xlogy(p, p) + scipy.special.xlog1py(1 - p, -p)
    assert_allclose(losses.Logistic().conjugate(-p, np.ones_like(p)), expected, rtol=1e-14)
