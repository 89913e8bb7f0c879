"""A subclass's override is obeyed or reported, alike under `fit` and under a Trainer."""

import contextlib
import warnings

import cvxpy as cp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchmetrics
from lightning.pytorch.callbacks import LambdaCallback
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from torch.utils.data import DataLoader, TensorDataset

from torchlin import ConvergenceWarning, InputError, Lasso, LogisticRegression, Ridge
from torchlin.data import Batches

X, Y = map(torch.tensor, datasets.load_diabetes(return_X_y=True, scaled=False))
WINE = tuple(map(torch.tensor, datasets.load_wine(return_X_y=True)))
Z = ((X - X.mean(0)) / X.std(0, correction=0)).numpy()


@pytest.fixture(params=["fit", "Trainer"])
def train(request, trainer):
    def train(model, x=X, y=Y, epochs=12):
        if request.param == "fit":
            return model.fit(x, y)
        trainer(max_epochs=epochs).fit(model, Batches(x, y, batch_size=128, shuffle=True, seed=0))
        return model

    return train


@contextlib.contextmanager
def warned(*words):
    """Exactly one warning about the subclass, which has all these words, or none if there are no words."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    ours = [str(each.message) for each in caught if "subclass" in str(each.message) or "self.log" in str(each.message)]
    assert len(ours) == bool(words), ours
    assert all(word in ours[0] for word in words)


def least_squares_with(term):
    """CVXPY's minimum of the mean squared error plus a term in the standardised weights."""
    w, b = cp.Variable(10), cp.Variable()
    return cp.Problem(cp.Minimize(cp.sum_squares(Z @ w + b - Y.numpy()) / len(Y) + term(w))).solve(cp.CLARABEL)


def squared_error(model):
    return float(((model.predict(X) - Y) ** 2).mean())


def standardised(model):
    return model.coef_ * X.std(0, correction=0).numpy()


def assert_claims_nothing(model, method, objective):
    report = model.report_
    assert (report.gap, report.converged, report.solver, model.exact) == (None, False, "autograd", False)
    assert method in report.message
    assert report.objective == pytest.approx(objective, rel=1e-6)


class OwnMse(Ridge):
    def training_step(self, batch, batch_idx):
        x, y = batch
        return F.mse_loss(self(x).squeeze(-1), y)


class Stiff(Lasso):
    def training_step(self, batch, batch_idx=0):
        w = self.penalised_weights()[0]
        return super().training_step(batch, batch_idx) + 6000 * (w[2] - 2 * w[3]) ** 2 + 6000 * (w[8] - 5) ** 2


class NonNegative(Ridge):
    def penalty_value(self):
        return 6000 * F.relu(-self.penalised_weights()).square().sum()


class Logs(Ridge):
    def __init__(self, **options):
        super().__init__(**options)
        self.error, self.batches = torchmetrics.MeanSquaredError(), 0

    def training_step(self, batch, batch_idx=0):
        self.log("error", self.error(self(batch[0])[:, 0], batch[1]))
        self.batches += 1
        return super().training_step(batch, batch_idx)


class OwnAdam(Ridge):
    def configure_optimizers(self):
        self.adam = torch.optim.Adam(self.parameters(), lr=0.05)
        return [self.adam], [torch.optim.lr_scheduler.ExponentialLR(self.adam, 0.9)]


# Obeyed


def test_a_hand_written_step_reaches_its_own_optimum(train):
    model = train(OwnMse(alpha=5.0), 1e3 * X.float() + 7, Y.float())
    error = float(((model.predict(1e3 * X + 7) - Y) ** 2).mean())
    assert error < 1.01 * least_squares_with(lambda w: 0)
    assert_claims_nothing(model, "training_step", error)
    assert "no standard errors" in model.summary().note


def test_a_smoothed_cross_entropy_reaches_its_own_optimum(train):
    class Smoothed(LogisticRegression):
        def data_loss(self, x, y, weight=None, offset=None):
            return F.cross_entropy(self(x), y, label_smoothing=0.1)

    x, y = WINE
    z, soft = ((x - x.mean(0)) / x.std(0, correction=0)).numpy(), 0.9 * np.eye(3)[y] + 0.1 / 3
    w = cp.Variable((14, 3))
    scores = np.column_stack([z, np.ones(len(z))]) @ w
    loss = (cp.sum(cp.log_sum_exp(scores, axis=1)) - cp.sum(cp.multiply(soft, scores))) / len(z)
    optimum = cp.Problem(cp.Minimize(loss + 0.005 * cp.sum_squares(w[:13]))).solve(cp.CLARABEL)

    model = train(Smoothed(alpha=0.01), x, y)
    penalty = 0.005 * ((model.coef_ * x.std(0, correction=0).numpy()) ** 2).sum()
    objective = F.cross_entropy(model.to_linear()(x), y, label_smoothing=0.1).item() + penalty
    assert objective < 1.01 * optimum
    assert_claims_nothing(model, "data_loss", objective)


def test_a_stiff_added_term_is_minimised_and_the_lasso_keeps_its_zeros(train):
    def term(w, norm):
        return 6000 * (w[2] - 2 * w[3]) ** 2 + 6000 * (w[8] - 5) ** 2 + 8 * norm(w, 1)

    model = train(Stiff(alpha=8.0))
    objective = squared_error(model) + term(standardised(model), np.linalg.norm)
    assert objective < 1.01 * least_squares_with(lambda w: term(w, cp.norm))
    assert (model.coef_ == 0).any()
    assert_claims_nothing(model, "training_step", objective)


def test_a_stiff_term_with_a_kink_is_minimised():
    model = NonNegative().fit(X, Y)
    assert model.report_.objective < 1.01 * least_squares_with(lambda w: 6000 * cp.sum_squares(cp.neg(w)))
    assert_claims_nothing(
        model, "penalty_value", squared_error(model) + 6000 * (standardised(model).clip(max=0) ** 2).sum()
    )


def test_a_stiff_term_on_more_weights_than_the_subspace_holds():
    class EveryOther(Ridge):
        def penalty_value(self):
            return 1e4 * self.penalised_weights()[:, ::2].square().sum()

    generator = np.random.default_rng(0)
    x = generator.standard_normal((600, 150)) + 2 * generator.standard_normal((600, 1))
    y, z = x @ generator.standard_normal(150), (x - x.mean(0)) / x.std(0)
    ridge = np.diag(1e4 * (np.arange(150) % 2 == 0))
    w = np.linalg.solve(z.T @ z / 600 + ridge, z.T @ y / 600)
    optimum = ((z @ w + y.mean() - y) ** 2).mean() + w @ ridge @ w
    assert EveryOther(solver="autograd", max_iter=10).fit(x, y).report_.objective < 1.01 * optimum


def test_a_parameter_of_the_subclass_trains_too(train):
    class Gaussian(Ridge):
        def __init__(self):
            super().__init__(penalty="none", max_iter=17)
            self.log_variance = torch.nn.Parameter(torch.tensor(7.0))

        def data_loss(self, x, y, weight=None, offset=None):
            return super().data_loss(x, y) / self.log_variance.exp() + self.log_variance

    assert train(Gaussian()).log_variance.item() == pytest.approx(np.log(least_squares_with(lambda w: 0)), abs=0.05)


def test_a_term_that_is_zero_at_a_random_point_is_found_at_the_solution(train):
    class Capped(Ridge):
        def training_step(self, batch, batch_idx=0):
            distance = (self.penalised_weights()[0, [2, 8]] - torch.tensor([24.7, 35.7])).norm()
            return super().training_step(batch, batch_idx) + F.relu(6 - distance) ** 2

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        assert train(Capped(max_iter=2)).report_.gap is None


def test_a_term_that_starts_in_a_later_epoch_is_obeyed(trainer):
    class Late(Ridge):
        def training_step(self, batch, batch_idx=0):
            return (
                super().training_step(batch) + (self.current_epoch >= 2) * 3 * self.penalised_weights().square().sum()
            )

    trainer(max_epochs=12).fit(model := Late(solver="autograd", penalty="none"), DataLoader(TensorDataset(X, Y), 128))
    assert model.report_.objective == pytest.approx(least_squares_with(lambda w: 3 * cp.sum_squares(w)), rel=0.01)
    assert model.report_.gap is None


def test_an_added_term_counts_once_under_adam(train):
    class Added(Ridge):
        def training_step(self, batch, batch_idx=0):
            return super().training_step(batch) + self.penalised_weights().square().sum()

    model = train(
        Added(penalty="none", solver="autograd", max_iter=40, solver_options={"optimizer": "Adam"}), epochs=40
    )
    assert model.report_.objective == pytest.approx(least_squares_with(cp.sum_squares), rel=0.01)


def test_a_step_reads_the_other_keys_of_its_own_batches(trainer):
    class Masked(Ridge):
        def training_step(self, batch):
            return {"loss": (batch["keep"] * (self(batch["x"])[:, 0] - batch["y"]) ** 2).mean()}

    keep = X[:, 1] == 1
    rows = [{"x": x, "y": y, "keep": k} for x, y, k in zip(X, Y, keep, strict=True)]
    trainer(max_epochs=10).fit(model := Masked(), DataLoader(rows, 128))
    best = Ridge(penalty="none").fit(X[keep], Y[keep]).report_.objective
    assert model.evaluate(X[keep], Y[keep])["loss"] < 1.01 * best


def test_a_run_that_ends_too_soon_says_so():
    with pytest.warns(ConvergenceWarning, match="still improving"):
        assert "still improving" in NonNegative(solver="autograd", max_iter=3).fit(X, Y).report_.message


@pytest.mark.parametrize("solver", ["auto", "autograd"])
def test_an_optimizer_and_a_scheduler_of_ones_own_train_and_keep_the_certificate(train, solver):
    model = train(OwnAdam(alpha=0.1, solver=solver, max_iter=30), epochs=30)
    optimum = least_squares_with(lambda w: 0.05 * cp.sum_squares(w))
    assert model.adam.param_groups[0]["lr"] == pytest.approx(0.05 * 0.9**30)
    assert 0 < model.report_.objective - optimum <= model.report_.gap * (1 + 1e-6) < 0.01 * optimum


def test_an_optimizer_of_ones_own_gets_the_gradient_of_the_step(train):
    class OneStep(Lasso):
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1e-5)

    start = Lasso(alpha=1.0).calibrate(X[:99], Y[:99])
    start.training_step((X[:99], Y[:99])).backward()
    model = train(OneStep(alpha=1.0, max_iter=1), X[:99], Y[:99])
    assert_allclose(model.linear.weight.detach(), -1e-5 * start.linear.weight.grad)


def test_manual_optimisation_trains(trainer):
    class Manual(OwnAdam):
        automatic_optimization = False

        def training_step(self, batch):
            self.optimizers().zero_grad()
            self.manual_backward(F.l1_loss(self(batch[0])[:, 0], batch[1]))
            self.optimizers().step()

    trainer(max_epochs=10).fit(model := Manual(), DataLoader(TensorDataset(X, Y), 128))
    assert_claims_nothing(model, "training_step", model.evaluate(X, Y)["mae"])
    assert model.report_.objective < 46


# Unchanged


@pytest.mark.parametrize("solver", ["auto", "cd", "autograd"])
def test_a_step_that_only_logs_changes_nothing(train, solver):
    with warned():
        model = train(Logs(solver=solver, max_iter=4))
    stock = train(Ridge(solver=solver, max_iter=4))
    assert_array_equal(model.coef_, stock.coef_)
    assert model.report_ == stock.report_


def test_the_checks_leave_no_trace_on_the_model_or_the_random_numbers(trainer):
    loader, before = Batches(X, Y, batch_size=128, shuffle=True, seed=0), torch.get_rng_state()
    trainer(max_epochs=3).fit(model := Logs(solver="autograd"), loader)
    assert model.batches == 12
    assert model.error.total == 3 * len(Y)
    assert torch.equal(before, torch.get_rng_state())


def test_hooks_need_not_call_super(trainer):
    class Hooked(Lasso):
        on_train_batch_start = on_train_batch_end = on_train_epoch_end = on_validation_epoch_end = lambda *_: None

    run, loader = trainer(), DataLoader(TensorDataset(X, Y), 128)
    callbacks = list(run.callbacks)
    run.fit(model := Hooked(alpha=1.0), loader, loader)
    assert model.report_.converged
    assert {"loss/train", "loss/val", "objective/gap"} <= run.callback_metrics.keys()
    assert run.callbacks == callbacks


def test_the_mean_of_the_steps_is_j_whatever_the_weights_of_a_batch():
    (x, y), weight = WINE, torch.arange(178.0) ** 2
    model = LogisticRegression(alpha=0.1, class_weight="balanced").fit(x, y, weight)
    steps = [
        model.training_step(batch).item() for batch in zip(x.split(89), y.split(89), weight.split(89), strict=True)
    ]
    assert np.mean(steps) == pytest.approx(model.report_.objective, rel=1e-12)


def test_float32_rows_train_on_a_target_near_1e8():
    model = Ridge(solver="autograd", max_iter=15, penalty="none").fit(X.float(), Y + 1e8)
    assert model.report_.objective < 1.01 * least_squares_with(lambda w: 0)


# Reported


@pytest.mark.parametrize(("kind", "method"), [(OwnMse, "training_step"), (OwnAdam, "configure_optimizers")])
def test_a_named_solver_minimises_j_and_names_what_it_cannot_see(train, kind, method):
    with warned(method, "'newton'"):
        model = train(kind(alpha=5.0, solver="newton"))
    assert_allclose(model.coef_, Ridge(alpha=5.0).fit(X, Y).coef_)
    assert model.report_.converged


@pytest.mark.parametrize("solver", ["auto", "autograd"])
@pytest.mark.parametrize("method", ["training_step", "configure_optimizers"])
def test_fit_names_an_override_that_needs_a_trainer(method, solver):
    kind = type("NeedsTrainer", (Ridge,), {method: lambda self, *_: self.trainer.max_epochs})
    with warned(method, "Trainer"):
        model = kind(solver=solver, max_iter=3).fit(X, Y)
    assert_array_equal(model.coef_, Ridge(solver=solver, max_iter=3).fit(X, Y).coef_)


@pytest.mark.parametrize("solver", ["auto", "autograd"])
@pytest.mark.parametrize("method", ["forward", "objective"])
def test_forward_and_objective_serve_the_caller(train, method, solver):
    kind = type("Squashed", (Ridge,), {method: lambda self, *given: getattr(Ridge, method)(self, *given).sigmoid()})
    with warned(method, "data_loss"):
        model = train(kind(solver=solver, max_iter=3))
    assert_array_equal(model.coef_, train(Ridge(solver=solver, max_iter=3)).coef_)


def test_a_bug_in_the_step_is_raised_and_fit_leaves_the_model_as_it_was():
    class Wrong(Ridge):
        def penalty_value(self):
            return self.penalised_weights() @ torch.ones(3)

    with pytest.raises(RuntimeError, match="size mismatch"):
        (model := Wrong()).fit(X, Y)
    assert not model.has_layer


def test_a_step_that_returns_nothing_is_refused(trainer):
    kind = type("Silent", (Ridge,), {"training_step": lambda self, batch: None})
    with pytest.raises(InputError, match="returns no loss"):
        trainer().fit(kind(solver="autograd"), DataLoader(TensorDataset(X, Y), 128))


# The default optimizer


def test_a_scheduler_scales_the_default_optimizer(trainer):
    class Halted(Ridge):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            assert isinstance(optimizer, torch.optim.Optimizer)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.0)]

    weights = []
    record = LambdaCallback(on_train_epoch_end=lambda _, model: weights.append(model.coef_))
    trainer(max_epochs=3, callbacks=[record]).fit(Halted(), DataLoader(TensorDataset(X, Y), 128))
    assert weights[0].all()
    assert_array_equal(weights[0], weights[2])


@pytest.mark.parametrize(("kind", "rows"), [(Stiff, (X, Y)), (LogisticRegression, WINE)])
def test_a_compiled_model_trains_as_it_does_uncompiled(trainer, kind, rows):
    models = [kind(alpha=0.1, solver="autograd") for _ in range(2)]
    for model in (models[0], torch.compile(models[1], backend="eager")):
        loader = DataLoader(TensorDataset(*rows), 442)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            trainer(max_epochs=2, num_sanity_val_steps=0).fit(model, loader, loader)
    assert models[0].coef_.any()
    assert_allclose(models[1].coef_, models[0].coef_, rtol=1e-9)


def test_a_run_on_a_step_of_ones_own_resumes_exactly(trainer, tmp_path):
    def run(stop=None, **options):
        stopping = LambdaCallback(
            on_train_epoch_end=lambda run, _: setattr(run, "should_stop", run.current_epoch == stop)
        )
        runner = trainer(max_epochs=6, callbacks=[stopping])
        runner.fit(model := Stiff(alpha=8.0), Batches(X, Y, batch_size=128, shuffle=True, seed=0), **options)
        runner.save_checkpoint(tmp_path / "last.ckpt")
        return model.coef_

    whole, half = run(), run(stop=2)
    assert (whole != half).any()
    assert_array_equal(run(ckpt_path=tmp_path / "last.ckpt"), whole)
