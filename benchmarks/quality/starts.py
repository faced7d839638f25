"""Problems in which a start or a sample can miss what is there, or a fit can stop short."""

import copy
from functools import cache

import numpy as np
import pandas as pd
from scipy.fft import dctn
from sklearn import mixture

from .. import data
from .scoring import blobs, draw_seed, finds, problem, recovered


@problem({"side": 8, "n": 3000}, {"side": 18, "n": 30_000}, {"side": 10, "n": 200_000})
def grid(library, rng, side=14, n=20_000):
    return finds(library, rng, *blobs(rng, 12 * np.array([*np.ndindex(side, side)]), n))


@problem({"d": 20, "n": 600}, {"d": 100, "n": 5000}, {"d": 150, "n": 20_000})
def noise_columns(library, rng, d=62, n=3000):
    return finds(library, rng, *blobs(rng, 18 * np.eye(3, d, k=-1), n))


@problem({"n": 200}, {"n": 100_000})
def huge_units(library, rng, n=3000):
    X, groups = blobs(rng, 8 * np.eye(3, k=-1), n)
    X[:, 2] *= 1e4
    return finds(library, rng, X, groups)


@problem(
    {"n": 30_000, "n_rare": 4, "share": 2e-3},
    {"n": 300_000, "n_rare": 1, "share": 2e-4},
    {"n": 500_000, "n_rare": 5, "share": 5e-4},
    {"n": 1_000_000, "n_rare": 2, "share": 1e-4},
)
def rare_clusters(library, rng, n=2_000_000, n_rare=3, share=1e-3):
    centres = 20 * np.vstack([np.eye(5, 4, k=-1), -np.eye(4)])[: 3 + n_rare]
    shares = np.append(np.full(3, (1 - n_rare * share) / 3), np.full(n_rare, share))
    return finds(library, rng, *blobs(rng, centres, n, shares))


@problem({"n": 2000, "few": 6, "weight": 100}, {"n": 200_000, "few": 8, "weight": 5000}, peer=False)
def heavy_weights(library, rng, n=20_000, few=20, weight=200):
    groups = np.append(np.repeat([2, 3], few), rng.integers(2, size=n))
    X = rng.normal(np.array([(0, 0), (10, 0), (10, 20), (10, -20)])[groups])
    model = library.GaussianMixture(4, weight_kind="frequency", random_state=draw_seed(rng))
    return recovered(groups, model.fit_predict(X, sample_weight=np.where(groups < 2, 1, weight)))


@problem({"n": 100_000, "k": 9, "each": 1}, {"n": 3000, "k": 12, "each": 2}, peer=False)
def few_labels(library, rng, n=500_000, k=6, each=4):
    X, groups = blobs(rng, 12 * np.transpose(np.divmod(np.arange(k), 3)), n)
    labels = np.full(n, -1)
    for group in range(k):
        labels[np.flatnonzero(groups == group)[:each]] = group
    model = library.GaussianMixture(k, random_state=draw_seed(rng))
    return (model.fit_predict(X, labels=labels) == groups).mean() > 0.99


@problem({"k": 64, "side": 4}, {"k": 100, "side": 5}, real=True)
def one_start(library, rng, k=128, side=6):
    """It must waste at most one component, on patches of a photograph."""
    with np.load(data.SHARED / "data/large/photos.npz") as photos:
        grey = photos["astronaut"].mean(axis=2)
    patches = np.lib.stride_tricks.sliding_window_view(grey, (side, side))[::2, ::2]
    X = rng.normal(dctn(patches, axes=(-2, -1), norm="ortho").reshape(-1, side**2), 0.3)
    settings = {"covariance_type": "diag", "n_init": 1, "tol": 1e-3}
    model = library.GaussianMixture(k, random_state=draw_seed(rng), **settings).fit(X)
    return np.count_nonzero(model.weights_ < 10 / len(X)) <= 1


_fashion = cache(data.fashion)


def _garments(rng, n, d):
    """Some pictures on their own leading principal axes."""
    X = rng.choice(_fashion(), n, replace=False).astype(float)
    X -= X.mean(axis=0)
    return X @ np.linalg.eigh(X.T @ X).eigenvectors[:, -d:]


@problem({"n": 2000, "d": 50, "k": 8}, {"n": 1500, "d": 120, "k": 4}, peer=False, real=True)
def wide_rows(library, rng, n=3000, d=100, k=10):
    """No worse than scikit-learn's one start, unless that has a singular component."""
    X, seed = _garments(rng, n, d), draw_seed(rng)
    peer = mixture.GaussianMixture(k, random_state=seed).fit(X)
    ours = library.GaussianMixture(k, random_state=seed).fit(X)
    return n * peer.weights_.min() <= d or ours.score(X) >= peer.score(X)


@problem({"k": 6, "n_init": 2}, {"k": 9, "n_init": 4}, peer=False, real=True)
def more_starts(library, rng, k=12, n_init=10):
    X, model = data.flights()[::6], library.GaussianMixture(k, random_state=draw_seed(rng))
    default = model.fit(X).score(X)
    return model.set_params(n_init=n_init).fit(X).score(X) > default - 1e-6


@problem({"n": 4000, "d": 200, "k": 20}, {"n": 5000, "d": 40, "k": 60}, peer=False, real=True)
def default_prior(library, rng, n=10_000, d=100, k=30):
    X, settings = _garments(rng, n, d), {"covariance_type": "diag", "prior": "default"}
    model = library.GaussianMixture(k, random_state=draw_seed(rng), **settings)
    return model.fit(X).weights_.min() >= 10 / n


@problem(
    {"k": 5, "columns": ["carrier", "dest", "hour"]},
    {"k": 12, "columns": ["carrier", "origin", "dest"]},
    peer=False,
    real=True,
)
def classes_converge(library, rng, k=8, columns=("carrier", "origin", "dest", "month")):
    """500 more plain steps must find nothing."""
    X = pd.read_parquet(data.SHARED / "data/large/flights.parquet", columns=[*columns])
    model = library.CategoricalMixture(k, random_state=draw_seed(rng)).fit(X)
    later = copy.deepcopy(model).set_params(algorithm="em", max_iter=500, tol=0, warm_start=True)
    return model.converged_ and later.fit(X).score(X) < model.score(X) + 1e-5


@problem({"k": 8, "every": 10}, {"k": 5, "every": 1}, {"k": 30, "every": 25}, peer=False, real=True)
def word_counts(library, rng, k=20, every=4):
    """The exact maximum must score no lower than a smoothed fit does."""
    X, model = data.word_counts()[::every], library.MultinomialMixture(k)
    exact = model.set_params(random_state=draw_seed(rng)).fit(X).score(X)
    return exact >= model.set_params(alpha=0.1).fit(X).score(X)
