import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "walkthrough.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_walkthrough_runs_as_written(torchlin):
    calls, chance = np.random.default_rng(0).poisson(2, 400), np.random.default_rng(1).random(400)
    rows = [
        f"C-{k + 3:04};{k % 28 + 1:02}.05.2023;{('Basic', 'Premium')[k % 2]};{k % 50},90 €;{count};{left}\n"
        for k, (count, left) in enumerate(zip(calls, np.where(chance < calls**2 / 60, "Yes", "No"), strict=True))
    ]
    for name in ("customers.csv", "new.csv", "later.csv"):
        Path(name).write_text(blocks("csv")[0] + "".join(rows), encoding="utf-8")
    Path("churn.yaml").write_text(blocks("yaml")[0])
    for line in blocks("console"):
        torchlin(line.removeprefix("torchlin "))
    written, names = pd.read_csv("predictions.csv"), {}
    assert list(written.columns) == ["id", "prediction", "probability_No", "probability_Yes"]
    with pytest.warns(UserWarning, match='Left out "id"'):
        exec(blocks("python")[0], names)
    assert (names["model"].predict(names["rows"]) == written.prediction).all()
