import inspect

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from torchlin import InputError, LinearClassifier, LinearRegressor
from torchlin.integrations.sklearn import Classifier, Regressor
from torchlin.models.module import LinearModel

ONLY_FOR_TORCH = {"in_features", "out_features", "num_classes", "batch_keys"}


def defaults(kind):
    return {name: each.default for name, each in inspect.signature(kind).parameters.items() if name != "options"}


@pytest.mark.parametrize(("wrapper", "model"), [(Regressor, LinearRegressor), (Classifier, LinearClassifier)])
def test_the_arguments_and_defaults_are_the_models(wrapper, model):
    arguments = defaults(LinearModel) | defaults(model)
    expected = {name: value for name, value in arguments.items() if name not in ONLY_FOR_TORCH}
    assert defaults(wrapper) == wrapper().get_params() == expected


# Some checks fit separable classes, or weigh one class 10⁷ times another. They judge the predictions, not the proof.
@pytest.mark.filterwarnings("ignore::torchlin.ConvergenceWarning")
@pytest.mark.parametrize("estimator", [Regressor(), Classifier()], ids=repr)
def test_all_of_scikit_learns_checks_pass(estimator):
    check_estimator(estimator, on_skip=None)
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_a_search_over_a_pipeline_scores_as_ridge_does():
    X, y = load_diabetes(return_X_y=True)
    X, y, alphas = X[:300], y[:300], np.array([1e-3, 0.3, 10])
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), estimator), grid, cv=3).fit(X, y)
        for estimator, grid in [(Regressor(), {"regressor__alpha": alphas}), (Ridge(), {"ridge__alpha": 100 * alphas})]
    )
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    best = ours.best_estimator_[-1]
    assert best.alpha_ == alphas[theirs.best_index_]
    assert best.report_.converged


def test_softmax_has_scikit_learns_coefficients_and_scores():
    X, y = load_iris(return_X_y=True)
    ours = Classifier(alpha=1 / len(X), standardize=False).fit(X, y)
    theirs = LogisticRegression(solver="newton-cg", tol=1e-10).fit(X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)
    np.testing.assert_allclose(ours.decision_function(X), X @ ours.coef_.T + ours.intercept_, atol=1e-10)


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
def test_bagging_votes_or_averages_even_if_a_bag_lacks_a_class(loss):
    X, y = load_iris(return_X_y=True)
    X, y = X[:101], np.array(["a", "b", "c"])[y[:101]]
    bag = BaggingClassifier(Classifier(loss=loss, alpha=0.01), n_estimators=8, random_state=0).fit(X, y)
    assert {len(each.classes_) for each in bag.estimators_} == {2, 3}
    assert bag.score(X, y) > 0.98
    np.testing.assert_allclose(bag.predict_proba(X).sum(axis=1), 1)


def test_bagged_regressors_equal_bagged_ridges():
    X, y = load_diabetes(return_X_y=True)
    ours, theirs = (
        BaggingRegressor(estimator, n_estimators=3, random_state=0).fit(X, y).predict(X)
        for estimator in (Regressor(alpha=2 / len(X), standardize=False), Ridge())
    )
    np.testing.assert_allclose(ours, theirs)


def test_only_a_loss_with_probabilities_has_predict_proba():
    X, y = load_iris(return_X_y=True)
    assert hasattr(Classifier(loss="cross_entropy"), "predict_proba")
    assert not hasattr(Classifier(loss="hinge"), "predict_proba")
    fitted = Classifier(loss="squared_hinge").fit(X, y)
    assert not hasattr(fitted.set_params(loss="logistic"), "predict_proba")
    assert hasattr(fitted.fit(X, y), "predict_proba")


@pytest.mark.parametrize("positive", [0, 1])
def test_predictions_and_the_decision_function_follow_the_threshold(positive):
    X, y = load_breast_cancer(return_X_y=True)
    fitted = Classifier(alpha=0.1, threshold=0.1, positive_class=positive).fit(X, y)
    predicted, probability = fitted.predict(X), fitted.predict_proba(X)[:, positive]
    assert ((probability > 0.1) & (probability < 0.5)).any()
    np.testing.assert_array_equal(predicted == positive, probability > 0.1)
    np.testing.assert_array_equal(predicted, fitted.decision_function(X) > 0)


def test_a_threshold_by_name_points_to_a_way_that_works():
    X, y = load_breast_cancer(return_X_y=True)
    with pytest.raises(InputError, match="TunedThresholdClassifierCV"):
        Classifier(threshold="f1").fit(X, y)
    assert (
        TunedThresholdClassifierCV(Classifier(alpha=0.1), scoring="f1", cv=2, thresholds=5).fit(X, y).score(X, y) > 0.9
    )


def test_groups_and_column_names_reach_the_model():
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    options, groups = {"alpha": "cv", "alphas": 5, "cv": GroupKFold(3)}, np.arange(len(X)) % 7
    model = Regressor(**options).fit(X, y, groups=groups).model_
    expected = LinearRegressor(**options).fit(X, y, groups=groups)
    np.testing.assert_allclose(model.cv_results_["fold_losses"], expected.cv_results_["fold_losses"])
    assert model.feature_names == list(X.columns)


def test_a_failed_refit_leaves_no_weights_for_other_columns():
    X, y = load_iris(return_X_y=True, as_frame=True)
    fitted = Classifier().fit(X, y)
    with pytest.raises(InputError, match="one class"):
        fitted.fit(X.iloc[:, ::-1], 0 * y)
    with pytest.raises(NotFittedError):
        fitted.predict(X.iloc[:, ::-1])
