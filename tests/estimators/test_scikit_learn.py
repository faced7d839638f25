"""A program written for scikit-learn's class runs with the import changed."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastem import GaussianMixture
from tests.support import COVARIANCE_TYPES, ONE_OF_EACH, assert_close, bits, problem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def theirs_like(ours):
    names = ("n_components", "covariance_type", "reg_covar", "tol", "max_iter", "warm_start")
    names += ("weights_init", "means_init", "precisions_init")
    return mixture.GaussianMixture(init_params="random", **{n: getattr(ours, n) for n in names})


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("reg_covar", [0, 1e-6, 0.1])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-8), (np.float32, 1e-3)])
def test_ten_iterations_match(covariance_type, reg_covar, dtype, tolerance):
    case = problem(covariance_type, n=17_000, d=5, k=4)
    X, ours = case.X.astype(dtype), case.stepped(10, reg_covar=reg_covar)
    theirs = theirs_like(ours).fit(X)
    names = ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_")
    names += ("lower_bound_", "n_iter_")
    assert_close(ours.fit(X), {name: getattr(theirs, name) for name in names}, tolerance)
    for method in ("predict_proba", "score_samples", "score", "aic", "bic"):
        results = (getattr(model, method)(X) for model in (ours, theirs))
        assert_allclose(*results, rtol=tolerance, atol=tolerance, err_msg=method)
    assert (ours.predict(X) == theirs.predict(X)).mean() >= 1 - tolerance


@pytest.mark.parametrize("tol", [1e-2, 1e-3, 1e-5])
def test_em_stops_at_the_same_iteration(tol):
    case = problem("full")
    ours = case.stepped(1000, tol=tol, reg_covar=1e-6, warm_start=True)
    theirs = theirs_like(ours)
    for _ in range(2):
        assert ours.fit(case.X).n_iter_ == theirs.fit(case.X).n_iter_
        assert ours.converged_
        assert_close(ours, theirs, 1e-8)


@pytest.mark.parametrize("family", ["full", "tied", "categorical", "multinomial", "mixed"])
def test_warm_starts_continue_the_same_path(family):
    case = problem(family)
    warm = case.stepped(2, warm_start=True)
    assert_close(warm.fit(case.X).fit(case.X).fit(case.X), case.stepped(6).fit(case.X))


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_attributes_copied_from_scikit_learn_make_a_model(covariance_type):
    X = problem(covariance_type).X
    theirs = mixture.GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(X)
    ours = GaussianMixture(3, covariance_type=covariance_type)
    for name in ("weights_", "means_", "covariances_", "precisions_cholesky_"):
        setattr(ours, name, getattr(theirs, name))
    assert_allclose(ours.score_samples(X), theirs.score_samples(X), rtol=1e-12)


@pytest.mark.filterwarnings("ignore::fastem.DegenerateFitWarning")
@parametrize_with_checks([GaussianMixture()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline_finds_the_clusters():
    X = np.random.default_rng(0).normal(np.tile([0, 10], 150)[:, None], size=(300, 2))
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(random_state=0))
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 2]}, cv=3).fit(X)
    assert search.best_estimator_[-1].n_components == 2
    labels = search.predict(X)
    assert_array_equal(labels, np.tile([labels[0], 1 - labels[0]], 150))


@pytest.mark.parametrize("family", ONE_OF_EACH)
def test_clone_and_pickle(family):
    case = problem(family, d=5, k=2)
    model = case.unstarted(random_state=0).fit(case.X)
    copy = pickle.loads(pickle.dumps(model))
    assert bits(copy) == bits(model)
    assert_array_equal(copy.score_samples(case.X), model.score_samples(case.X))
    with pytest.raises(NotFittedError):
        clone(model).predict(case.X)
    assert bits(clone(model).fit(case.X)) == bits(model)


@pytest.mark.parametrize("algorithm", ["auto", "em", "hard"])
def test_running_out_of_iterations_warns(algorithm):
    case = problem("full")
    with pytest.warns(ConvergenceWarning):
        model = case.started(algorithm=algorithm, max_iter=2).fit(case.X)
    assert (model.converged_, model.n_iter_) == (False, 2)
    assert model.log_likelihood_ == pytest.approx(model.score(case.X) * len(case.X), rel=1e-12)
