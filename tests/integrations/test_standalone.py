"""The JSON file, as the plain Python of the docs reads it, and the link, offset and text in every other form."""

import csv
import io
import json
import math
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.special
import torch

import torchlin
from torchlin import InputError, LinearClassifier, LinearRegressor
from torchlin.cli import main
from torchlin.data import TableDataModule
from torchlin.integrations.export import coefficient_table, write_json, write_onnx
from torchlin.objective.losses import LOSSES

PAGE = (Path(__file__).parents[2] / "docs/handing-on.md").read_text(encoding="utf-8")
(READER,) = re.findall(r"```python\n(import json.*?)\nwith open", PAGE, re.DOTALL)
NEW = """\
age,premium,zone,code,garage,since,remark,years
40,"1.234,50 €",Oslo,00501,yes,2021-03-04T05:00,"Wet road, wet ROAD, dry café",2
,NA,,,,,,0.5
-200.0,"7,25 €", OSLO ,501.0,N/A,2021-12-31T23:30-02:00,N/A,1
Unknown,"3,5 €",Paris,77,maybe,1900-01-01T00:00,never seen,1e-2
1e2,-,rare1,00502,TRUE,2030-01-01,night,3
 7 ,"0,5 €",n/a,?,0,20220704,"line
night",4
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def policies():
    generator, n = np.random.default_rng(0), 300
    words = ["wet", "dry", "road", "night", "café", "null"]
    columns = {
        "age": np.where(generator.random(n) < 0.1, -200, generator.integers(20, 80, n)),
        "premium": [f"{k // 1000}.{k % 1000:03},50 €" for k in generator.integers(1000, 5000, n)],
        "zone": [*generator.choice(["Oslo", "Bodø", "NA", ""], n - 2), "rare1", "rare2"],
        "code": generator.choice(["00501", "00502"], n),
        "garage": generator.choice(["yes", "no", ""], n),
        "since": (np.datetime64("2020-01-01T00") + generator.integers(0, 20_000, n)).astype("M8[m]").astype(str),
        "remark": [" ".join(generator.choice(words, 4)) for _ in range(n)],
        "years": generator.uniform(0.5, 3, n).round(4),
    }
    return pd.DataFrame(columns | {"claims": generator.poisson(columns["years"])})


def plain_predictions(rows):
    exec(READER, names := {})
    spec = json.loads(Path("model.json").read_text(), parse_constant=pytest.fail)
    return [names["predict"](spec, row) for row in rows]


def cells(matrix, **more):
    return [{f"x{j}": str(x) for j, x in enumerate(row)} | more for row in matrix]


@pytest.mark.parametrize("match_case", [False, True])
def test_plain_python_goes_from_a_raw_row_to_the_same_prediction(policies, trainer, match_case):
    assert "torchlin" not in READER
    policies.to_csv("policies.csv", index=False)
    options = {"na_values": [-200, "unknown", "1900-01-01"], "match_case": match_case, "degree": 2, "val_fraction": 0}
    data = TableDataModule("policies.csv", "claims", text="remark", exposure="years", test_fraction=0, **options)
    trainer().fit(model := LinearRegressor(loss="poisson", alpha=0.1), data)
    torchlin.save(model, "model.ckpt")
    assert main(["export", "model.ckpt", "-o", "model.json"]) == 0
    Path("new.csv").write_text(NEW.replace("Unknown", "unknown" if match_case else "Unknown"), encoding="utf-8")
    for file in ("policies.csv", "new.csv"):
        assert main(["predict", "model.ckpt", file]) == 0
        found = plain_predictions(csv.DictReader(io.StringIO(Path(file).read_text(encoding="utf-8"))))
        np.testing.assert_allclose(found, pd.read_csv("predictions.csv"), rtol=1e-10)


def test_a_few_lines_read_a_model_of_numbers_and_categories(policies):
    table = policies[["age", "zone", "years", "claims"]].replace({"zone": {"": "Oslo", "NA": "Oslo"}})
    table = table.assign(age=table.age.where(table.age > 0))
    model = LinearRegressor(loss="poisson", alpha=0.1).fit(table, "claims", exposure="years")
    torchlin.save(model, "model.ckpt")
    assert main(["export", "model.ckpt", "-o", "model.json"]) == 0
    spec = json.loads(Path("model.json").read_text())
    (age, zone), w = spec["columns"], {name: values[0] for name, values in spec["coefficients"].items()}

    def expected_claims(row):
        of_age = w[age["indicator"]] + w["age"] * age["fill"] if math.isnan(row.age) else w["age"] * row.age
        of_zone = w[zone["levels"].get(row.zone.casefold(), zone["other"])]
        return math.exp(spec["intercepts"][0] + of_age + of_zone + math.log(row.years))

    np.testing.assert_allclose([expected_claims(row) for row in table.itertuples()], model.predict(table), rtol=1e-12)


X = np.random.default_rng(0).normal(size=(90, 3))
NOISY = X + np.random.default_rng(1).normal(size=X.shape)


@pytest.mark.parametrize(
    ("options", "y", "link"),
    [
        ({"threshold": 0.2}, np.where(NOISY[:, 0] > 0, "yes", "no"), "logit"),
        ({"loss": "cross_entropy"}, NOISY[:, 0] > 0, "logit"),
        ({}, 10 * NOISY.argmax(axis=1), "softmax"),
        ({"loss": "cross_entropy"}, NOISY.argmax(axis=1), "one_vs_rest"),
        ({"threshold": 0.7}, (NOISY > 0) * 1, "logit"),
        ({"loss": "squared_hinge"}, NOISY.argmax(axis=1), None),
    ],
)
def test_the_file_gives_a_classifiers_labels_and_probabilities(options, y, link):
    write_json(model := LinearClassifier(alpha=0.1, **options).fit(X, y), "model.json")
    assert plain_predictions(cells(X)) == model.predict(X).tolist()
    spec = json.loads(Path("model.json").read_text())
    assert spec["link"] == link
    if link:
        odds = spec["log_odds"] * (X @ list(spec["coefficients"].values()) + spec["intercepts"])
        p = np.exp(odds) if link == "softmax" else scipy.special.expit(odds)
        p = p if link == "logit" else p / p.sum(axis=1, keepdims=True)
        np.testing.assert_allclose(p, model.predict_proba(X)[:, -p.shape[1] :])


@pytest.mark.parametrize(("loss", "mean"), [("mse", np.array), ("gamma", np.exp), ("binomial", scipy.special.expit)])
def test_the_link_and_an_offset_from_an_array_reach_json_and_onnx(loss, mean):
    model = LinearRegressor(loss=loss).fit(X, scipy.special.expit(NOISY[:, 0]), offset=NOISY[:, 1] / 4)
    expected = mean(X @ model.coef_ + model.intercept_ + 0.75)[:, None]
    write_json(model, "model.json")
    np.testing.assert_allclose(plain_predictions(cells(X, **{"(offset)": "0.75"})), expected)
    write_onnx(model, "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    np.testing.assert_allclose(session.run(None, {"features": X, "offset": np.full((90, 1), 0.75)})[-1], expected)
    with pytest.raises(ValueError, match="offset"):
        session.run(None, {"features": X})


def test_softmax_takes_an_offset_per_class_in_onnx_and_json_refuses_it():
    model = LinearClassifier(alpha=0.1).fit(X, NOISY.argmax(axis=1), offset=X[::-1])
    write_onnx(model, "model.onnx")
    probabilities = onnxruntime.InferenceSession("model.onnx").run(None, {"features": X, "offset": NOISY})[-1]
    np.testing.assert_allclose(probabilities, scipy.special.softmax(X @ model.coef_.T + model.intercept_ + NOISY, 1))
    with pytest.raises(InputError, match="one per output"):
        write_json(model, "model.json")


def test_what_each_form_prints_leads_to_the_prediction_of_a_rate_from_text(policies, capsys):
    model = LinearRegressor(loss="poisson").fit(policies, "claims", text="remark", exposure="years")
    expected, names = model.predict(policies), {"torch": torch, "torchlin": torchlin, "frame": policies}
    torchlin.save(model, "model.ckpt")
    for suffix in ("onnx", "csv", "pt"):
        assert main(["export", "model.ckpt", "-o", f"model.{suffix}"]) == 0
        printed = capsys.readouterr()
        assert "exp(score)" in printed.out
        assert "log(years)" in printed.out + printed.err
    exec("\n".join(line.strip() for line in printed.out.splitlines() if line.startswith("    ")), names)
    features, offset = names["features"], names["offset"]
    np.testing.assert_allclose(np.exp(names["layer"](torch.tensor(features)).detach().numpy() + offset)[:, 0], expected)
    (means,) = onnxruntime.InferenceSession("model.onnx").run(["predictions"], {"features": features, "offset": offset})
    np.testing.assert_allclose(means[:, 0], expected)
    table = pd.read_csv("model.csv")
    assert (table.feature.iloc[-1], set(table.link)) == ("log(years)", {"log"})
    np.testing.assert_allclose(np.exp(np.column_stack([np.ones(300), features, offset]) @ table.coefficient), expected)


def test_a_link_of_ones_own_is_never_taken_for_another(monkeypatch):
    model = LinearRegressor(loss="gamma").fit(X, np.exp(NOISY[:, 0]))
    monkeypatch.setattr(LOSSES["gamma"], "inverse_link", lambda _, scores: torch.nn.functional.softplus(scores))
    with pytest.raises(InputError, match="none of identity, log, logit"):
        write_json(model, "model.json")
    write_onnx(model, "model.onnx")
    assert [each.name for each in onnxruntime.InferenceSession("model.onnx").get_outputs()] == ["scores"]
    assert set(coefficient_table(model)["link"]) == {"own"}


def test_columns_of_one_name_are_refused():
    with pytest.raises(InputError, match="two have the same"):
        write_json(LinearRegressor().fit(pd.DataFrame(X, columns=["a", "b", "a"]), NOISY[:, 0]), "model.json")
