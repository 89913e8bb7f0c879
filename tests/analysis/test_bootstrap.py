import numpy as np
import pytest

from torchlin import Lasso, LinearRegression, analysis


def test_the_three_terms_match_their_known_values():
    # y = x₁ + (x₁² − 1)/2 + noise: a line misses a term of variance 1/2, and 11 weights cost about 11/n of the rest.
    found = []
    for seed in range(4):
        generator = np.random.default_rng(seed)
        X = generator.standard_normal((600, 10))
        truth = X[:, 0] + (X[:, 0] ** 2 - 1) / 2
        y = truth + generator.standard_normal(600)
        known, unknown = (
            analysis.bias_variance(LinearRegression(), X, y, truth=f, resamples=30) for f in (truth, None)
        )
        assert (unknown.noise, unknown.bias_squared) == (None, None)
        assert "their sum" in unknown.note
        found.append([known.bias_squared, known.variance, known.noise, unknown.bias_squared_plus_noise])
    assert np.mean(found, axis=0) == pytest.approx([0.5, (11 * 1.5 + 2) / 600, 1, 1.5], rel=0.12)


def test_repeated_rows_give_the_noise_but_copied_records_do_not():
    generator = np.random.default_rng(0)
    x = np.repeat(np.linspace(-1, 1, 200), 5)[:, None]
    found = analysis.bias_variance(
        LinearRegression(), x, 3 * x[:, 0] ** 2 + generator.normal(0, 0.5, 1000), resamples=20
    )
    assert (found.noise, found.bias_squared) == pytest.approx((0.25, 9 * 4 / 45), rel=0.1)
    assert analysis.bias_variance(LinearRegression(), x, np.repeat(generator.random(200), 5), resamples=5).noise is None


def test_true_features_are_always_selected_and_noise_seldom():
    X = np.random.default_rng(0).standard_normal((200, 9))
    found = analysis.selection_frequency(Lasso(alpha=0.4), X[:, :8], 2 * X[:, 0] - X[:, 3] + X[:, 8], resamples=30)
    assert found.selected == ["x0", "x3"]
    assert [found.frequency.pop(name) for name in found.selected] == [1, 1]
    assert max(found.frequency.values()) < 0.4
