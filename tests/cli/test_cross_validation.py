from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

from torchlin.data import TableDataModule

CONFIG = """
model: {alpha: cv, alphas: [0.5], cv: 3, standardize: false}
data: {source: visits.csv, target: y}
"""


@pytest.fixture
def visits(tmp_path):
    """A series whose slope drifts, so that other folds give other losses."""
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"x": generator.normal(size=120), "patient": generator.integers(10, 40, 120)})
    frame["y"] = frame.x * np.linspace(0, 5, 120) + generator.normal(size=120)
    frame.to_csv(tmp_path / "visits.csv", index=False)
    (tmp_path / "my.yaml").write_text(CONFIG)
    return frame


@pytest.mark.parametrize(
    ("flags", "splitter", "groups"),
    [
        ("--model.cv_split=time --data.drop=patient", TimeSeriesSplit(3), None),
        ("--data.groups=patient", GroupKFold(3), "patient"),
    ],
)
def test_folds_follow_the_order_and_the_groups_of_the_file(torchlin, visits, flags, splitter, groups):
    summary = torchlin(f"train --config my.yaml {flags}").summary
    assert list(summary["coefficients"]) == ["x"]
    data = TableDataModule("visits.csv", "y", groups=groups, seed=0)
    data.setup()
    rows = visits[visits.y.isin(data.splits["train"].target.numpy())]
    expected = []
    for train, test in splitter.split(rows, groups=rows[groups] if groups else None):
        train, test = rows.iloc[train], rows.iloc[test]
        fitted = Ridge(alpha=len(train) * 0.5 / 2).fit(train[["x"]], train.y)
        expected.append(np.mean((fitted.predict(test[["x"]]) - test.y) ** 2))
    assert np.ravel(summary["cv"]["fold_losses"]) == pytest.approx(expected)


def test_a_list_of_l1_ratios_is_searched_and_the_choice_is_shown(torchlin):
    Path("my.yaml").write_text(
        "model: {penalty: elasticnet, alpha: cv, alphas: 5, l1_ratio: [0.5, 1], cv_split: shuffled}\n"
        "data: {source: diabetes}"
    )
    run = torchlin("train --config my.yaml")
    summary, table = run.summary, run.summary["cv"]
    best = np.argmin(table["mean_loss"])
    assert set(table["l1_ratio"]) == {0.5, 1}
    assert (summary["alpha"], summary["l1_ratio"]) == (table["alpha"][best], table["l1_ratio"][best])
    assert f"l1_ratio {summary['l1_ratio']:g}, chosen by cross-validation" in run.out


@pytest.mark.parametrize("flag", ["--data.groups=patient", "--data.time=patient"])
def test_auto_takes_folds_for_groups_and_for_time(torchlin, visits, flag):
    result = torchlin("train --config my.yaml --model.alpha=auto", flag)
    assert "chosen by cross-validation" in result.out
    assert np.shape(result.summary["cv"]["fold_losses"]) == (1, 3)


def test_the_notice_names_a_flag_that_works(torchlin):
    rows = np.random.default_rng(0).normal(size=(30, 22))
    pd.DataFrame(rows).add_prefix("x").to_csv("wide.csv", index=False)
    line = "train --config ridge.yaml --data.source=wide.csv --data.target=[x0,x1]"
    assert torchlin(line, "--model.alpha=null").err.count("Use --model.alpha=auto.") == 1
    result = torchlin(line, "--model.alpha=auto", "--model.alpha_per_target=true")
    assert "overconfident" not in result.err
    assert "chosen by leave-one-out" in result.out
    assert len(result.summary["alpha"]) == 2
