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

from fastem import DegenerateFitWarning, GaussianMixture, load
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


def test_subclasses_may_override_fit_and_the_constructor(tmp_path):
    class Centred(GaussianMixture):
        def __init__(self, n_groups=2):
            super().__init__(n_groups, random_state=0)
            self.n_groups = n_groups

        def fit(self, X, y=None):
            self.centre_ = np.mean(X)
            self.labels_ = self.fit_predict(X - self.centre_)
            return self

    model = Centred().fit(np.array([[-1.0], [0], [1], [19], [21]]))
    assert (model.centre_, model.labels_.tolist()) == (8, [0, 0, 0, 1, 1])
    model.save(tmp_path / "model.npz")
    assert_allclose(load(tmp_path / "model.npz").means_, [[-8], [12]])


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("given", ["covariances_", "precisions_cholesky_"])
def test_parameters_set_by_hand_need_one_form_of_the_spread(covariance_type, given):
    case = problem(covariance_type)
    whole, by_hand = case.started(max_iter=0).fit(case.X), case.unstarted()
    for name in "weights_", "means_", given:
        setattr(by_hand, name, getattr(whole, name).tolist())
    assert_allclose(by_hand.sample(50, 0)[0], whole.sample(50, 0)[0])
    assert_allclose(by_hand.score_samples(case.X), whole.score_samples(case.X))


@pytest.mark.parametrize("family", ["full", "diag", "mixed"])
def test_a_loop_of_single_iterations_converges(family):
    case = problem(family)
    model = case.started(max_iter=1, tol=1e-7, warm_start=True)
    scores = [model.fit(case.X).lower_bound_]
    while not model.converged_ and len(scores) < 150:
        scores.append(model.fit(case.X).lower_bound_)
    assert model.converged_
    assert np.diff(scores).min() > -1e-14
    assert model.set_params(max_iter=1000, tol=1e-12).fit(case.X).lower_bound_ - scores[-1] < 1e-7


def test_a_component_that_a_warm_start_leaves_empty_is_reported():
    X = np.random.default_rng(0).normal(np.repeat([0, 100], [200, 100])[:, None])
    model = GaussianMixture(2, warm_start=True, random_state=0).fit(X)
    with pytest.warns(DegenerateFitWarning, match="Empty component 1"):
        model.fit(X[:200])
