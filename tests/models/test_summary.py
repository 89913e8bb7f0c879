import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes

import torchlin
from tests.distributed.threads import in_ranks, uneven
from tests.reference import make_data
from torchlin import InputError, LinearRegression, LinearRegressor, LogisticRegression, Ridge
from torchlin.data.arrays import TrainingData
from torchlin.models import fitting, inference
from torchlin.objective.losses import Tweedie

X, Y = make_data("mse")
LABELS = make_data("logistic")[1]
DESIGN = np.column_stack([np.ones(len(X)), X])


def sandwich(curvature, slope):
    bread = np.linalg.inv(DESIGN.T * curvature @ DESIGN)
    return np.sqrt(np.diag(bread @ (DESIGN.T * slope**2 @ DESIGN) @ bread))


def test_interval_and_p_value_of_a_line():
    line, table = scipy.stats.linregress(X[:, 0], Y), LinearRegression().fit(X[:, :1], Y).summary(level=0.9).table
    assert_allclose(table["std_error"], [line.intercept_stderr, line.stderr])
    assert_allclose(table.loc["x0", ["lower", "upper"]], scipy.stats.t.interval(0.9, 148, line.slope, line.stderr))
    assert table.loc["x0", "p_value"] == pytest.approx(line.pvalue)


def test_robust_errors_are_the_sandwich():
    model = LinearRegression().fit(X, Y)
    expected = sandwich(1.0, model.predict(X) - Y) * np.sqrt(150 / 143)
    assert_allclose(model.summary(robust=True).table["std_error"], expected)
    model = LogisticRegression(penalty="none").fit(X, LABELS)
    p = model.predict_proba(X)[:, 1]
    assert_allclose(model.summary(robust=True).table["std_error"], sandwich(p * (1 - p), p - LABELS))


@pytest.mark.parametrize("robust", [False, True])
def test_weights_count_as_copies_for_each_target(robust):
    weight, targets = np.arange(150) % 3, np.column_stack([Y, Y**2])
    table = LinearRegression().fit(X, targets, weight).summary(robust=robust).table
    copied = LinearRegression().fit(X.repeat(weight, axis=0), targets[:, 1].repeat(weight)).summary(robust=robust).table
    assert_allclose(table.loc[1], copied, rtol=1e-6)


def test_undetermined_coefficients_get_no_error():
    summary = LinearRegression().fit(np.column_stack([X, 2 * X[:, 0], np.ones(150)]), Y).summary()
    errors = summary.table["std_error"]
    assert errors.index[errors.isna()].tolist() == ["x0", "x6", "x7"]
    assert_allclose(errors.dropna(), LinearRegression().fit(X, Y).summary().table["std_error"].drop("x0"))
    assert "collinear" in str(summary)


@pytest.mark.parametrize(
    ("model", "y", "reason"),
    [
        (Ridge(), Y, "penalty biases"),
        (LinearRegressor(loss="absolute", penalty="none"), Y, "not for absolute"),
        (LinearRegression(solver="gd", max_iter=2), Y, "not reached the optimum"),
        (LogisticRegression(penalty="none", class_weight="balanced"), LABELS, "class weights"),
        (LogisticRegression(penalty="none"), np.arange(150) % 3, "three classes"),
    ],
)
def test_invalid_errors_are_left_out_with_the_reason(model, y, reason):
    summary = model.fit(X, y).summary()
    assert summary.table.columns.tolist() == ["coefficient"]
    assert reason in str(summary)


PATIENTS = load_diabetes(as_frame=True, scaled=False).frame
PATIENTS["weight"] = np.select([PATIENTS.bmi <= 25, PATIENTS.bmi <= 30], ["normal", "over"], "obese")
PATIENTS["sex"] = np.where(PATIENTS.sex == 1, "a", "b")
# From statsmodels 0.15, for "~ C(weight, Treatment('over')) + sex + bp" and clusters by age. First the coefficient of
# "obese" and its classical, robust and cluster errors, then by clusters the p-value of "sex" and the intercept's error.
# Below are the deviance, the dispersion and the AIC.
STATSMODELS = {
    "mse": (
        [39.34023, 8.112299, 9.122608, 8.277561, 0.2057176, 27.68375],
        [1675413, 3833.897, 4906.537],
    ),
    "logistic": (
        [0.8139695, 0.316408, 0.308804, 0.2643876, 0.05125222, 1.072283],
        [489.2561, 1, 499.2561],
    ),
    "poisson": (
        [0.1657804, 0.009449506, 0.04466154, 0.04230421, 0.09080251, 0.1550085],
        [9815.584, 1, 12796.13],
    ),
    "gamma": (
        [0.1696816, 0.0521936, 0.04727444, 0.04242352, 0.02614925, 0.1574093],
        [76.00096, 0.1587037, 4814.402],
    ),
    "tweedie": (
        [0.2977981, 0.1024859, 0.0834774, 0.07330928, 0.0668467, 0.3391249],
        [4316.346, 6.472736, 4212.054],
    ),
    "binomial": (
        [0.2307365, 0.0285738, 0.06955449, 0.06415505, 0.0443121, 0.2527648],
        [2579.827, 1, 4614.86],
    ),
}


def fitted(loss, **options):
    target, offset = PATIENTS.target, np.log(PATIENTS.s5) if loss in ("poisson", "gamma") else None
    y = {"logistic": target > 140, "tweedie": (target - 80).clip(0), "binomial": target // 6 / PATIENTS.s6}
    model = (LogisticRegression if loss == "logistic" else LinearRegressor)(
        **{"loss": loss, "penalty": "none", "tol": 1e-12} | options
    )
    rows = PATIENTS[["weight", "sex", "bp"]], y.get(loss, target), PATIENTS.s6 if loss == "binomial" else None
    return model.fit(*rows, groups=PATIENTS.age, offset=offset)


@pytest.mark.parametrize("loss", STATSMODELS)
def test_a_stored_model_reports_as_statsmodels_does(loss, tmp_path):
    torchlin.save(fitted(loss), tmp_path / "model.ckpt")
    model, (expected, statistics) = torchlin.load(tmp_path / "model.ckpt"), STATSMODELS[loss]
    summaries = [model.summary(robust=robust, reference={"weight": "Over"}) for robust in (False, True, "cluster")]
    table = summaries[-1].table
    assert table.index.tolist() == ["(intercept)", "weight=normal", "weight=obese", "sex=b", "bp"]
    assert table.columns[:5].tolist() == ["coefficient", "std_error", "lower", "upper", "p_value"]
    found = [table.coefficient["weight=obese"], *(each.table.std_error["weight=obese"] for each in summaries)]
    assert_allclose([*found, table.p_value["sex=b"], table.std_error["(intercept)"]], expected, rtol=1e-5)
    assert_allclose([summaries[0].statistics[name] for name in ("deviance", "dispersion", "aic")], statistics, 1e-6)
    assert "58 clusters" in summaries[-1].note
    assert '"weight=over", "sex=a"' in summaries[-1].note
    if loss != "mse":
        ratios = ["odds_ratio" if loss in ("logistic", "binomial") else "rate_ratio", "ratio_lower", "ratio_upper"]
        ends = expected[0] + np.array([0, -1.959964, 1.959964]) * expected[3]
        assert_allclose(table.loc["weight=obese", ratios], np.exp(ends), rtol=1e-5)


@pytest.mark.parametrize("name", ["poisson_offset", "gamma_log", "tweedie_1.5", "binomial_proportions"])
def test_published_standard_errors(reference_data, name):
    known = json.loads((reference_data / "glm/answers.json").read_text())["fits"][name]
    table = pd.read_csv(reference_data / "glm" / known["file"])
    rows = table[known["features"]], table.eval(known["target"]), known["weight"] and table[known["weight"]]
    model = LinearRegressor(loss=known["loss"].replace("logistic", "binomial"), penalty="none")
    summary = model.fit(*rows, offset=known["offset"] and np.log(table.Holders)).summary()
    assert_allclose(summary.table["std_error"], [known["intercept_standard_error"], *known["standard_errors"]], 1e-5)
    found = {"pearson_dispersion": summary.statistics["dispersion"]} | summary.statistics
    for key in ("deviance", "residual_df", "pearson_dispersion"):
        assert found[key] == pytest.approx(known[key], rel=1e-6)


def test_levels_are_kept_without_a_reference_and_have_no_error_or_ratio():
    summary = fitted("gamma").summary()
    assert summary.table["rate_ratio"].dropna().index.tolist() == ["bp"]
    assert len(summary.table) == 7
    assert "reference={}" in summary.note


def test_a_penalised_fit_has_ratios_but_no_tests():
    model = fitted("poisson", penalty="l2", alpha=5.0)
    summary = model.summary(robust="cluster", reference={})
    assert summary.table.columns.tolist() == ["coefficient", "rate_ratio"]
    assert not summary.statistics
    normal, obese = model.predict(pd.DataFrame({"weight": ["normal", "obese"], "sex": "a", "bp": 0}), offset=0)
    assert_allclose(summary.table["rate_ratio"][:2], [normal, obese / normal])


def test_dates_missing_cells_and_collinear_levels_read_as_their_dummies_do():
    generator = np.random.default_rng(0)
    days = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(generator.integers(0, 1500, 600), "D"))
    frame = pd.DataFrame({"day": days.mask(days.index < 30), "code": generator.choice([1, 2, 3, np.nan], 600)})
    frame["same"], y = 5.0 * (frame.code == 3), generator.normal(size=(600, 2))
    model = LinearRegression().fit(frame, y, categorical=["code"])
    table = model.summary(reference={"code": 2.0, "day weekday": "Friday"}).table.loc["target2"]
    dummies = pd.DataFrame(model.preparation.transform(frame), columns=model.feature_names)[table.index[1:]]
    assert dummies.shape[1] == len(model.feature_names) - 3
    expected = LinearRegression().fit(dummies, y[:, 1]).summary().table
    assert table.index[table.std_error.isna()].tolist() == ["code=3", "same"]
    assert_allclose(table.dropna(), expected.dropna(), rtol=1e-6)
    with pytest.raises(InputError, match="missing date"):
        model.summary(reference={"day month": "(missing)"})


@pytest.mark.parametrize("loss", ["mse", "gamma"])
def test_clusters_count_weights_as_copies_in_blocks_and_across_processes(loss, monkeypatch):
    y, weight, groups = np.exp(np.column_stack([Y, X[:, 0]]) / 9), np.arange(150.0) % 3, np.arange(150) % 21
    y[:, 1] += LABELS

    def summary(data):
        return fitting.fit(LinearRegressor(loss=loss, penalty="none", tol=1e-12), data).summary(robust="cluster")

    rows = np.repeat(np.arange(150), weight.astype(int))
    copied = summary(TrainingData(X[rows], y[rows, 1], groups=groups[rows]))
    monkeypatch.setattr(inference, "BLOCK_VALUES", 30)
    data = TrainingData(scipy.sparse.csr_matrix(X), y, weight, groups)
    for found in summary(data), in_ranks(lambda comm: summary(replace(data.take(uneven(comm, 150)), comm=comm)), 3)[1]:
        assert_allclose(found.table.loc[1], copied.table, rtol=1e-5)
        assert {name: values[1] for name, values in found.statistics.items()} == pytest.approx(copied.statistics)
        assert "14 clusters" in found.note
        assert "too narrow" in found.note


def test_a_table_of_two_by_two_has_the_textbook_odds_ratio():
    model = LinearRegressor(loss="binomial", penalty="none").fit([[0], [1]], [2 / 10, 10 / 20], [10, 20])
    found = model.summary().table.loc["x0", ["odds_ratio", "std_error"]]
    assert_allclose(found, [4, np.sqrt(1 / 2 + 1 / 8 + 1 / 10 + 1 / 10)], rtol=1e-6)
    assert "std_error" not in model.summary(robust=True).table


def test_the_tweedie_density_of_many_rows_is_that_of_a_poisson_sum_of_gammas():
    y, counts = np.random.default_rng(0).gamma(1, 5, (2000, 1)), np.arange(1, 80)
    terms = scipy.stats.poisson.pmf(counts, y**0.5) * scipy.stats.gamma.pdf(y, counts, scale=y**0.5)
    found = Tweedie(1.5).saturated_log_likelihood(y[:, 0], np.ones(2000), 2.0)
    assert found == pytest.approx(np.log(terms.sum(axis=1)).sum(), abs=1e-6)


@pytest.mark.parametrize(("loss", "unit"), [("mse", 1e-140), ("mse", 1e140), ("gamma", 1e100), ("tweedie", 1e-100)])
def test_the_target_s_unit_changes_no_p_value_and_shifts_the_aic(loss, unit):
    plain, scaled = (
        LinearRegressor(loss=loss, penalty="none", tol=1e-11)
        .fit(PATIENTS[["weight", "bp"]], PATIENTS.target * size)
        .summary(robust=True, reference={})
        for size in (1, unit)
    )
    assert_allclose(scaled.table["p_value"][1:], plain.table["p_value"][1:], rtol=1e-4)
    assert scaled.statistics["aic"] == pytest.approx(plain.statistics["aic"] + 2 * 442 * np.log(unit))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"robust": "HC3"}, "robust must be"),
        ({"robust": "cluster"}, "groups="),
        ({"reference": "over"}, "reference must"),
        ({"reference": {"wieght": "over"}}, 'Did you mean "weight"'),
        ({"reference": {"bp": 80}}, "categorical"),
        ({"reference": {"weight": "thin"}}, 'Choose from "normal", "obese", "over"'),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        LinearRegression().fit(PATIENTS[["weight", "bp"]], PATIENTS.target).summary(**options)
