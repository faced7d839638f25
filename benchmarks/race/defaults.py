"""Whole fits with default settings: how soon, and how good."""

import statistics
from functools import partial
from typing import Any

import numpy as np

from .. import data
from ..cases import COVARIANCES, REAL, Real
from . import optima
from .contenders import SIDES, estimator
from .tables import Case, Measurement, Table, field, took, versus
from .timing import timed

CANDIDATES = {"n_components": range(1, 10), "covariance_type": COVARIANCES}


def default_fit(side: str, case: Real) -> Measurement:
    X = case.rows()
    # fastem's search takes other paths on other sizes, so only the real thing compiles them all.
    estimator(side, case.k, random_state=0).fit(X if side == "fastem" else X[:: len(X) // 2000])
    fits = [timed(estimator(side, case.k, random_state=seed).fit, X) for seed in range(3)]
    seconds, scores = [fit[0] for fit in fits], [fit[1].score(X) for fit in fits]
    middle = {"seconds": statistics.median(seconds), "score": statistics.median(scores)}
    return middle | {"all_seconds": seconds, "all_scores": scores}


def small_fits(side: str, spread: float, n_fits: int = 2000) -> Measurement:
    """`spread` is the standard deviation of the centres of three unit clusters."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(100, 501, n_fits)
    tables = [rng.normal(rng.normal(0, spread, (3, 4))[rng.integers(3, size=n)]) for n in sizes]
    estimator(side, 3).fit(tables[0])
    seconds, fits = timed(lambda: [estimator(side, 3, random_state=0).fit(X) for X in tables])
    return {"seconds": seconds, "score": np.mean([fit.score(X) for fit, X in zip(fits, tables)])}


def choose(side: str, X: np.ndarray) -> Any:
    if side == "fastem":
        from fastem import select

        return select(estimator(side, random_state=0), X, **CANDIDATES).best_
    fits = [
        estimator(side, k, covariance_type=kind, random_state=0).fit(X)
        for kind in CANDIDATES["covariance_type"]
        for k in CANDIDATES["n_components"]
    ]
    return min(fits, key=lambda model: model.bic(X))


def selection(side: str) -> Measurement:
    X = data.ellipsoids(1_000_000, 6, 5)
    choose(side, X[:2000])
    seconds, best = timed(choose, side, X)
    choice = f"{best.covariance_type}, k={best.n_components}"
    return {"seconds": seconds, "score": best.score(X), "choice": choice}


def stream(X: np.ndarray, k: int) -> Any:
    model = estimator("fastem", k, random_state=0)
    for first in range(0, len(X), 10_000):
        model.partial_fit(X[first : first + 10_000])
    return model


def online(k: int = 5) -> Measurement:
    X = data.ellipsoids(10_000_000, 6, k)
    stream(X[:20_000], k)
    seconds, model = timed(stream, X, k)
    batch = estimator("fastem", k, random_state=0).fit(X)
    return {"seconds": seconds, "gap": batch.score(X) - model.score(X)}


def passes(rows: int = 100_000_000, k: int = 16) -> Measurement:
    chunks = partial(data.blob_chunks, rows, 8, k, data.SEPARATED)
    seconds, model = timed(estimator("fastem", k, random_state=0).fit, chunks)
    return {"seconds": seconds, "passes": model.n_passes_, "converged": model.converged_}


TABLES = [
    Table(
        "Default fits: medians over three seeds, scores per row",
        [Case(repr(c), {side: partial(default_fit, side, c) for side in SIDES}) for c in REAL],
        versus("scikit-learn")
        | {f"{side}'s score": field(side, "score", ".4f") for side in reversed(SIDES)}
        | {"fastem's worst": lambda results: f"{min(results['fastem']['all_scores']):.4f}"},
    ),
    Table(
        "2,000 fits of 100 to 500 rows, 4 columns, k=3",
        [
            Case(f"small fits, spread {s}", {side: partial(small_fits, side, s) for side in SIDES})
            for s in (6, 3, 1.5)
        ],
        versus("scikit-learn")
        | {f"{side}'s score": field(side, "score", ".4f") for side in reversed(SIDES)},
    ),
    Table(
        "Choosing among k=1..9 and four covariances; the truth is full, k=5",
        [Case("selection, 1M x 6", {side: partial(selection, side) for side in SIDES})],
        versus("scikit-learn") | {f"{side} chose": field(side, "choice") for side in SIDES},
    ),
    Table(
        "One pass of online EM, 10,000 rows at a time",
        [Case("partial_fit, 10M x 6, k=5", {"fastem": online})],
        {"time": took("fastem"), "behind the batch fit, per row": field("fastem", "gap", ".1e")},
    ),
    Table(
        "Passes of a default fit; the time includes making the rows",
        [Case("chunk function, 100M x 8 well separated, k=16", {"fastem": passes})],
        {"time": took("fastem")} | {k: field("fastem", k) for k in ("passes", "converged")},
    ),
    *optima.TABLES,
]
