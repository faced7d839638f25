"""Gaussian mixtures, per iteration and per prediction, on overlapping clusters."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..cases import GAUSSIAN, TYPICAL, Blobs, Start
from .contenders import EM, FLOAT32_EM, SIDES, Library, fastem_em, sklearn_em, textbook
from .tables import FASTEST_PEER, Case, Measurement, Table, field, ratio, took, versus
from .timing import best_time, per_iteration

TOLERANCE = {"float64": 1e-6, "float32": 5e-3}


def score(fitted: Start, X: np.ndarray) -> float:
    """Mean log-likelihood, by one judge for all contenders."""
    weights, means, covariances = (np.asarray(p, float) for p in fitted[1:])
    k, d = means.shape
    if fitted.covariance in ("diag", "spherical"):
        covariances = covariances.reshape(k, -1, 1) * np.eye(d)
    factors = np.linalg.cholesky(np.broadcast_to(covariances, (k, d, d)))
    joint = [
        np.log(w) - np.log(f.diagonal()).sum() - (np.linalg.solve(f, (X - m).T) ** 2).sum(0) / 2
        for w, m, f in zip(weights, means, factors)
    ]
    return np.logaddexp.reduce(joint).mean() - d / 2 * np.log(2 * np.pi)


def iteration(library: Library, X: np.ndarray, start: Start, few: int = 20_000) -> Measurement:
    sample = X[:: max(1, len(X) // few)].copy()
    library(sample, start)(1)  # compiles, and starts the thread pools
    seconds, fitted = per_iteration(library(X, start))
    return {"seconds": seconds, "score": score(fitted, sample[::10])}


def on_blobs(library: Library, case: Blobs) -> Measurement:
    return iteration(library, case.rows(), case.start())


def with_matmul_share(case: Blobs) -> Measurement:
    """fastem's time, and its arithmetic as a share of what BLAS does straight afterwards."""
    result, d = on_blobs(fastem_em, case), case.columns
    operations = case.n_rows * case.k * (2 * d * (d + 3) if case.covariance == "full" else 8 * d)
    square = np.ones((2000, 2000), case.dtype)
    rate = 2 * len(square) ** 3 / best_time(lambda: square @ square, 1)[0]
    return result | {"gflops": rate / 1e9, "share": operations / result["seconds"] / rate}


def prediction(library: str, method: str) -> Measurement:
    X, arguments = TYPICAL.rows(), TYPICAL.start().arguments()
    model = textbook(library, max_iter=1, **arguments)
    call = getattr(model.fit(X[:20_000]), method)
    call(X[:20_000])
    seconds, answers = best_time(partial(call, X))
    return {"seconds": seconds, "score": answers.mean()}


def race(case: Blobs, libraries: dict[str, Library], **others: Callable) -> Case:
    contenders = {name: partial(on_blobs, library, case) for name, library in libraries.items()}
    return Case(repr(case), contenders | others, TOLERANCE[case.dtype])


TWELVE = [
    race(c, FLOAT32_EM if c.dtype == "float32" else EM, fastem=partial(with_matmul_share, c))
    for c in GAUSSIAN
]
SIMPLER = [
    race(TYPICAL._replace(covariance=kind), {"fastem": fastem_em, "scikit-learn": sklearn_em})
    for kind in ("tied", "spherical")
]
PREDICTIONS = [
    Case(f"{method}: {TYPICAL}", {side: partial(prediction, side, method) for side in SIDES}, 1e-6)
    for method in ("predict", "score_samples")
]

TABLES = [
    Table(
        "Gaussian mixtures, per iteration",
        TWELVE,
        FASTEST_PEER
        | {
            "prototype": took("prototype"),
            "speed-up on prototype": ratio("prototype", "fastem"),
            "matrix multiply, GFLOP/s": field("fastem", "gflops", ".0f"),
            "share of it": field("fastem", "share", ".0%"),
        },
    ),
    Table("Other covariances, and prediction", SIMPLER + PREDICTIONS, versus("scikit-learn")),
]
