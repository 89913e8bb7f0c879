"""Sharded rows give the results of one process: with uneven shards, an empty one, and a class that one never sees."""

import numpy as np
import pytest
import torch
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from lightning.pytorch import LightningDataModule
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import average_precision_score, roc_auc_score
from torch.utils import data

import torchlin
from tests.distributed.threads import in_ranks, uneven
from tests.reference import CLASSIFICATION, REGRESSION, Case, make_data
from torchlin import InputError
from torchlin.data import Batches
from torchlin.data.arrays import TrainingData
from torchlin.data.foreign_module import ForeignDataModule
from torchlin.data.loaders import read_rows
from torchlin.data.shards import counted_rows, gather_shard
from torchlin.metrics import Scored, classification_metrics
from torchlin.models.fitting import fit as fit_rows
from torchlin.models.scoring import scored


def shard(comm, X, y, weight=None, groups=None):
    own = uneven(comm, len(y))
    return TrainingData(X[own], y[own], *(v if v is None else v[own] for v in (weight, groups)), comm=comm)


def sorted_data(loss, **shape):
    X, y = make_data(loss, **shape)
    order = np.argsort(y, kind="stable")
    return X[order], y[order], np.random.default_rng(0).integers(0, 4, len(y)).astype(float)


def check_fit(case, **options):
    whole = case.fit(**options)
    models = in_ranks(lambda comm: fit_rows(case.model(**options), shard(comm, case.X, case.y, case.weight)), 3)
    for model in models:
        assert_array_equal(model.coef_, models[0].coef_)
    report, objective = models[0].report_, case.objective(models[0].coef_, models[0].intercept_)
    assert report.converged
    assert report.objective == pytest.approx(objective, rel=1e-8)
    assert objective - report.gap <= whole.report_.objective * (1 + 1e-12)
    assert objective == pytest.approx(whole.report_.objective, rel=1e-6)


@pytest.mark.parametrize("penalty", ["none", "l2", "l1"])
@pytest.mark.parametrize("loss", REGRESSION + CLASSIFICATION)
def test_every_loss_and_penalty_reaches_the_same_optimum(loss, penalty):
    X, y, weight = sorted_data(loss, classes=3)
    check_fit(Case(X, y, loss, penalty, weight=weight))


@pytest.mark.parametrize(
    ("loss", "penalty", "solver", "shape"),
    [
        ("logistic", "l2", "newton", {"rows": 40_000}),  # a Hessian from a sample
        ("absolute", "l2", "newton", {"rows": 40_000}),  # smoothing, on the rows near the kink
        ("logistic", "l2", "lbfgs", {"classes": 4}),
        ("mse", "l2", "gd", {}),
        ("mse", "l2", "closed_form", {"rows": 30, "columns": 320}),
        ("mse", "l1", "cd", {"rows": 30, "columns": 320}),
        ("hinge", "l2", "auto", {"rows": 30, "columns": 320}),
        ("logistic", "l2", "auto", {"rows": 60, "columns": 1100, "density": 0.1}),
        ("logistic", "l1", "auto", {"rows": 200, "columns": 1100, "density": 0.1}),
        ("squared_hinge", "l2", "auto", {"rows": 2100, "columns": 2200, "density": 0.01}),  # dual ascent
    ],
)
def test_every_method_reaches_the_same_optimum(loss, penalty, solver, shape):
    X, y, weight = sorted_data(loss, **shape)
    check_fit(Case(X, y, loss, penalty, weight=weight), solver=solver)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (lambda: torchlin.Lasso(alpha="cv", alphas=20), "alpha_"),
        (lambda: torchlin.Lasso(alpha="cv", alphas=20, cv_split="shuffled"), "alpha_"),
        (lambda: torchlin.LogisticRegression(alpha="cv", alphas=5, cv=3, class_weight="balanced"), "alpha_"),
        (lambda: torchlin.Lasso(loss="huber"), "delta_"),
        (lambda: torchlin.LinearRegression(), "coef_"),
    ],
)
def test_what_is_chosen_from_the_rows_is_chosen_from_all(model, name):
    X, y, weight = sorted_data(model().settings.loss)
    X[:, 0] += 1e9
    whole, part = model().fit(X, y, weight), in_ranks(lambda comm: fit_rows(model(), shard(comm, X, y, weight)), 3)[1]
    assert_allclose(getattr(part, name), getattr(whole, name), rtol=1e-6)
    assert_allclose(part.summary().table, whole.summary().table, rtol=1e-3, atol=1e-9)
    if name == "alpha_":
        assert_allclose(part.cv_results_["fold_losses"], whole.cv_results_["fold_losses"], rtol=1e-4)


@pytest.mark.parametrize(("loss", "classes"), [("mse", 2), ("logistic", 2), ("logistic", 3)])
def test_metrics_are_those_of_all_rows(loss, classes):
    X, y, weight = sorted_data(loss, classes=classes)
    model = Case(X, y, loss, "l2").fit()
    for measured in in_ranks(
        lambda comm: model.target_kind.measure(model, scored(model, shard(comm, X, y, weight))), 3
    ):
        assert measured == pytest.approx(model.evaluate(X, y, weight), rel=1e-12)


def test_a_ranking_of_many_rows_is_close_and_its_traffic_is_bounded():
    generator = np.random.default_rng(0)
    y = generator.random(300_000) < 0.3
    scores = generator.standard_normal(len(y)) + y

    def measure(comm):
        own = uneven(comm, len(y))
        found = classification_metrics(Scored(scores[own, None], y[own].astype(int), comm=comm))
        return found, max(comm.sent)

    found, longest = in_ranks(measure, 3)[0]
    assert found["auroc"] == pytest.approx(roc_auc_score(y, scores), abs=1e-6)
    assert found["average_precision"] == pytest.approx(average_precision_score(y, scores), abs=1e-4)
    assert longest <= 8 * 2**15


def test_the_ranking_of_many_classes_is_exact_while_each_has_few_rows():
    generator = np.random.default_rng(0)
    y = generator.integers(0, 40, 8000)
    scores = (generator.standard_normal((8000, 40)) + np.eye(40)[y]).round(decimals=1)
    found = in_ranks(lambda t: classification_metrics(Scored(scores[uneven(t, 8000)], y[uneven(t, 8000)], comm=t)), 3)
    assert found[0] == pytest.approx(classification_metrics(Scored(scores, y)), rel=1e-12)


@pytest.mark.parametrize("loss", ["mse", "logistic", "huber"])
def test_messages_do_not_grow_with_the_rows(loss):
    def longest(rows):
        X, y, _ = sorted_data(loss, rows=rows)
        return in_ranks(
            lambda comm: (fit_rows(Case(X, y, loss, "l2").model(), shard(comm, X, y)), max(comm.sent))[1], 3
        )[0]

    assert longest(200) == longest(50_000) <= 8**2


def test_a_quantile_of_shards_is_exact():
    values, weights = np.random.default_rng(0).integers(0, 5000, (2, 20_001)).astype(float)
    found = in_ranks(
        lambda t: t.quantile(values[uneven(t, 20_001)], weights[uneven(t, 20_001)], 0.3 * weights.sum()), 3
    )
    assert found == [np.quantile(values, 0.3, weights=weights, method="inverted_cdf")] * 3


def test_a_bad_value_in_one_shard_is_named_in_all():
    X, y, _ = sorted_data("mse")
    X[-1, 2] = np.nan

    def fit(comm):
        with pytest.raises(InputError, match="NaN at row 119, column 2"):
            fit_rows(torchlin.Ridge(), shard(comm, X, y))

    in_ranks(fit, 3)


ROWS = torch.arange(11.0)[:, None], torch.arange(11.0)


class Stream(data.IterableDataset):
    def __init__(self, positions):
        self.positions = positions

    def __iter__(self):
        return ((ROWS[0][i], ROWS[1][i]) for i in self.positions)


class Subclass(data.DistributedSampler):
    pass


class Rewritten(data.DistributedSampler):
    def __iter__(self):
        return iter(list(super().__iter__()))


def sampled(sampler):
    return data.DataLoader(data.TensorDataset(*ROWS), 4, sampler=sampler)


@pytest.mark.filterwarnings("ignore:The processes' data sets differ")
@pytest.mark.parametrize(
    ("loader", "is_common"),
    [
        (lambda comm: data.DataLoader(data.TensorDataset(*ROWS), 4, shuffle=True, drop_last=True), True),
        (lambda comm: data.DataLoader(list(zip(*ROWS, strict=True)), 4), False),
        (
            lambda t: data.DataLoader(s := data.TensorDataset(*ROWS), 4, sampler=data.DistributedSampler(s, 3, t.rank)),
            False,
        ),
        (lambda comm: data.DataLoader(data.TensorDataset(*(part[comm.rank :: 3] for part in ROWS)), 4), True),
        (lambda comm: data.DataLoader(Stream(range(11)), 4), True),
        (lambda comm: data.DataLoader(Stream(np.random.default_rng(comm.rank).permutation(11)), 4), True),
        (lambda comm: data.DataLoader(Stream(range(11)[uneven(comm, 11)]), 4), True),
        (lambda comm: Batches(*ROWS, batch_size=4, shuffle=True, seed=0), True),
        (lambda comm: sampled(Subclass(range(11), 3, comm.rank)), False),
        (lambda comm: sampled(Rewritten(range(11), 3, comm.rank)), True),
        (lambda comm: sampled(range(comm.rank, 11, 3)), True),
        (lambda comm: sampled(DistributedSamplerWrapper(data.SubsetRandomSampler(range(11)), 3, comm.rank)), True),
    ],
)
def test_each_row_of_a_loader_is_in_one_shard(loader, is_common):
    shards = in_ranks(lambda comm: gather_shard(loader(comm), None, comm, is_common), 3)
    assert sorted(np.concatenate([rows.target for rows in shards])) == list(range(11))
    assert all(np.array_equal(rows.features[:, 0], rows.target) and len(rows.target) < 11 for rows in shards)


def test_data_sets_of_one_length_are_told_apart_from_one_that_is_augmented():
    def targets(dataset):
        shards = in_ranks(lambda comm: gather_shard(data.DataLoader(dataset(comm), 4), None, comm, True), 3)
        return sorted(np.concatenate([rows.target for rows in shards]))

    class Augmented(data.TensorDataset):
        def __getitem__(self, row):
            return ROWS[0][row] + torch.rand(1), ROWS[1][row]

    assert targets(lambda comm: Augmented(*ROWS)) == list(range(11))
    with pytest.warns(UserWarning, match="data sets differ"):
        assert targets(lambda comm: data.TensorDataset(ROWS[0] + comm.rank, ROWS[1])) == sorted([*range(11)] * 3)


def test_rows_that_are_compared_between_processes_are_read_alone():
    assert read_rows(sampled(None), None, (range(0, 11, 5), None)).target.tolist() == [0, 5, 10]


def test_a_validation_sampler_that_differs_between_processes_draws_a_warning():
    def count(comm):
        sampler = DistributedSamplerWrapper(np.roll(np.arange(11), comm.rank).tolist(), 3, comm.rank)
        return counted_rows(sampled(sampler), None, None, comm)

    with pytest.warns(UserWarning, match="another order in each process"):
        in_ranks(count, 3)


def test_a_configs_data_module_may_shard_its_own_rows():
    class Theirs(LightningDataModule):
        def train_dataloader(self):
            return data.DataLoader(Stream(range(self.rank, 11, 3)), 4)

    def targets(comm):
        module = ForeignDataModule(Theirs(), None, "regression")
        module.comm, module.theirs.rank = comm, comm.rank
        module.setup()
        return module.rows_of("train").target

    assert sorted(np.concatenate(in_ranks(targets, 3))) == list(range(11))


def test_all_processes_get_as_many_batches():
    def batches(comm):
        own = (part[uneven(comm, 11)] for part in ROWS)
        return [y.tolist() for _, y in Batches(*own, batch_size=3, shuffle=True, seed=0, team=comm)]

    steps = [[y for batch in step for y in batch] for step in zip(*in_ranks(batches, 3), strict=True)]
    assert sorted(y for step in steps for y in step) == list(range(11))
    assert [len(step) for step in steps] == [2, 3, 2, 4]
