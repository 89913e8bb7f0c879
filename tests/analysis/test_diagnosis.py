import json

import numpy as np
import pandas as pd
import pytest

from torchlin import Lasso, LogisticRegression, Ridge, analysis


def rows(seed, count, bend, noise):
    generator = np.random.default_rng(seed)
    x = generator.uniform(-3, 3, count)
    return x[:, None], bend * x**2 + x + noise * generator.standard_normal(count)


@pytest.mark.parametrize("seed", range(6))
def test_the_verdict_on_a_known_truth(seed):
    parabola = analysis.diagnose(Ridge(), *rows(seed, 200, 0.5, 1))
    assert parabola.verdict == "underfit"
    (higher,) = [remedy for remedy in parabola.remedies if remedy.action == "a higher degree"]
    assert higher.gain == pytest.approx(1.8 / 2.8, abs=0.12)  # the variance of x²/2, beside noise of 1

    wiggly = analysis.diagnose(Ridge(), *rows(seed, 30, 0.5, 1), degree=15, repeats=1)
    assert wiggly.verdict == "overfit"
    assert {"a lower degree", "a stronger penalty", "more rows"} < {remedy.action for remedy in wiggly.remedies}

    noisy = analysis.diagnose(Ridge(), *rows(seed, 200, 0, 5))
    assert (noisy.verdict, noisy.remedies) == ("good", [])
    assert noisy.cross_validation.val["r2"].mean() < 0.25


def test_an_unfinished_optimiser_is_not_taken_for_underfitting():
    X, y = rows(0, 200, 0, 0.5)
    stopped = analysis.diagnose(Ridge(solver="gd", lr=0.01, max_iter=3).fit(X, y), X, y)
    assert (stopped.verdict, stopped.optimiser.finished) == ("good", False)
    assert "has not finished" in stopped.optimiser.message


def test_too_strong_a_penalty_underfits():
    diagnosis = analysis.diagnose(Lasso(alpha=3), *rows(0, 200, 0, 0.5))
    assert diagnosis.verdict == "underfit"
    assert next(remedy for remedy in diagnosis.remedies if remedy.action == "a weaker penalty").gain > 0.8
    assert "selection" in diagnosis.figures()


def test_classes_that_no_line_separates_underfit_and_their_names_stay_text(tmp_path):
    generator, name = np.random.default_rng(0), r"<img src=x> $\frac$ _"
    frame = pd.DataFrame({name: generator.choice(["a", "b"], 300), "z": generator.choice(["c", "d"], 300)})
    frame["y"] = np.where((frame[name] == "a") ^ (frame.z == "c") ^ (generator.random(300) < 0.1), name, "other")
    diagnosis = analysis.diagnose(LogisticRegression(), frame, "y")
    assert diagnosis.verdict == "underfit"
    assert np.sum(json.loads(json.dumps(diagnosis.to_dict(), allow_nan=False))["errors"]["confusion"]) == 300
    assert all(
        axes.get_xlabel() and axes.get_ylabel() for figure in diagnosis.figures().values() for axes in figure.axes
    )
    diagnosis.write_html(tmp_path / "page.html", name)
    assert "<img src=x>" not in (tmp_path / "page.html").read_text()


def test_a_bend_in_the_last_of_many_columns_is_found():
    X = np.random.default_rng(0).standard_normal((400, 31))
    assert analysis.diagnose(Ridge(alpha=1e-3), X[:, :30], X[:, 29] ** 2 + 0.3 * X[:, 30]).verdict == "underfit"
