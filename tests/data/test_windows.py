"""Forecasting in Python. Expected values come from NumPy, on windows that are copied one by one."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch

import torchlin
from torchlin import InputError, LinearRegression, LinearRegressor, Ridge
from torchlin.analysis import backtest, cross_validate
from torchlin.data import WindowDataModule

BACK, AHEAD = 8, 3
WAVES = np.sin(np.arange(200)[:, None] / [3, 5]) + np.random.default_rng(0).normal(0, 0.3, (200, 2))
SERIES = WAVES * [1, 50] + [0, 1e4]
HOURS = pd.date_range("2024-03-01", periods=200, freq="h", name="when")
FRAME = pd.DataFrame(SERIES, HOURS, ["a", "b"])
MEAN, SCALE = SERIES[:140].mean(axis=0), SERIES[:140].std(axis=0)
STANDARD = (SERIES - MEAN) / SCALE
SPANS = {"train": (BACK, 140), "val": (140, 180), "test": (180, 200)}


def copied(start, stop, shared=True, values=STANDARD):
    """The inputs, with a column of ones, and the targets of the windows whose targets lie within these steps."""
    columns = range(values.shape[1]) if shared else [slice(None)]
    pairs = [
        (np.append(values[t - BACK : t, c], 1), values[t : t + AHEAD, c].ravel())
        for t in range(start, stop - AHEAD + 1)
        for c in columns
    ]
    return tuple(map(np.array, zip(*pairs, strict=True)))


def weights(model):
    return np.column_stack([model.coef_, model.intercept_]).T


@pytest.fixture
def fit(trainer):
    def run(series=SERIES, model=None, **options):
        model, data = model or LinearRegression(), WindowDataModule(series, BACK, AHEAD, **options)
        trainer(num_sanity_val_steps=0).fit(model, data)
        return model, data

    return run


@pytest.mark.parametrize("shared", [True, False])
def test_the_weights_errors_and_forecast_are_those_of_least_squares(fit, trainer, shared):
    model, data = fit(share_weights=shared)
    expected = np.linalg.lstsq(*copied(*SPANS["train"], shared))[0]
    np.testing.assert_allclose(weights(model), expected, atol=1e-10)
    assert model.report_.converged
    assert model.report_.gap < 1e-9

    result = backtest(model, data)
    for split, span in SPANS.items():
        X, Y = copied(*span, shared)
        error, last = X @ expected - Y, np.tile(X[:, -2:-1] if shared else X[:, -3:-1], AHEAD)
        found = {"mse": (error**2).mean(), "mae": abs(error).mean(), "loss": (error**2).sum(axis=1).mean()}
        found |= {"r2": (1 - (error**2).mean(axis=0) / Y.var(axis=0)).mean(), "sse": (error**2).sum()}
        assert result.metrics[split] == pytest.approx(found | {"rmse": found["mse"] ** 0.5})
        assert result.last_value_metrics[split]["mse"] == pytest.approx(((last - Y) ** 2).mean())
        assert result.constant_metrics[split]["mae"] == pytest.approx(abs(Y).mean())
    (logged,) = trainer().test(model, data, verbose=False)
    assert {name: logged[f"{name}/test"] for name in found} == pytest.approx(found)

    past = STANDARD[-BACK:]
    future = (past.T @ expected[:-1] + expected[-1]).T if shared else np.append(past, 1) @ expected
    np.testing.assert_allclose(model.forecast(SERIES), future.reshape(AHEAD, 2) * SCALE + MEAN, rtol=1e-9)


@pytest.mark.parametrize(
    "options", [{"solver": "lbfgs"}, {"solver": "newton"}, {"penalty": "l1"}, {"loss": "huber"}, {"loss": "absolute"}]
)
def test_other_solvers_and_losses_reach_the_optimum_of_copied_windows(fit, options):
    X, Y = copied(*SPANS["train"])
    expected = LinearRegressor(alpha=0.01, **options).fit(X[:, :-1], Y).report_
    report = fit(model=LinearRegressor(alpha=0.01, **options))[0].report_
    assert (report.converged, report.objective) == (True, pytest.approx(expected.objective, rel=2e-6))


def test_waves_without_noise_are_certified_and_continued_exactly(fit):
    waves = np.sin(np.arange(200 + AHEAD)[:, None] / [3, 5])
    model, _ = fit(waves[:200])
    assert model.report_.converged
    np.testing.assert_allclose(model.forecast(waves[:200]), waves[200:], atol=1e-9)


def test_held_out_steps_reach_neither_the_scales_nor_alpha_nor_the_weights(fit):
    changed = np.concatenate([SERIES[:140], 7 - 100 * SERIES[140:]])
    first, second = (fit(series, Ridge(alpha="auto"))[0] for series in (SERIES, changed))
    np.testing.assert_array_equal(first.cv_results_["fold_losses"], second.cv_results_["fold_losses"])
    np.testing.assert_array_equal(first.forecast(SERIES), second.forecast(SERIES))


@pytest.mark.parametrize("alpha", ["cv", "auto"])
def test_a_fold_trains_only_on_targets_before_those_that_it_holds_out(trainer, alpha):
    model, data = Ridge(alpha=alpha, alphas=[0.5], cv=3, standardize=False), WindowDataModule(SERIES, BACK, AHEAD)
    trainer().fit(model, data.train_dataloader())
    expected = []
    for cut in (42, 74, 106):  # 32 held-out windows each, of which the last ends with the training steps
        (X, Y), (later, truth) = copied(BACK, cut), copied(cut, cut + 32 + AHEAD - 1)
        ridge = np.linalg.solve(X.T @ X + 0.25 * len(X) * np.diag([1] * BACK + [0]), X.T @ Y)
        expected.append(((later @ ridge - truth) ** 2).sum(axis=1).mean())
    np.testing.assert_allclose(model.cv_results_["fold_losses"], [expected], rtol=1e-9)


def test_neither_the_inputs_nor_the_targets_are_all_copied(fit, trainer, monkeypatch):
    fit(model=Ridge(alpha="auto"))  # imports and compilation would count as memory
    monkeypatch.setattr("torchlin.data.split_module.EVALUATION_BATCH_SIZE", 1024)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)  # each thread has a few MB of buffers
    model, data = Ridge(alpha="auto"), WindowDataModule(np.random.default_rng(0).normal(size=(20_000, 3)), 64, 64)
    tracemalloc.start()
    try:
        trainer().fit(model, data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    train = data.splits["train"]
    assert peak < 0.6 * train.target.numel() * 8
    assert train.features.untyped_storage().nbytes() <= 20_000 * 3 * 8  # torch's own memory is not traced


def test_a_filled_value_comes_from_the_past_and_is_never_a_target(fit):
    holes = FRAME.copy()
    holes.iloc[:2, 0] = holes.iloc[50, 1] = holes.iloc[90:93] = holes.iloc[-2, 0] = np.nan
    model, data = fit(holes.dropna(how="all"), fill_gaps=True)
    standard = (holes - holes[:140].mean()) / holes[:140].std(ddof=0)
    X, Y = (
        copied(*SPANS["train"], values=standard.ffill().values)[0],
        copied(*SPANS["train"], values=standard.values)[1],
    )
    kept = np.isfinite(np.hstack([X, Y])).all(axis=1)
    expected = np.linalg.lstsq(X[kept], Y[kept])[0]
    np.testing.assert_allclose(weights(model), expected, atol=1e-10)
    assert backtest(model, data).metrics["train"]["mae"] == pytest.approx(abs(X @ expected - Y)[kept].mean())
    with pytest.warns(UserWarning, match='lack 1 value of "a"'):
        pd.testing.assert_frame_equal(model.forecast(holes), model.forecast(holes.ffill()))
    with pytest.raises(InputError, match='first value of "a"'):
        model.forecast(holes[:BACK])


@pytest.mark.parametrize(
    "times",
    [
        *(pd.date_range("2020-01-01", periods=63, freq=step) for step in ("15min", "B", "W", "MS", "QE", "250ms")),
        pd.date_range("2024-01-31", periods=63, freq="D", tz="Europe/Oslo"),  # the clocks change in the horizon
        pd.date_range("2024-03-30", periods=63, freq="h", tz="Europe/Oslo"),
        pd.period_range("2020-01", periods=63, freq="M"),
        pd.Index(np.arange(63) / 10),
        pd.Index(1700 + 5 * np.arange(63)),
    ],
    ids=lambda times: str(getattr(times, "freqstr", times.dtype)),
)
def test_a_forecast_continues_the_times(fit, times):
    series = pd.Series(SERIES[:60, 0], times[:60], name="a")
    future = fit(series)[0].forecast(series)
    assert (future.name, future.index.tolist()) == ("a", times[60:].tolist())


def test_a_saved_model_takes_a_series_in_any_form(fit, tmp_path):
    torchlin.save(fit(FRAME.reset_index()[::-1].assign(note="x"))[0], tmp_path / "model.ckpt")
    model, expected = torchlin.load(tmp_path / "model.ckpt"), fit()[0].forecast(SERIES)
    FRAME.to_csv(tmp_path / "series.csv")
    with_an_old_gap, with_text_index = FRAME.drop(HOURS[20]), pd.read_csv(tmp_path / "series.csv", index_col=0)
    for series in (FRAME[["b", "a"]], with_an_old_gap, with_text_index, tmp_path / "series.csv"):
        future = model.forecast(series)
        np.testing.assert_allclose(future[["a", "b"]], expected)
        assert future.index[0] == pd.Timestamp("2024-03-09 08:00")
    torch.testing.assert_close(model.forecast(torch.tensor(SERIES[-BACK:])), torch.tensor(expected))
    refused = {
        "has 7 steps, but the model needs 8": FRAME[:7],
        "step of 2 hours, but the model's is 1 hour": FRAME[::2],
        "has 1 gap": FRAME.drop(HOURS[-3]),
        'no column "b"': FRAME[["a"]],
        "has 1 channel": SERIES[:, 0],
    }
    for message, series in refused.items():
        with pytest.raises(InputError, match=message):
            model.forecast(series)


@pytest.mark.parametrize(
    ("series", "message"),
    [
        (FRAME.drop(HOURS[[5, 6, 30]]), "from 2024-03-01 04:00:00 to 2024-03-01 07:00:00.* 2 gaps, of 3 steps"),
        (FRAME.reset_index(drop=True).drop(9), "from 8 to 10"),
        (pd.concat([FRAME, FRAME[3:4]]), "03:00:00 comes twice"),
        (FRAME.rename({HOURS[9]: HOURS[9] + pd.Timedelta("20min")}), "does not fit the step of 1 hour"),
        (FRAME.rename({HOURS[0]: pd.Timestamp("1924-03-01")}), "too long to fill"),
        (np.where(np.arange(200) == 17, np.nan, SERIES[:, 0]), "row 17.* has no value"),
        (SERIES[:25], "has 25 steps, and needs 26"),
        (SERIES[:1], "too short"),
        (FRAME[:0], "too short"),
        (np.zeros((200, 2, 2)), r"\(time, channels\), not \(200, 2, 2\)"),
        (FRAME.assign(a="x", b="y"), "no column of numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_series_is_named(series, message):
    with pytest.raises(InputError, match=message):
        WindowDataModule(series, BACK, AHEAD).setup()


def test_the_length_that_the_message_asks_for_is_enough(fit):
    _, data = fit(SERIES[:26])
    assert {name: rows.all_rows for name, rows in data.splits.items()} == {"train": 16, "val": 6, "test": 2}


def test_what_would_mislead_on_overlapping_windows_is_refused(fit):
    for message, model in (("future", Ridge(alpha="cv", cv_split="blocks")), ("cannot", LinearRegressor(loss="gamma"))):
        with pytest.raises(InputError, match=message):
            fit(model=model)
    with pytest.raises(InputError, match="too short to choose alpha"):
        fit(SERIES[:26], Ridge(alpha="cv", cv=8))
    model, data = fit()
    assert "overlap" in str(model.summary())
    with pytest.raises(InputError, match="overlap"):
        cross_validate(model, data)
    with pytest.raises(InputError, match="trained with lookback=8"):
        backtest(model, WindowDataModule(SERIES, 9, AHEAD))
    with pytest.raises(InputError, match="not trained on a series"):
        Ridge().fit(SERIES, SERIES[:, 0]).forecast(SERIES)


def test_the_figure_shows_the_last_window(fit):
    model, data = fit(FRAME)
    truth, future, last = backtest(model, data).figure().axes[1].lines[:3]
    np.testing.assert_array_equal(truth.get_ydata(), SERIES[-BACK - AHEAD :, 1])
    np.testing.assert_array_equal(future.get_ydata(), model.forecast(FRAME[:-AHEAD]).b)
    np.testing.assert_array_equal(future.get_xdata(), HOURS[-AHEAD:])
    assert set(last.get_ydata()) == {SERIES[-AHEAD - 1, 1]}
