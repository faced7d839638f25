"""Real data near convergence, where most responsibilities are negligible."""

from functools import partial
from typing import Any

import numpy as np

from .. import data
from ..cases import CONVERGED, Real, Start
from .contenders import EM, Library
from .gaussian import iteration
from .tables import FASTEST_PEER, Case, Measurement, Table, took


def healthy(model: Any, X: np.ndarray) -> tuple[np.ndarray, ...]:
    """Peers fail on a singular covariance, so halves of large components replace the tiny ones."""
    weights, means, covariances = model.weights_, model.means_, model.covariances_
    for tiny in np.flatnonzero(weights * len(X) < 4 * X.shape[1]):
        large, j = weights.argmax(), tiny % X.shape[1]  # along one axis, quarters would coincide
        step = covariances[large, j] / covariances[large, j, j] ** 0.5 / 2
        means[tiny], means[large] = means[large] + step, means[large] - step
        covariances[tiny], weights[[tiny, large]] = covariances[large], weights[large] / 2
    start = Start("full", weights / weights.sum(), means, covariances)
    model.set_params(**start.arguments() | {"algorithm": "em", "max_iter": 10}).fit(X)
    return model.weights_, model.means_, model.covariances_


def converged_start(case: Real, X: np.ndarray) -> Start:
    """Made once by fastem and kept, so that every contender and every rerun starts alike."""
    path = data.SCRATCH / f"start {case}.npz"
    if not path.exists():
        from fastem import GaussianMixture

        model = GaussianMixture(case.k, tol=1e-3, max_iter=20, n_init=1, random_state=0).fit(X)
        np.savez(path, *healthy(model, X))
    with np.load(path) as saved:
        return Start("full", *saved.values())


def near_convergence(library: Library, case: Real) -> Measurement:
    X = case.rows()
    start = converged_start(case, X)
    return iteration(library, X, start, few=len(X))  # a sample could starve a small component


CASES = [
    Case(repr(case), {name: partial(near_convergence, em, case) for name, em in EM.items()}, 1e-4)
    for case in CONVERGED
]
COLUMNS = FASTEST_PEER | {"prototype": took("prototype")}
TABLES = [Table("Near convergence, per iteration", CASES, COLUMNS)]
