"""Each example runs as a script, and what it draws shows what its docstring says."""

import logging
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capfd, caplog, recwarn):
    """Runs a script, checks what all of them promise, and returns its figure's axes."""
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, logger="lightning.pytorch")  # which also undoes a script's own setting afterwards

    def run(name, output=None):
        script = str(EXAMPLES / f"{name}.py")
        monkeypatch.setattr(sys, "argv", [script, output] if output else [script])
        axes = runpy.run_path(script, run_name="__main__")["figure"].axes
        (written,) = tmp_path.iterdir()
        assert written.name == (output or f"{name}.png")
        assert imread(written).std() > 0
        assert capfd.readouterr() == ("", "")
        assert [str(warning.message) for warning in recwarn if issubclass(warning.category, UserWarning)] == []
        assert all(ax.get_xlabel() and ax.get_ylabel() for ax in axes)
        return axes

    return run


def drawn(ax):
    """The x and y of each line, by its label up to any colon."""
    return {line.get_label().partition(":")[0]: line.get_xydata().T for line in ax.lines}


def test_descent_is_quick_on_scaled_features_and_noisier_on_smaller_batches(run):
    distance = {}
    for ax in run("descent_paths"):
        lines = drawn(ax)
        distance[ax.get_title()] = np.linalg.norm(lines["path"] - lines["minimum"], axis=0)
    late = {title: values[-10:].mean() for title, values in distance.items()}
    for method in ["Batch", "Stochastic", "Mini-batch of 5", "SAG"]:
        assert late[f"{method}, scaled"] < 0.5
        assert late[f"{method}, unscaled"] > 2 * late[f"{method}, scaled"]
    assert (np.diff(distance["Batch, scaled"]) < 0).all()
    assert late["SAG, scaled"] < late["Mini-batch of 5, scaled"] < late["Stochastic, scaled"]


def test_losses_bound_the_mistakes_and_huber_turns_from_square_to_straight(run):
    classes, quantities = map(drawn, run("losses", "chosen.png"))
    margin, mistakes = classes.pop("0-1")
    assert (mistakes == (margin <= 0)).all()
    assert set(classes) == {"hinge", "logistic (bits)", "cross-entropy (bits)"}
    for _, loss in classes.values():
        assert (loss >= mistakes - 1e-12).all()
        assert loss[margin == 0] == pytest.approx([1])

    residual, huber = quantities["Huber, δ = 1"]
    near = abs(residual) <= 1
    assert huber[near] == pytest.approx(quantities["square"][1][near])
    assert huber[~near] == pytest.approx(2 * quantities["absolute"][1][~near] - 1)


def test_outliers_tilt_only_the_square(run):
    (ax,) = run("outliers")
    slope = {name: np.polyfit(x, y, 1)[0] for name, (x, y) in drawn(ax).items()}
    assert abs(slope["square"] - slope["truth"]) > 0.5
    assert slope["Huber"] == pytest.approx(slope["truth"], abs=0.15)
    assert slope["absolute"] == pytest.approx(slope["truth"], abs=0.15)


def test_early_stopping_restores_an_interior_validation_minimum(run):
    curves, fits = map(drawn, run("early_stopping"))
    epochs, error = curves["validation"]
    best = error.argmin()
    assert error[best] < 0.95 * min(error[0], error[-1])
    assert curves["validation minimum"].ravel().tolist() == [epochs[best], error[best]]
    assert epochs[-1] == epochs[best] + 100  # the patience
    assert (np.diff(curves["training"][1]) < 0).all()
    miss = {name: np.mean((fits[name][1] - fits["truth"][1]) ** 2) for name in ("restored", "last")}
    assert miss["restored"] < miss["last"] / 2


def test_only_the_elastic_net_both_shares_weight_and_drops_noise(run):
    lasso, ridge, net = (
        np.array([y[abs(np.log(alpha)).argmin()] for alpha, y in drawn(ax).values()])  # the coefficients near α = 1
        for ax in run("correlated_features")
    )
    copies, noise = slice(3), slice(3, None)
    assert lasso[copies].min() < lasso[copies].max() / 4
    assert all(each[copies].min() > 0.9 * each[copies].max() for each in (ridge, net))
    assert lasso[noise].tolist() == net[noise].tolist() == [0] * 5
    assert ridge[noise].all()
