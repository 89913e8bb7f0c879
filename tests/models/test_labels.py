"""Several labels, probabilities, smoothing and ignored rows, against torch's losses and scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, metrics
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import torchlin
from tests.distributed.threads import in_ranks, uneven
from torchlin import InputError, LinearClassifier
from torchlin.analysis import cross_validate
from torchlin.data import ArrayDataModule
from torchlin.data.arrays import TrainingData
from torchlin.integrations.export import write_onnx
from torchlin.integrations.sklearn import Classifier
from torchlin.models import fitting, scoring

pytestmark = pytest.mark.filterwarnings("ignore::torchlin.OverfitWarning")


def rows(form, classes=3, count=200, width=5):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(count, width))
    scores = X @ generator.normal(size=(width, classes)) * (5 / width) ** 0.5 + generator.gumbel(size=(count, classes))
    return X, {
        "labels": scores.argmax(axis=1),
        "ignored": np.where(np.arange(count) % 3 == 0, -100, scores.argmax(axis=1)),
        "probabilities": scipy.special.softmax(scores, axis=1),
        "several": (scores > 1).astype(int),
    }[form]


def torch_loss(scores, y, form, smoothing=0.0):
    y = torch.tensor(y)
    if form == "several":
        target = (1 - smoothing) * y.double() + smoothing / 2
        return functional.binary_cross_entropy_with_logits(scores, target) * y.shape[1]
    logits = torch.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores
    return functional.cross_entropy(logits, y, label_smoothing=smoothing)


def torch_optimum(X, y, form, smoothing, alpha, outputs):
    layer = torch.nn.Linear(X.shape[1], outputs, dtype=torch.float64)
    optimizer = torch.optim.LBFGS(layer.parameters(), 1, 500, None, 1e-12, 1e-15, line_search_fn="strong_wolfe")

    def objective():
        optimizer.zero_grad()
        value = torch_loss(layer(torch.tensor(X)), y, form, smoothing) + alpha / 2 * layer.weight.square().sum()
        value.backward()
        return value

    optimizer.step(objective)
    return objective().item()


FORMS = [("labels", 0.1), ("ignored", 0.0), ("ignored", 0.2), ("probabilities", 0.0), ("probabilities", 0.1)]
FORMS += [("several", 0.0), ("several", 0.1)]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("form", "smoothing"), FORMS)
@pytest.mark.parametrize("alpha", [0.0, 0.03])
def test_the_objective_is_torchs_and_the_gap_is_never_too_small(form, smoothing, classes, alpha):
    X, y = rows(form, classes)
    options = {"alpha": alpha, "label_smoothing": smoothing, "ignore_index": -100, "standardize": False}
    model = LinearClassifier(**options).fit(X, y)
    loss = torch_loss(torch.tensor(model.scores(X)), y, form, smoothing).item()
    optimum = torch_optimum(X, y, form, smoothing, alpha, len(model.coef_))
    assert model.report_.converged
    assert model.evaluate(X, y)["loss"] == pytest.approx(loss, rel=1e-12)
    assert model.report_.objective == pytest.approx(loss + alpha / 2 * np.sum(model.coef_**2), rel=1e-12)
    assert model.objective(torch.tensor(X), torch.tensor(y)).item() == pytest.approx(model.report_.objective, rel=1e-12)
    assert model.report_.objective == pytest.approx(optimum, rel=1e-6)
    early = [LinearClassifier(**options, solver="gd", max_iter=steps).fit(X, y).report_ for steps in (1, 5, 40)]
    bounds = [report.objective - report.gap for report in early if report.gap is not None]
    assert 0.9 * optimum < max(bounds) <= optimum + 1e-12


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("form", ["probabilities", "several"])
@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "l1"},
        {"penalty": "elasticnet", "solver": "cd"},
        {"solver": "lbfgs"},
        {"solver": "saga", "max_iter": 300},
        {"solver": "autograd", "max_iter": 60},
    ],
    ids=str,
)
def test_other_penalties_and_solvers_reach_the_optimum_of_the_rows_that_probabilities_stand_for(form, classes, options):
    X, y = rows(form, classes)
    model = LinearClassifier(alpha=0.02, **options).fit(scipy.sparse.csr_array(X), y)
    plain = LinearClassifier(alpha=0.02, penalty=options.get("penalty", "l2"))
    if form == "several":
        optimum = sum(plain.fit(X, column).report_.objective for column in y.T)
    else:
        optimum = plain.fit(X.repeat(classes, 0), np.tile(range(classes), len(X)), y.ravel()).report_.objective
    assert model.report_.objective == pytest.approx(optimum, rel=2e-6 if model.exact else 2e-3)
    assert model.report_.objective - model.report_.gap <= optimum + 1e-12


@pytest.mark.parametrize(("form", "smoothing"), [("labels", 0.1), ("several", 0.0), ("several", 0.1)])
@pytest.mark.parametrize("density", [1.0, 0.02])
def test_wide_rows_converge(form, smoothing, density):
    X, y = rows(form, count=1200, width=1500)
    X = X if density == 1 else scipy.sparse.csr_array(X * (abs(X) > 2.33))
    model = LinearClassifier(alpha=0.01, label_smoothing=smoothing, standardize=False).fit(X, y)
    loss = torch_loss(torch.tensor(model.scores(X)), y, form, smoothing).item()
    assert model.report_.converged
    assert model.report_.objective == pytest.approx(loss + 0.005 * np.sum(model.coef_**2), rel=1e-10)


def test_several_labels_have_the_weights_and_the_metrics_of_one_scikit_learn_fit_each():
    X, Y = rows("several", 4)
    model = LinearClassifier(alpha=0.01, standardize=False, tol=1e-12).fit(X, Y)
    peers = [linear_model.LogisticRegression(C=1 / (0.01 * len(X)), tol=1e-12).fit(X, column) for column in Y.T]
    assert_allclose(model.coef_, np.vstack([peer.coef_ for peer in peers]), atol=1e-5)
    assert_allclose(model.predict_proba(X), np.column_stack([p.predict_proba(X)[:, 1] for p in peers]), atol=1e-5)
    assert_array_equal(predicted := model.predict(X), np.column_stack([peer.predict(X) for peer in peers]))
    assert_array_equal(Classifier(alpha=0.01, standardize=False).fit(X, Y).predict(X), predicted)
    for weight, far in ((None, 1), (None, 100), (np.arange(len(X)) % 4, 1)):
        found, predicted = model.evaluate(far * X, Y, weight), model.predict(far * X)
        assert found | {"loss": 0} == pytest.approx(
            {
                "loss": 0,
                "mean_average_precision": metrics.average_precision_score(
                    Y, model.scores(far * X), sample_weight=weight
                ),
                "micro_f1": metrics.f1_score(Y, predicted, average="micro", sample_weight=weight),
                "macro_f1": metrics.f1_score(Y, predicted, average="macro", sample_weight=weight),
                "subset_accuracy": metrics.accuracy_score(Y, predicted, sample_weight=weight),
            }
        )
        expected = metrics.multilabel_confusion_matrix(Y, predicted, sample_weight=weight)
        assert_array_equal(model.confusion_matrix(far * X, Y, weight), expected)


@pytest.mark.parametrize("robust", [False, True])
def test_each_of_several_labels_has_the_standard_errors_of_its_own_fit(robust):
    X, Y = rows("several")
    table = LinearClassifier(penalty="none", tol=1e-12).fit(X, Y).summary(robust=robust).table
    for k, column in enumerate(Y.T):
        alone = LinearClassifier(penalty="none", tol=1e-12).fit(X, column).summary(robust=robust).table
        assert_allclose(table.loc[k].std_error, alone.std_error, rtol=1e-5)


def test_the_shared_threshold_has_the_best_micro_f1():
    X, Y = rows("several")
    model = LinearClassifier(loss="hinge").fit(X, Y).tune_threshold(X, Y)
    precision, recall, _ = metrics.precision_recall_curve(Y.ravel(), model.scores(X).ravel())
    assert model.evaluate(X, Y)["micro_f1"] == pytest.approx((2 * precision * recall / (precision + recall)).max())
    assert_array_equal(
        LinearClassifier(threshold=0.2).fit(X, Y).predict(X), LinearClassifier().fit(X, Y).predict_proba(X) > 0.2
    )


@pytest.mark.parametrize("options", [{}, {"penalty": "l1"}, {"alpha": "auto"}, {"alpha": "cv", "alphas": 5}], ids=str)
def test_a_label_that_no_row_has_is_named_and_leaves_the_others_alone(options):
    X, Y = rows("several")
    frame = pd.DataFrame(np.column_stack([Y, 0 * Y[:, 0]]), columns=["c", "b", "a", "never"])
    with pytest.warns(UserWarning, match='agree on the label "never"') as caught:
        model = LinearClassifier(**options).fit(X, frame)
    assert len(caught) == 1
    alone = LinearClassifier(**options | {"alpha": model.alpha_}).fit(X, Y)
    assert model.report_.converged
    assert model.predict_proba(X)[:, 3].max() < 1e-5
    assert_allclose(model.predict_proba(X)[:, :3], alone.predict_proba(X), atol=3e-3)
    assert model.evaluate(X, frame[["never", "a", "b", "c"]]) == pytest.approx(alone.evaluate(X, Y), abs=1e-2)


def test_the_form_of_the_target_decides_unless_multilabel_does():
    X, y = rows("labels")
    one_hot, model = np.eye(3)[y], LinearClassifier(loss="hinge")
    assert model.fit(X, rows("several")[1]).predict(X).shape == (200, 3)
    assert_array_equal(model.fit(X, one_hot).coef_, LinearClassifier(loss="hinge").fit(X, y[:, None]).coef_)
    assert model.predict(X).shape == (200,)
    assert LinearClassifier(multilabel=True).fit(X, one_hot).predict(X).shape == (200, 3)
    named = LinearClassifier().fit(X, pd.DataFrame(one_hot, columns=["owl", "cat", "dog"]))
    labels = np.array(["owl", "cat", "dog"])[y]
    assert named.evaluate(X, labels)["accuracy"] == np.mean(named.predict(X) == labels) > 0.6


@pytest.mark.parametrize("classes", [2, 3])
def test_labels_and_probabilities_can_judge_each_others_model(classes):
    (X, y), (_, shares) = rows("labels", classes), rows("probabilities", classes)
    for trained, form, judged in ((y, "probabilities", shares), (shares, "labels", y)):
        model = LinearClassifier().fit(X, trained)
        expected = torch_loss(torch.tensor(model.scores(X)), judged, form).item()
        assert model.evaluate(X, judged)["loss"] == pytest.approx(expected, rel=1e-12)
        assert model.data_loss(torch.tensor(X), torch.tensor(judged)).item() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("form", ["labels", "probabilities"])
def test_class_weights_multiply_torchs_terms(form):
    X, y = rows(form)
    weight, model = (
        torch.tensor([1.0, 5.0, 0.5]).double(),
        LinearClassifier(class_weight={1: 5, 2: 0.5}, label_smoothing=0.1),
    )
    scores = torch.tensor(model.fit(X, y).scores(X))
    total = functional.cross_entropy(scores, torch.tensor(y), weight, reduction="sum", label_smoothing=0.1)
    even = functional.cross_entropy(0 * scores, torch.tensor(y), weight, reduction="sum", label_smoothing=0.1)
    assert model.evaluate(X, y)["loss"] == pytest.approx(float(total / even * np.log(3)), rel=1e-12)
    assert model.objective(torch.tensor(X), torch.tensor(y)).item() == pytest.approx(model.report_.objective, rel=1e-12)


@pytest.mark.parametrize("options", [{}, {"alpha": "auto"}, {"class_weight": "balanced"}, {"penalty": "none"}], ids=str)
def test_ignored_rows_count_nowhere(options):
    X, y = rows("ignored", 2)
    X[y < 0] *= 1000
    with pytest.warns(UserWarning, match="-100 are left out"):
        model = LinearClassifier(**options).fit(X, y)
    without = LinearClassifier(**options).fit(X[y >= 0], y[y >= 0])
    assert model.classes_.tolist() == [0, 1]
    assert_allclose(model.summary().table, without.summary().table, rtol=1e-3, atol=1e-6)
    assert model.evaluate(X, y) == pytest.approx(without.evaluate(X[y >= 0], y[y >= 0]), rel=1e-4)
    assert_array_equal(model.confusion_matrix(X, y), without.confusion_matrix(X, y))


@pytest.mark.parametrize(
    ("labels", "ignore_index", "classes"),
    [
        ([-100, 100], "auto", [-100, 100]),
        ([-100, 0], "auto", [-100, 0]),
        ([-100, 1, 2], "auto", [-100, 1, 2]),
        ([-100, 0, 1], None, [-100, 0, 1]),
        ([255, 1, 2], 255, [1, 2]),
    ],
)
def test_other_labels_stay_classes(labels, ignore_index, classes):
    X, y = rows("labels", len(labels))
    model = LinearClassifier(ignore_index=ignore_index).fit(X, np.take(labels, y))
    assert model.classes_.tolist() == classes
    assert model.confusion_matrix(X, np.take(labels, y)).sum() == np.isin(np.take(labels, y), classes).sum()


def test_format_1_keeps_minus_100_as_a_class(request):
    fixtures = request.path.parents[1] / "fixtures"
    assert torchlin.load(fixtures / "format_1_classification.ckpt").arguments["ignore_index"] is None
    assert torchlin.load(fixtures / "format_2_classification.ckpt").arguments["ignore_index"] == "auto"


@pytest.mark.parametrize(("form", "smoothing"), [FORMS[k] for k in (1, 3, 5)])
def test_a_head_gives_torchs_loss(form, smoothing):
    X, y = rows(form)
    head, x = (
        LinearClassifier(in_features=5, num_classes=3, penalty="none", multilabel=form == "several"),
        torch.tensor(X),
    )
    torch.nn.init.normal_(head.double().linear.weight)
    assert head.objective(x, torch.tensor(y)).item() == pytest.approx(torch_loss(head(x), y, form).item(), rel=1e-12)


@pytest.mark.parametrize("solver", ["auto", "autograd"])
@pytest.mark.parametrize(("form", "smoothing"), [FORMS[k] for k in (2, 3, 5)])
def test_a_trainer_reaches_the_same_optimum_and_its_checkpoint_keeps_the_form(
    trainer, tmp_path, form, smoothing, solver
):
    X, y = rows(form)
    y = np.sort(y) if form == "ignored" else y  # so that some batches have no row that counts, and some no other
    options = {"alpha": 0.02, "label_smoothing": smoothing, "ignore_index": -100}
    model, run = LinearClassifier(**options, solver=solver), trainer(max_epochs=25)
    loader = DataLoader(TensorDataset(torch.tensor(X), torch.tensor(y)), 50)
    run.fit(model, loader, loader)
    assert model.report_.objective == pytest.approx(LinearClassifier(**options).fit(X, y).report_.objective, rel=5e-3)
    assert run.callback_metrics["loss/val"].item() == pytest.approx(model.evaluate(X, y)["loss"])
    steps = [model.training_step(batch).item() for batch in loader]
    assert np.mean(steps) == pytest.approx(model.report_.objective)
    run.save_checkpoint(tmp_path / "model.ckpt")
    write_onnx(model, tmp_path / "model.onnx")  # it checks its graph against the model
    for copy in (torchlin.load(tmp_path / "model.ckpt"), pickle.loads(pickle.dumps(model))):
        assert copy.evaluate(X, y) == model.evaluate(X, y)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
@pytest.mark.parametrize(("form", "smoothing"), [FORMS[k] for k in (0, 3, 5)])
def test_cross_validation_gives_the_losses_of_separate_fits(form, smoothing, penalty):
    X, y = rows(form)
    folds, alphas = [(np.arange(100), np.arange(100, 200)), (np.arange(100, 200), np.arange(100))], [0.1, 0.01]
    options = {"penalty": penalty, "label_smoothing": smoothing}
    model = LinearClassifier(alpha="cv", alphas=alphas, cv=folds, **options).fit(X, y)
    expected = [
        [LinearClassifier(alpha=a, **options).fit(X[t], y[t]).evaluate(X[v], y[v])["loss"] for t, v in folds]
        for a in alphas
    ]
    assert_allclose(model.cv_results_["fold_losses"], expected, rtol=2e-3)
    assert 1e-5 < LinearClassifier(alpha="auto", **options).fit(X, y).alpha_ < 0.3


@pytest.mark.parametrize("form", ["ignored", "probabilities", "several"])
def test_shards_and_pieces_give_the_fit_of_all_rows(form):
    X, y = rows(form)
    options = {"alpha": "cv", "alphas": 4, "ignore_index": -100}
    whole = LinearClassifier(**options).fit(X, y)

    def work(comm):
        data = TrainingData(X[uneven(comm, len(y))], y[uneven(comm, len(y))], comm=comm)
        model = fitting.fit(LinearClassifier(**options), data)
        return model.target_kind.measure(model, scoring.scored(model, data))

    for found in in_ranks(work, 3):
        assert found == pytest.approx(whole.evaluate(X, y), abs=1e-3)
    pieces = LinearClassifier(**options).partial_fit(X[:80], y[:80]).partial_fit(X[80:], y[80:])
    assert pieces.report_.objective == pytest.approx(whole.report_.objective, rel=2e-6)


def test_a_split_keeps_the_rarest_label_in_training():
    X, Y = rows("several")
    Y[:, 2] = np.arange(len(Y)) == 7
    for seed in range(8):
        data = ArrayDataModule(X, Y, val_fraction=0.4, test_fraction=0.4, seed=seed, task="classification")
        data.setup()
        assert 7 in data.rows["train"]


@pytest.mark.parametrize("form", ["ignored", "probabilities"])
def test_an_analysis_takes_one_class_per_row(form):
    X, y = rows(form)
    model = LinearClassifier(alpha=0.01, ignore_index=-100)
    assert 0 < cross_validate(model, X, y).val["loss"].mean() - model.fit(X, y).evaluate(X, y)["loss"] < 0.2
    with pytest.raises(InputError, match="several labels"):
        cross_validate(model, *rows("several"))


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({}, lambda Y: 2 * Y, r"holds 2 at row \d+, column \d"),
        ({}, lambda Y: np.where(np.eye(*Y.shape) > 0, -100, Y), "whole rows only"),
        ({}, lambda Y: 0.9 * Y, "sums to .* multilabel=True"),
        ({"multilabel": False}, lambda Y: Y, "class probabilities sum to 1"),
        ({"multilabel": True}, lambda Y: Y[:, 0], "a column of y per label"),
        ({"class_weight": "balanced"}, lambda Y: Y, "class_weight is for one class per row"),
        ({"num_classes": 4}, lambda Y: Y, "y has 3 columns"),
        ({"loss": "hinge"}, lambda Y: np.full(Y.shape, 1 / 3), 'need loss="logistic"'),
        ({"loss": "hinge", "label_smoothing": 0.1}, lambda Y: Y, 'need loss="logistic"'),
        ({"label_smoothing": 1.5}, lambda Y: Y, "between 0 and 1"),
        ({"ignore_index": 0.5}, lambda Y: Y, "whole number"),
        ({}, lambda Y: 0 * Y - 100, "every training row"),
        ({}, lambda Y: 0 * Y + [0.5, 0.5, 0], "gives the class 2 any probability"),
    ],
)
def test_a_bad_target_is_refused_with_its_cause(options, change, message):
    X, Y = rows("several")
    with pytest.raises(InputError, match=message):
        LinearClassifier(**options).fit(X, change(Y))
