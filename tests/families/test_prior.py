"""Posterior modes, against the closed forms in Fraley and Raftery (2007), table 2."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastem import GaussianMixture, MultinomialMixture, reference
from tests.support import COVARIANCE_TYPES, FAMILIES, problem, public_shape

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def posterior_mode(X, r, kind, mean, shrinkage, dof, scale):
    (n, d), k, sizes = X.shape, r.shape[1], r.sum(axis=0)
    centres = r.T @ X / sizes[:, None]
    means = (sizes[:, None] * centres + shrinkage * mean) / (sizes + shrinkage)[:, None]
    within = np.array([(X - c).T @ (w[:, None] * (X - c)) for c, w in zip(centres, r.T)])
    sizes, eye = sizes[:, None, None], np.eye(d)
    offsets = np.einsum("ki,kj->kij", centres - mean, centres - mean)
    S = within + shrinkage * sizes / (shrinkage + sizes) * offsets
    traces = np.trace(S, axis1=1, axis2=2)[:, None, None]
    covariances = {
        "full": lambda: (scale + S) / (dof + sizes + d + 2),
        "tied": lambda: (scale + S.sum(axis=0, keepdims=True)) / (dof + n + d + k + 1),
        "diag": lambda: (scale + S) * eye / (dof + sizes + 3),
        "spherical": lambda: (scale + traces) * eye / (dof + (sizes + 1) * d + 2),
    }[kind]()
    return means, public_shape(covariances, kind)


@pytest.mark.parametrize("kind", COVARIANCE_TYPES)
@pytest.mark.parametrize("default", [True, False])
def test_the_m_step_is_the_posterior_mode(kind, default):
    case, matrix = problem(kind, n=60), kind in ("full", "tied")
    scale = np.cov(case.X.T) / 3 ** (2 / 3)
    prior = {"mean": case.X.mean(axis=0), "shrinkage": 0.01, "dof": 5}
    prior["scale"] = scale if matrix else scale.diagonal().mean()
    if not default:
        prior = {"mean": np.arange(3.0), "shrinkage": 2, "dof": 9, "scale": prior["scale"] * 7}
    model = case.stepped(1, prior="mclust" if default else prior).fit(case.X)
    r = reference.e_step(case.X, case.twin)[1]
    means, covariances = posterior_mode(case.X, r, kind, **prior)
    assert_allclose(model.means_, means, rtol=1e-10)
    assert_allclose(model.covariances_, covariances, rtol=1e-10)


@pytest.mark.parametrize("kind", COVARIANCE_TYPES)
def test_the_default_adds_two_typical_rows_to_each_component(kind):
    case, eye = problem(kind, n=60), np.eye(3)
    X, r = case.X, reference.e_step(case.X, case.twin)[1]
    sizes = r.sum(axis=0)[:, None, None]
    means = (r.T @ X + 0.01 * X.mean(axis=0)) / (sizes[:, 0] + 0.01)
    rows, shares = np.vstack([X, X.mean(axis=0)]), np.vstack([r, [0.01] * 3])
    S = np.array([(rows - m).T @ (w[:, None] * (rows - m)) for m, w in zip(means, shares.T)])
    typical = np.cov(X.T) / 3 ** (2 / 3)
    own = (S + 2 * typical) / (sizes + 2)
    expected = {
        "full": own,
        "tied": (S.sum(axis=0, keepdims=True) + 2 * typical) / 62,
        "diag": own * eye,
        "spherical": np.trace(own, axis1=1, axis2=2)[:, None, None] * eye / 3,
    }[kind]
    model = case.stepped(1, prior="default").fit(X)
    assert_allclose(model.means_, means, rtol=1e-10)
    assert_allclose(model.covariances_, public_shape(expected, kind), rtol=1e-10)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("algorithm", ["auto", "em"])
def test_the_penalised_objective_never_falls(family, algorithm):
    case = problem(family, n=40, missing=0.1)
    model = case.started(prior="default", algorithm=algorithm, max_iter=50).fit(case.X)
    assert np.diff(model.lower_bounds_).min() > -1e-12
    assert model.log_likelihood_ == pytest.approx(40 * model.score(case.X), rel=1e-12)
    assert model.lower_bound_ != pytest.approx(model.score(case.X), abs=1e-4)


@pytest.mark.filterwarnings("error")
def test_a_prior_keeps_a_component_on_equal_rows_healthy():
    X = np.r_[np.linspace(-1, 1, 100), np.full(5, 20.0)][:, None]
    model = GaussianMixture(2, means_init=[[0], [20]], prior="default").fit(X)
    assert not model.degenerate_.any()
    assert model.covariances_.min() > 0.1


def test_pseudo_counts_are_counted_against_frequency_weights():
    model = MultinomialMixture(alpha=1).fit([[1, 0]], sample_weight=[3])
    assert_allclose(model.probabilities_, [[0.8, 0.2]], rtol=1e-12)
