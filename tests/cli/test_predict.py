from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from torchlin.data.readers import delimited
from torchlin.objective.losses import LOSSES


def train(torchlin, config, target):
    return torchlin(f"train --config {config} --data.source=houses.csv", f"--data.target={target}")


def test_rows_are_predicted_in_order_from_columns_in_any_order(torchlin, houses):
    run = train(torchlin, "huber.yaml", "price")
    houses[["city", "area"]].to_csv("new.csv", index=False)
    torchlin(f"predict {run.folder} new.csv --output out/predictions.csv")
    weights = run.summary["coefficients"]
    expected = run.summary["intercept"] + weights["area"] * houses.area + ("city=" + houses.city).map(weights)
    written = pd.read_csv("out/predictions.csv")
    assert list(written.columns) == ["prediction"]
    np.testing.assert_allclose(written.prediction, expected, rtol=1e-10)


def test_classes_get_their_labels_and_probabilities(torchlin, houses):
    torchlin(f"predict {train(torchlin, 'logistic.yaml', 'city').folder}/checkpoints/best.ckpt houses.csv")
    written = pd.read_csv("predictions.csv")
    assert list(written.columns) == ["prediction", "probability_Bergen", "probability_Oslo"]
    assert (written.prediction == houses.city).mean() > 0.9
    assert ((written.probability_Oslo > 0.5) == (written.prediction == "Oslo")).all()


def test_several_targets_get_a_column_each(torchlin, houses):
    torchlin(f"predict {train(torchlin, 'huber.yaml', '[area, price]').folder} houses.csv")
    assert list(pd.read_csv("predictions.csv").columns) == ["prediction_area", "prediction_price"]


@pytest.mark.parametrize(("labels", "cells"), [(("=1+1", "@A1"), {"'=1+1", "'@A1"}), (("-1", "1"), {"-1", "1"})])
def test_formulas_stay_text_and_numbers_stay_numbers(torchlin, houses, labels, cells):
    houses.assign(city=np.where(houses.city == "Oslo", *labels)).to_csv("houses.csv", index=False)
    torchlin(f"predict {train(torchlin, 'hinge.yaml', 'city').folder} houses.csv")
    assert set(Path("predictions.csv").read_text().splitlines()) == {"prediction", *cells}


def test_a_loss_of_ones_own_trains_and_predicts_only_when_its_file_is_named(torchlin, houses, request):
    request.addfinalizer(lambda: LOSSES.pop("my_square", None))
    Path("own.py").write_text(
        "from torchlin import Loss\n"
        "class Square(Loss):\n"
        "    name = 'my_square'\n"
        "    def value(self, scores, target): return (scores - target) ** 2\n"
    )
    line = "train --config huber.yaml --data.source=houses.csv --data.target=price --model.alpha=0.1"
    expected = torchlin(line, "--model.loss=mse").summary["objective"]
    run = torchlin(line, "--model.loss=my_square", "--loss_file=own.py")
    assert run.summary["objective"] == pytest.approx(expected)
    del LOSSES["my_square"]  # as in a new process
    assert "--loss_file" in torchlin(f"predict {run.folder} houses.csv", status=1).err
    houses.to_csv("new.csv", index=False)
    torchlin(run.out.partition("Predict:  torchlin ")[2])
    assert len(pd.read_csv("predictions.csv")) == len(houses)


def test_bad_input_is_named_and_no_file_is_harmed(torchlin, houses):
    folder = train(torchlin, "huber.yaml", "price").folder
    houses[["city"]].to_csv("narrow.csv", index=False)
    Path("link.csv").symlink_to("houses.csv")
    Path("predictions.csv").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for line, cause in {
        f"{folder} houses.csv --output ./houses.csv": "destroy an input",
        f"{folder} houses.csv --output link.csv": "destroy an input",
        f"{folder} houses.csv --output {folder}/checkpoints/best.ckpt": "destroy an input",
        f"{folder} houses.csv --output lightning_logs": "folder",
        f"{folder} narrow.csv": '"area"',
        f"{folder} absent.csv": '"absent.csv"',
        "lightning_logs houses.csv": "holds no best.ckpt",
        "narrow.csv houses.csv": "checkpoint",
    }.items():
        (message,) = torchlin(f"predict {line}", status=1).err.splitlines()
        assert cause in message
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("output", ["out.csv", "out.tsv.gz", "out.parquet"])
def test_a_file_streams_with_its_carried_columns_as_written(torchlin, houses, monkeypatch, output):
    folder = train(torchlin, "huber.yaml", "price").folder
    ids = ["=cmd()", "-5.5", "a,\nb", *(f"{k:05}" for k in range(297))]
    new = houses.assign(ID=ids, city=houses.city.where(houses.index % 100 > 0, "[red]Rome\x1b"))
    new.to_csv("new.csv", index=False)
    torchlin(f"predict {folder} new.csv")
    monkeypatch.setattr(delimited, "BLOCK", 500)
    result = torchlin(f"predict {folder} new.csv --keep id city --output {output}")
    assert 'did not see in 3 rows (such as "[red]Rome\\x1b")' in result.out
    is_text = "sv" in output
    written = pd.read_csv(output, sep=None, engine="python", dtype={"ID": str}) if is_text else pd.read_parquet(output)
    assert list(written.columns) == ["ID", "city", "prediction"]
    assert written.ID.tolist() == ["'" * is_text + ids[0], *ids[1:]]
    np.testing.assert_allclose(written.prediction, pd.read_csv("predictions.csv").prediction, rtol=1e-12)


def test_a_bad_cell_late_in_a_stream_leaves_no_output(torchlin, houses, monkeypatch):
    folder = train(torchlin, "huber.yaml", "price").folder
    Path("new.csv").write_text(Path("houses.csv").read_text() + "big,Oslo,1\n")
    monkeypatch.setattr(delimited, "BLOCK", 500)
    assert 'line 302: column "area" holds "big"' in torchlin(f"predict {folder} new.csv -o out/p.csv", status=1).err
    assert list(Path("out").iterdir()) == []


def test_a_rare_class_is_reported_and_its_threshold_travels_in_the_checkpoint(torchlin):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"x": generator.standard_normal(4000)})
    frame["y"] = np.where(generator.random(4000) < 1 / (1 + np.exp(3.7 - 0.7 * frame.x)), "fraud", "ok")
    frame.to_csv("rows.csv", index=False)
    line = "train --config logistic.yaml --data.source=rows.csv --data.target=y"
    plain = torchlin(line)
    offer = plain.summary["best_threshold"]
    assert 'finds no "fraud" at all' in plain.out
    assert 'finds no "fraud" at all' in torchlin(f"evaluate {plain.folder} rows.csv").out
    tuned = torchlin(line, "--model.threshold=f1")
    assert (tuned.summary["threshold"], tuned.summary["metrics"]["val"]["f1"]) == pytest.approx(tuple(offer.values()))
    torchlin(f"predict {tuned.folder} rows.csv")
    written = pd.read_csv("predictions.csv")
    assert ((written.prediction == "fraud") == (written.probability_fraud > offer["threshold"])).all()
    assert "validation rows" in torchlin(line, "--model.threshold=f1", "--data.val_fraction=0", status=1).err
