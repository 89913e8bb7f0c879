import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_poisson_deviance

from torchlin import InputError, LinearClassifier, LinearRegressor, load, save
from torchlin.data import TableDataModule, read_features

TRAIN = "train -c poisson.yaml --data.source=policies.csv --data.target=claims"


@pytest.fixture
def policies(tmp_path):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"zone": generator.choice(["a", "b"], 120), "years": generator.uniform(0.2, 9, 120).round(4)})
    frame["claims"] = generator.poisson(frame.years * np.where(frame.zone == "a", 1, 3))
    frame.to_csv(tmp_path / "policies.csv", index=False)
    return frame


def zone_rates(frame):
    """The unpenalised fit gives each zone its claims per year."""
    totals = frame.groupby("zone").sum(numeric_only=True)
    return totals.claims / totals.years


@pytest.mark.parametrize(("name", "option"), [("poisson_offset", "exposure"), ("poisson_lasso", "offset")])
def test_the_command_reaches_the_published_fits(torchlin, reference_data, name, option):
    answer = json.loads((reference_data / "glm/answers.json").read_text())["fits"][name]
    frame = pd.read_csv(reference_data / "glm/insurance.csv")
    frame.assign(Holders=np.log(frame.Holders) if option == "offset" else frame.Holders).to_csv("rows.csv", index=False)
    run = torchlin(
        f"train -c poisson.yaml --data.source=rows.csv --data.target=Claims --data.{option}=Holders --model.tol=1e-12",
        *("--data.val_fraction=0", "--data.test_fraction=0", "--model.standardize=false"),
        *(["--model.penalty=l1", "--model.alpha=0.5"] if answer["alpha"] else ["--model.penalty=none"]),
    )
    assert list(run.summary["coefficients"]) == answer["features"]
    np.testing.assert_allclose(list(run.summary["coefficients"].values()), answer["coefficients"], atol=1e-6)
    assert run.summary["objective"] == pytest.approx(answer["objective"], rel=1e-10)
    assert 64 * run.summary["constant_metrics"]["train"]["deviance"] == pytest.approx(236.25895887886)  # R's null fit
    torchlin("predict", run.folder, "rows.csv")
    np.testing.assert_allclose(pd.read_csv("predictions.csv").prediction[:3], answer["first_3_fitted_means"], rtol=1e-6)
    metrics = json.loads(torchlin("evaluate", run.folder, "rows.csv", "--json").out)["metrics"]
    assert metrics["deviance"] == pytest.approx(answer["mean_unit_deviance"], rel=1e-6)
    assert metrics["deviance_explained"] == pytest.approx(1 - 64 * answer["mean_unit_deviance"] / 236.25895887886)


@pytest.mark.parametrize("on_disk", [False, True])
def test_each_split_has_the_offsets_of_its_rows(policies, tmp_path, on_disk):
    policies["shift"] = np.arange(120) / 64
    policies.loc[0, ["claims", "years"]] = np.nan, 0  # a row without a target needs no exposure
    policies.to_csv(tmp_path / "policies.csv", index=False)
    expected = (np.log(policies.years[1:]) + policies["shift"][1:]).to_numpy()
    for _ in range(2):  # the second finds the cache
        options = {"exposure": "Years", "offset": "shift", "test_source": policies[:6], "on_disk": on_disk}
        data = TableDataModule(tmp_path / "policies.csv", "claims", task="regression", **options)
        data.setup()
        assert data.feature_names == ["zone=a", "zone=b"]
        for name, rows in (data.rows | {"test": np.arange(5)}).items():
            np.testing.assert_allclose(data.splits[name].offset, expected[rows])


def test_folds_and_held_out_rows_use_the_offsets(torchlin, policies):
    run = torchlin(TRAIN, "--data.exposure=years", "--model.alpha=cv", "--model.alphas=[1e-6,1e6]", "--model.cv=2")
    data = TableDataModule("policies.csv", "claims", task="regression", seed=0)
    data.setup()
    train, val = (policies.iloc[data.rows[name]] for name in ("train", "val"))

    def deviances(fitted, judged):
        rates = judged.zone.map(zone_rates(fitted)), fitted.claims.sum() / fitted.years.sum()
        return [mean_poisson_deviance(judged.claims, rate * judged.years) for rate in rates]

    folds = np.mean([deviances(train[:42], train[42:]), deviances(train[42:], train[:42])], axis=0) / 2
    assert sorted(run.summary["cv"]["mean_loss"]) == pytest.approx(folds, rel=1e-3)
    found = [run.summary[key]["val"]["deviance"] for key in ("metrics", "constant_metrics")]
    assert found == pytest.approx(deviances(train, val), rel=1e-3)

    model = load(run.folder / "checkpoints/best.ckpt")
    rates = val.zone.map(zone_rates(train))
    np.testing.assert_allclose(model.predict(val), rates * val.years, rtol=1e-3)
    np.testing.assert_allclose(model.predict(val[["zone"]], offset=0), rates, rtol=1e-3)
    assert model.evaluate(val, "claims")["deviance"] == pytest.approx(found[0])


def test_new_rows_need_the_exposure_and_a_bad_one_names_its_row(torchlin, policies):
    model = LinearRegressor(loss="poisson").fit(policies, "claims", exposure="years")
    save(model, "model.ckpt")
    policies.drop(columns="years").to_csv("new.csv", index=False)
    with pytest.raises(InputError, match='no column "years", which was the exposure'):
        model.predict(policies[["zone"]])
    with pytest.raises(InputError, match="trained with an offset"):
        model.predict(read_features("new.csv", model.preparation)[0])
    for command in ("predict", "evaluate"):
        assert 'no column "years"' in torchlin(command, "model.ckpt", "new.csv", status=1).err
    for bad, words in ((0.0, 'holds "0.0"'), (-1.0, 'holds "-1.0"'), (np.nan, "is empty")):
        policies.loc[7, "years"] = bad
        policies.to_csv("policies.csv", index=False)
        for line in (f"{TRAIN} --data.exposure=years", "predict model.ckpt policies.csv"):
            assert f'policies.csv, line 9: column "years" {words}' in torchlin(line, status=1).err


def test_fit_takes_the_name_of_an_offset_and_the_command_refuses_one_without(torchlin, policies):
    frame = pd.DataFrame({"b": (policies.zone == "b") * 1, "time": np.log(policies.years), "claims": policies.claims})
    expected = policies.zone.map(zone_rates(policies)) * policies.years
    model = LinearRegressor(loss="poisson", penalty="none", tol=1e-12)
    np.testing.assert_allclose(
        model.fit(frame[["b", "time"]], frame.claims, offset="time").predict(frame), expected, 1e-5
    )
    model.fit(frame, "claims", drop="time", offset=frame.time)
    np.testing.assert_allclose(model.predict(frame, offset="time"), expected, 1e-5)
    save(model, "model.ckpt")
    frame.to_csv("rows.csv", index=False)
    for command in ("predict", "evaluate"):
        assert "an offset that no column holds" in torchlin(command, "model.ckpt", "rows.csv", status=1).err
    for options in ({"exposure": policies.years}, {"exposure": "years", "offset": frame.time}):
        with pytest.raises(InputError, match="each name a column"):
            model.fit(policies, "claims", **options)


def test_a_classifiers_probabilities_include_the_offset(torchlin, policies):
    policies["claims"] = np.where(policies.claims > 6, "many", "few")
    save(model := LinearClassifier(alpha=0.1).fit(policies, "claims", offset="years"), "model.ckpt")
    torchlin("predict model.ckpt policies.csv")
    scores = model.intercept_ + model.coef_[0, (policies.zone == "b") * 1] + policies.years
    np.testing.assert_allclose(pd.read_csv("predictions.csv").probability_many, 1 / (1 + np.exp(-scores)))


def test_an_exposure_without_a_log_link_draws_a_warning(torchlin, policies):
    assert "no log link" in torchlin(TRAIN, "--data.exposure=years", "--model.loss=mse").err


def test_a_preparation_without_offsets_is_stored_as_it_was_released(policies):
    assert "offset_names" not in LinearRegressor().fit(policies, "claims").fitted_state.preparation
