import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from torchlin import load
from torchlin.data import WindowDataModule

PAGE = (Path(__file__).parents[2] / "docs/forecasting.md").read_text(encoding="utf-8")


@pytest.fixture
def rentals(tmp_path):
    """30 days, in the layout of the page's file."""
    hours = pd.date_range("2017-12-01", periods=720, freq="h")
    counts = np.random.default_rng(0).poisson(300 + 200 * np.sin(2 * np.pi * hours.hour / 24))
    frame = pd.DataFrame({"Date": hours.strftime("%d/%m/%Y"), "Rented Bike Count": counts, "Hour": hours.hour})
    frame.to_csv(tmp_path / "SeoulBikeData.csv", index=False)
    return frame


def test_the_commands_of_the_page_train_and_continue_the_series(torchlin, rentals):
    lines = re.search(r"```bash\n(.*?)\n```", PAGE, re.DOTALL)[1].splitlines()
    run, _ = (torchlin("", *shlex.split(line)[1:]) for line in lines)
    summary, counts = run.summary, rentals["Rented Bike Count"].to_numpy()
    last_value = np.mean([(counts[t : t + 24] - counts[t - 1]) ** 2 for t in range(576, 697)]) / counts[:504].var()
    assert summary["last_value_metrics"]["test"]["mse"] == pytest.approx(last_value)
    assert summary["metrics"]["test"]["mse"] < 0.05 * last_value
    assert re.search(rf"last value +{last_value:.4g}", run.out)
    assert "certified" in run.out
    assert (run.folder / "forecast.png").read_bytes().startswith(b"\x89PNG")

    written, model = pd.read_csv("tomorrow.csv", parse_dates=["Date"]), load(run.folder / "checkpoints/best.ckpt")
    assert written.Date.tolist() == pd.date_range("2017-12-31", periods=24, freq="h").tolist()
    np.testing.assert_allclose(written["Rented Bike Count"], model.forecast(counts))
    torchlin(f"predict {run.folder} SeoulBikeData.csv --output next.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("next.parquet"), written, check_dtype=False)

    rentals[576 - 96 :].to_csv("test.csv", index=False)
    scored = json.loads(torchlin(f"evaluate {run.folder} test.csv --json").out)
    assert scored["metrics"] == pytest.approx(summary["metrics"]["test"])
    rentals.drop(700).to_csv("gap.csv", index=False)
    assert "gap.csv, line 702" in torchlin(f"predict {run.folder} gap.csv", status=1).err
    assert "--keep" in torchlin(f"predict {run.folder} test.csv --keep Hour", status=1).err


def test_the_python_example_of_the_page_runs_as_written(torchlin, rentals):
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], names := {})
    assert names["model"].report_.converged
    assert names["tomorrow"].index[-1] == pd.Timestamp("2017-12-31 23:00")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--config forecast --data.source=SeoulBikeData.csv", "data.time: [date, hour]"),
        ("--config forecast --data.degree=2", "data.degree does not apply"),
        ("--config forecast --model.loss=logistic", "cannot forecast"),
        ("--config ridge --data.fill_gaps=true", "Set data.lookback"),
    ],
)
def test_a_setting_that_does_not_suit_is_named(torchlin, rentals, flags, message):
    assert message in torchlin(f"train {flags}", status=1).err


def test_a_public_series_with_two_time_columns_and_missing_values_is_read(reference_data):
    path = reference_data / "tables/AirQualityUCI.csv"
    data = WindowDataModule(path, na_values=-200, fill_gaps=True)
    data.setup()
    expected = pd.read_csv(path, sep=";", decimal=",").iloc[:9357, 2:15]
    np.testing.assert_allclose(data.series.values, expected.where(expected != -200))
    assert str(data.series.times[-1]) == "2005-04-04 14:00:00"
