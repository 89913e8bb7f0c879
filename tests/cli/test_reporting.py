"""`torchlin summary` and `torchlin predict --interval`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from torchlin import LinearRegressor, load
from torchlin.data import TableDataModule

TRAIN = "train --data.source=houses.csv --data.target=price --trainer.logger=false"


def test_the_command_prints_the_table_of_python(torchlin, houses):
    houses = houses.assign(city=houses.city.replace("Oslo", ">=Oslo"), street=houses.index % 40)
    houses.to_csv("houses.csv", index=False)
    options = (
        "--model.loss=gamma --model.penalty=none --data.groups=street --data.val_fraction=0 --data.test_fraction=0"
    )
    run = torchlin(f"{TRAIN} {options}")
    model = LinearRegressor(loss="gamma", penalty="none").fit(houses, "price", drop="street", groups=houses.street)
    stored = load(run.folder / "checkpoints/best.ckpt")
    assert str(stored.summary(reference={})) in run.out
    asked = {"robust": "cluster", "level": 0.9, "reference": {"city": ">=Oslo"}}
    printed = torchlin("summary", run.folder, "--robust", "cluster", "--level", 0.9, "--reference", "city=>=Oslo").out
    assert printed == f"{stored.summary(**asked)}\n"
    assert_allclose(stored.summary(**asked).table, model.summary(**asked).table, rtol=1e-5, atol=1e-30)
    assert "Robust standard errors" in torchlin("summary", run.folder, "--robust").out
    assert "COLUMN=LEVEL" in torchlin("summary", run.folder, "--reference", "Oslo", status=1).err
    assert "--calibration FILE" in torchlin("predict", run.folder, "houses.csv", "--interval", 0.9, status=1).err


@pytest.mark.parametrize("solver", ["auto", "autograd"])
def test_a_run_calibrates_on_its_validation_rows_and_says_if_they_chose_the_epoch(torchlin, houses, solver):
    folder = torchlin(f"{TRAIN} --model.solver={solver} --trainer.max_epochs=3").folder
    (data := TableDataModule("houses.csv", "price", seed=0)).setup()
    houses[:19].to_csv("fresh.csv", index=False)
    for rows, rank, more in ((data.rows["val"], 55, []), (np.arange(19), 18, ["--calibration", "fresh.csv"])):
        said = torchlin("predict", folder, "houses.csv", "--interval", 0.9, *more).out
        assert ("chose the epoch" in said) == (solver == "autograd" and not more)
        found = pd.read_csv("predictions.csv")
        reach = np.sort(abs(found.prediction - houses.price)[rows])[rank - 1]
        assert_allclose([found.prediction - found.lower, found.upper - found.prediction], reach)
    assert "p_value" not in torchlin("summary", folder).out
    assert "--interval 0.9" in torchlin("predict", folder, "houses.csv", "--calibration", "fresh.csv", status=1).err
    if solver == "autograd":
        with pytest.warns(UserWarning, match="chose the epoch"):
            load(folder / "checkpoints/best.ckpt").predict_interval(houses)


def test_several_targets_each_get_their_columns(torchlin, houses):
    folder = torchlin(f"{TRAIN} --data.target=[price,area] --data.split=time").folder
    assert "stretch of time" in torchlin("predict", folder, "houses.csv", "--interval", 0.5).out
    assert pd.read_csv("predictions.csv").columns[2:].tolist() == [
        "lower_price",
        "upper_price",
        "lower_area",
        "upper_area",
    ]


def test_an_exposure_column_reaches_intervals_and_explanations(torchlin, houses):
    folder = torchlin(f"{TRAIN} --model.loss=poisson --data.exposure=area").folder
    torchlin("predict", folder, "houses.csv", "--interval", 0.8, "--calibration", "houses.csv")
    found, model = pd.read_csv("predictions.csv"), load(folder / "checkpoints/best.ckpt")
    root = np.sqrt(found.prediction)
    assert_allclose((found.upper - found.prediction) / root, np.sort(abs(houses.price - found.prediction) / root)[240])
    assert_allclose(model.calibrate_interval(houses, "price").predict_interval(houses, 0.8)[0], found.lower)
    assert_allclose(model.explain(houses)["(offset)"], np.log(houses.area))
