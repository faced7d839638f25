"""Binomial and negative binomial mixtures, beside the EM step that one would write in NumPy."""

from functools import partial

import numpy as np
from scipy.special import digamma, gammaln, polygamma

from .tables import Case, Measurement, Table, versus
from .timing import best_time, per_iteration, refit

ROWS, TRIALS = 1_000_000, 40


def posterior(joint):
    resp = np.exp(joint - joint.max(axis=1, keepdims=True))
    return resp / resp.sum(axis=1, keepdims=True)


def binomial_step(X, weights, p):
    resp = posterior(np.log(weights) + X @ np.log(p).T + (TRIALS - X) @ np.log1p(-p).T)
    counts = resp.sum(axis=0)
    return counts / len(X), resp.T @ X / (TRIALS * counts[:, None])


def negative_binomial_step(X, weights, means, size=2.0):
    """With only one Newton step for the size, where fastem takes it to convergence."""
    size = np.full(means.shape, size)
    shifted = X[:, None] + size
    constants = np.log(weights) - (gammaln(size) + size * np.log1p(means / size)).sum(axis=1)
    resp = posterior(constants + gammaln(shifted).sum(axis=2) - X @ np.log1p(size / means).T)
    counts = resp.sum(axis=0)[:, None]
    means, average = resp.T @ X / counts, partial(np.einsum, "ik,ikj->kj", resp / counts.T)
    slope = average(digamma(shifted)) - digamma(size) - np.log1p(means / size)
    bend = average(polygamma(1, shifted)) - polygamma(1, size) + means / size / (size + means)
    return counts / len(X), means, size - slope / bend


def simulated(family: str, d: int, k: int, scale: float):
    rng = np.random.default_rng(0)
    levels = rng.uniform(0.2, 0.8, (k, d)) * scale
    own = levels[rng.integers(k, size=ROWS)]
    X = rng.binomial(TRIALS, own) if family == "binomial" else rng.poisson(rng.gamma(2, own / 2))
    return X.astype(float), np.full(k, 1 / k), levels


def with_numpy(family: str, *shape: float) -> Measurement:
    step = binomial_step if family == "binomial" else negative_binomial_step
    return {"seconds": best_time(partial(step, *simulated(family, *shape)))[0]}


def with_fastem(family: str, d: int, k: int, scale: float) -> Measurement:
    from fastem import Mixture, families

    own = families.Binomial(TRIALS) if family == "binomial" else families.NegativeBinomial()
    settings = {"algorithm": "em", "n_init": 1, "tol": 0, "random_state": 0}
    model = Mixture(k, families=[("counts", own, range(d))], **settings)
    fit = partial(refit, model, simulated(family, d, k, scale)[0])
    fit(1)
    return {"seconds": per_iteration(fit, extra=60)[0]}


def case(family: str, d: int, k: int, scale: float = 1) -> Case:
    name = f"{family}, 1M x {d}, k={k}" + f", means near {scale / 2:,.0f}" * (scale > 1)
    runs = {"NumPy": with_numpy, "fastem": with_fastem}
    return Case(name, {who: partial(run, family, d, k, scale) for who, run in runs.items()})


CASES = [case("binomial", *shape) for shape in [(1, 3), (4, 4), (10, 8)]]
CASES += [case("negative binomial", *shape) for shape in [(1, 3, 20), (4, 4, 20), (2, 4, 20_000)]]
TABLES = [Table("An EM iteration", CASES, versus("NumPy"))]
