import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score


@pytest.fixture
def films(tmp_path):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(300, 2)), columns=["jokes", "tears"])
    frame["drama"] = np.where(frame.tears + generator.normal(0, 0.4, 300) > 0, "yes", "no")
    frame["comedy"] = (frame.jokes + generator.normal(0, 0.4, 300) > 0.5).astype(int)
    frame["sad"] = 1 / (1 + np.exp(-frame.tears))
    frame["glad"] = 1 - frame.sad
    frame.to_csv(tmp_path / "films.csv", index=False)
    return frame


def test_several_labels_go_from_a_file_to_predictions(torchlin, films):
    columns = "--data.target=[drama,comedy] --data.features=[jokes,tears]"
    run = torchlin(f"train --config logistic.yaml --data.source=films.csv {columns} --model.alpha=auto")
    assert "mean average" in run.out
    assert "tears (for drama)" in run.out
    assert run.summary["metrics"]["val"]["mean_average_precision"] > 0.85
    assert run.summary["constant_metrics"]["val"]["mean_average_precision"] < 0.5
    torchlin(f"predict {run.folder} films.csv")
    written = pd.read_csv("predictions.csv")
    assert list(written) == ["prediction_drama", "prediction_comedy", "probability_drama", "probability_comedy"]
    expected = f1_score(np.column_stack([films.drama == "yes", films.comedy]), written.iloc[:, :2], average="micro")
    found = json.loads(torchlin(f"evaluate {run.folder} films.csv --json").out)["metrics"]["micro_f1"]
    assert found == pytest.approx(expected)
    assert "1 for each label" in torchlin(f"export {run.folder} --output films.onnx").out


def test_columns_of_probabilities_name_the_classes(torchlin, films):
    columns = "--data.target=[sad,glad] --data.features=[jokes,tears]"
    run = torchlin(f"train --config logistic.yaml --data.source=films.csv {columns}")
    torchlin(f"predict {run.folder} films.csv")
    written = pd.read_csv("predictions.csv")
    assert np.allclose(written.probability_sad, films.sad, atol=0.02)
    assert (written.prediction == np.where(written.probability_sad > 0.5, "sad", "glad")).all()
    assert json.loads(torchlin(f"evaluate {run.folder} films.csv --json").out)["metrics"]["accuracy"] > 0.98
