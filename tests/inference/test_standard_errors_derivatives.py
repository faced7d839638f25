"""All three methods against finite differences of the public `score_samples`."""

import copy

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.linalg import block_diag

import fastem

TIGHT = {"tol": 1e-14, "max_iter": 20_000, "n_init": 3, "random_state": 0}
TYPES = ["full", "tied", "diag", "spherical"]


def draw(missing, n=500):
    """Three Gaussian columns, four categorical and two Poisson, from two overlapping classes."""
    rng = np.random.default_rng(0)
    z = (rng.random(n) < 0.4)[:, None]
    numbers = rng.normal(size=(n, 3)) @ [[1, 0.5, 0], [0, 1, -0.4], [0, 0, 1]] * (1 + z / 3) + 3 * z
    levels = rng.binomial([1, 2, 1, 2], np.where(z, [0.85, 0.6, 0.85, 0.6], [0.15, 0.4, 0.15, 0.4]))
    X = np.c_[numbers, levels, rng.poisson(np.where(z, [5, 1], [2, 3]))]
    return np.where(rng.random(X.shape) < 0.15 * missing, np.nan, X)


def flatten(values, names):
    arrays = [a for n in names for a in (values[n] if isinstance(values[n], list) else [values[n]])]
    return np.concatenate([a.ravel() for a in arrays]), arrays


def moves(model, names):
    """A basis for the changes to the flattened attributes that keep their constraints."""
    blocks = []
    for name in names:
        for a in flatten(vars(model), [name])[1]:
            basis = np.eye(a.size).reshape(-1, *a.shape)
            if name in ("weights_", "probabilities_"):
                basis = basis - np.roll(basis, 1, axis=-1)
                basis = basis[np.arange(a.size) % a.shape[-1] > 0]
            elif name == "covariances_" and model.covariance_type in ("full", "tied"):
                basis = np.unique(basis + basis.swapaxes(-1, -2), axis=0)
            blocks.append(basis.reshape(len(basis), -1))
    return block_diag(*blocks)


def moved(model, names, step):
    model = copy.deepcopy(model)
    for a in flatten(vars(model), names)[1]:
        a += step[: a.size].reshape(a.shape)
        step = step[a.size :]
    if "covariances_" in names:
        c = model.covariances_
        matrices = model.covariance_type in ("full", "tied")
        factors = np.linalg.inv(np.linalg.cholesky(c)).swapaxes(-1, -2) if matrices else c**-0.5
        model.precisions_cholesky_ = np.triu(factors) if matrices else factors
    return model


def check(model, X, weights=None, log_prior=lambda model: 0.0):
    found = {m: model.standard_errors(X, m, weights) for m in ("hessian", "opg", "sandwich")}
    names = [name for name in found["opg"] if name[:-1] not in model.fixed]
    basis, h = moves(model, names), 5e-5
    assert len(basis) == model.n_parameters_
    w = np.ones(X.shape[0]) if weights is None else weights / weights.mean()

    def terms(step):
        other = moved(model, names, h * step)
        return np.r_[other.score_samples(X), log_prior(other)]

    scores = np.array([terms(a) - terms(-a) for a in basis])[:, :-1] / (2 * h)
    centre = terms(0 * basis[0])

    def bend(a):
        change = (2 * centre - terms(a) - terms(-a)) / h**2
        return np.array([change[:-1] @ w, change[-1]])

    own = [bend(a) for a in basis]
    bends = np.empty((2, len(basis), len(basis)))
    for i, j in zip(*np.triu_indices(len(basis))):
        bends[:, i, j] = bends[:, j, i] = (bend(basis[i] + basis[j]) - own[i] - own[j]) / 2
    bread = np.linalg.inv(bends.sum(axis=0))
    centred = (scores - np.average(scores, 1, w)[:, None]) * w
    expected = {
        "hessian": bread,
        "opg": np.linalg.inv(scores * w @ scores.T + bends[1]),
        "sandwich": bread @ centred @ centred.T @ bread,
    }
    for method, covariance in expected.items():
        errors = np.sqrt(np.diag(basis.T @ covariance @ basis))
        np.testing.assert_allclose(flatten(found[method], names)[0], errors, 2e-4, err_msg=method)


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("kind", TYPES)
def test_gaussian(kind, missing):
    X = draw(missing)[:, :3]
    check(fastem.GaussianMixture(2, covariance_type=kind, **TIGHT).fit(X), X)


@pytest.mark.parametrize("missing", [False, True])
def test_categorical(missing):
    X = draw(missing)[:, 3:7]
    check(fastem.CategoricalMixture(2, **TIGHT).fit(X), X)


@pytest.mark.parametrize("missing", [False, True])
def test_poisson(missing):
    X = draw(missing)[:, 7:]
    check(fastem.Mixture(2, poisson=[0, 1], **TIGHT).fit(X), X)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_multinomial(form):
    X = form(draw(False)[:, 5:])
    check(fastem.MultinomialMixture(2, **TIGHT).fit(X), X)


@pytest.mark.parametrize("missing", [False, True])
def test_mixed_with_sampling_weights(missing):
    X, weights = draw(missing)[:, [0, 1, 4, 7]], np.random.default_rng(1).uniform(0.2, 3, 500)
    kinds = {"gaussian": [0, 1], "categorical": [2], "poisson": [3], "covariance_type": "tied"}
    check(fastem.Mixture(2, **kinds, **TIGHT).fit(X, sample_weight=weights), X, weights)


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("fixed", ["weights", "means", "covariances"])
def test_fixed(kind, fixed):
    X = draw(True)[:, :2]
    model = fastem.GaussianMixture(
        2,
        covariance_type=kind,
        weights_init=[0.5, 0.5],
        means_init=[[0, 0], [3, 3]],
        precisions_init=[np.eye(2)] * 2 if kind == "full" else np.ones((2, 2)),
        fixed=(fixed,),
        tol=1e-14,
    ).fit(X)
    check(model, X)
    assert not model.standard_errors(X)[fixed + "_"].any()


def test_pseudo_counts():
    X = draw(True)[:, 3:7]
    model = fastem.CategoricalMixture(2, alpha=3, **TIGHT).fit(X)
    check(model, X, log_prior=lambda m: 3 * np.log(np.hstack(m.probabilities_)).sum())


@pytest.mark.parametrize("kind", TYPES)
def test_gaussian_prior(kind):
    def log_prior(m):
        matrices = [c * np.eye(2) if c.ndim < 2 else c for c in m.covariances_]
        matrices = [m.covariances_] * 2 if kind == "tied" else matrices
        means = sum(
            stats.multivariate_normal.logpdf(mean, [1, 1], c / 5)
            for mean, c in zip(m.means_, matrices)
        )
        if kind in ("diag", "spherical"):
            return means + stats.invgamma.logpdf(m.covariances_, 10, scale=15).sum()
        distinct = m.covariances_.reshape(-1, 2, 2)
        return means + sum(stats.invwishart.logpdf(c, 20, 30 * np.eye(2)) for c in distinct)

    X, prior = draw(True)[:, :2], {"mean": 1, "shrinkage": 5, "dof": 20, "scale": 30}
    model = fastem.GaussianMixture(2, covariance_type=kind, prior=prior, **TIGHT).fit(X)
    check(model, X, log_prior=log_prior)


def test_fixed_probabilities():
    X, start = draw(False)[:, 5:], [[0.1, 0.1, 0.3, 0.5], [0.1, 0.2, 0.6, 0.1]]
    model = fastem.MultinomialMixture(
        2, probabilities_init=start, fixed=["probabilities"], tol=1e-14
    )
    check(model.fit(X), X)
    assert not model.standard_errors(X)["probabilities_"].any()
