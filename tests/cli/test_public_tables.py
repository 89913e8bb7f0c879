import json
from pathlib import Path

import pandas as pd
import pytest
import yaml

TABLES = {
    "housing.csv": ({"target": "median_house_value"}, 20640, pytest.approx(0.6455, abs=2e-4)),
    "winequality-red.csv": ({"target": "quality"}, 1599, pytest.approx(0.360552, abs=1e-6)),
    "ENB2012_data.xlsx": ({"target": ["Y1", "Y2"]}, 768, pytest.approx((0.916202 + 0.887804) / 2, abs=1e-6)),
    "AirQualityUCI.csv": ({"target": "C6H6(GT)", "na_values": -200}, 9357 - 366, None),
    "Telco-Customer-Churn.csv": ({"target": "Churn"}, 7043, 1869),
    "bank-additional.csv": ({"target": "conversion"}, 4119, 451),
    "SeoulBikeData.csv": ({"target": "Rented Bike Count"}, 8760, None),
    "auto-mpg.data": ({"target": 1, "header": False}, 398, None),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_as_it_was_saved_trains_and_its_checkpoint_repeats_the_metrics(torchlin, reference_data, name):
    (options, rows, answer), source = TABLES[name], reference_data / "tables" / name
    is_classes = isinstance(answer, int)
    data = {"source": str(source), "val_fraction": 0, "test_fraction": 0} | options
    model = {"loss": "logistic"} if is_classes else {"penalty": "none"}
    Path("my.yaml").write_text(yaml.safe_dump({"model": model, "data": data}))
    run = torchlin("train --config my.yaml")
    summary, metrics = run.summary, run.summary["metrics"]["train"]
    assert (summary["rows"]["train"], summary["converged"]) == (rows, True)
    if is_classes:
        assert sum(summary["confusion"]["train"][1]) == answer
        assert not any("customerID" in feature or "TotalCharges=" in feature for feature in summary["coefficients"])
    elif answer is not None:
        assert metrics["r2"] == answer
    assert json.loads(torchlin(f"evaluate {run.folder} --json", source).out)["metrics"] == pytest.approx(metrics)
    torchlin(f"predict {run.folder}", source)
    assert len(pd.read_csv("predictions.csv")) == rows + 366 * name.startswith("Air")
