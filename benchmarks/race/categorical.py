"""Latent classes, word counts, mixed columns and single distributions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import data
from ..cases import LATENT_CLASS, Items
from .tables import Case, Measurement, Ratio, Table, took, versus
from .timing import best_time, per_iteration, refit

Profiles = list[np.ndarray]
Problem = tuple[np.ndarray, Profiles]
FEW = 5000  # rows on which to warm up, and to compare scores


def fastem_classes(start: Profiles) -> Any:
    from fastem import CategoricalMixture

    weights = np.full(len(start[0]), 1 / len(start[0]))
    settings = {"weights_init": weights, "probabilities_init": start, "alpha": 0, "tol": 0}
    return CategoricalMixture(len(weights), algorithm="em", **settings)


def stepmix_classes(start: np.ndarray, measurement: str, **settings: Any) -> Any:
    from stepmix import StepMix

    class Started(StepMix):
        """StepMix has no argument for starting values."""

        def _initialize_parameters(self, X: Any, random_state: Any) -> None:
            self.weights_ = np.full(len(start), 1 / len(start))
            self._initialize_parameters_measurement(X, random_state, init_emission=False)
            self._mm.parameters["pis"] = start

    quiet = {"verbose": 0, "progress_bar": 0, "abs_tol": 0.0, "rel_tol": 0.0}
    return Started(len(start), measurement=measurement, measurement_params=settings, **quiet)


def fastem_iteration(problem: Callable[[], Problem]) -> Measurement:
    X, start = problem()
    fit = partial(refit, fastem_classes(start), X)
    score = fit(1).score(X[:FEW])
    return {"seconds": per_iteration(fit)[0], "score": score}


def stepmix_iteration(problem: Callable[[], Problem]) -> Measurement:
    """StepMix at its best: on indicator columns made beforehand, not in every iteration."""
    codes, start = problem()
    levels, holes = [p.shape[1] for p in start], "_nan" if np.isnan(codes).any() else ""
    if max(levels) == 2:
        X = codes.astype(float)
        make = partial(stepmix_classes, np.array(start)[:, :, 1].T, "binary" + holes)
    else:
        cells = np.repeat(codes, levels, axis=1)
        X = np.where(np.isnan(cells), np.nan, cells == np.concatenate([range(n) for n in levels]))
        shape = {"max_n_outcomes": max(levels), "total_outcomes": sum(levels)}
        kind = "categorical" + holes
        make = partial(stepmix_classes, np.hstack(start), kind, integer_codes=False, **shape)
    make()  # imports
    seconds, model = per_iteration(lambda iterations: refit(make(), X, iterations))
    return {"seconds": seconds, "score": model.score(X[:FEW])}


def simulated(case: Items) -> Problem:
    return case.rows(), case.start()


def fashion() -> Problem:
    X = data.fashion()
    X = X[:, X.any(0)]  # a pixel that is never set has one level, not two
    return X, list(0.25 + 0.5 * np.eye(2)[X[:10].T])


def latent_classes(name: str, problem: Callable[[], Problem]) -> Case:
    sides = {"fastem": fastem_iteration, "StepMix": stepmix_iteration}
    return Case(name, {side: partial(run, problem) for side, run in sides.items()}, 1e-6)


SURVEY = Items("4-level", 8)


def whole_fit(model: Any, X: Any) -> Measurement:
    refit(model, X[:FEW], 1)
    seconds, _ = best_time(partial(refit, model, X, 20))
    return {"seconds": seconds, "score": model.score(X[:FEW])}


def fastem_on_strings() -> Measurement:
    return whole_fit(fastem_classes(SURVEY.start()), data.as_strings(SURVEY.rows()))


def stepmix_on_codes() -> Measurement:
    return whole_fit(stepmix_classes(np.hstack(SURVEY.start()), "categorical"), SURVEY.rows())


def fastem_topics(X: Any, weights: np.ndarray, topics: np.ndarray, iterations: int) -> tuple:
    from fastem import MultinomialMixture

    settings = {"weights_init": weights, "probabilities_init": topics, "alpha": 0, "tol": 0}
    model = refit(MultinomialMixture(len(weights), algorithm="em", **settings), X, iterations)
    return model.weights_, model.probabilities_


def scipy_topics(X: Any, weights: np.ndarray, topics: np.ndarray, iterations: int) -> tuple:
    from scipy.special import softmax

    for _ in range(iterations):
        shares = softmax(X @ np.log(topics).T + np.log(weights), axis=1)
        counts = (X.T @ shares).T
        weights, topics = shares.mean(0), counts / counts.sum(1, keepdims=True)
    return weights, topics


def words(em: Callable, dtype: type | None = None, k: int = 20) -> Measurement:
    X = data.word_counts()
    topics = np.asarray(X.sum(0)) * np.random.default_rng(3).gamma(10, size=(k, X.shape[1]))
    start = np.full(k, 1 / k), topics / topics.sum(1, keepdims=True)
    fit = partial(em, X.astype(dtype or X.dtype), *start)
    weights, topics = fit(1)
    joint = X[:FEW] @ np.log(topics).T + np.log(weights)
    return {"seconds": per_iteration(fit)[0], "score": np.logaddexp.reduce(joint, 1).mean()}


def covariance(estimate: Callable[[np.ndarray], np.ndarray]) -> Measurement:
    X = data.blobs(10_000_000, 8, 4)
    estimate(X[:FEW])
    seconds, matrix = best_time(partial(estimate, X))
    return {"seconds": seconds, "score": matrix.sum()}


def fastem_covariance(X: np.ndarray) -> np.ndarray:
    from fastem import GaussianStats

    return GaussianStats().update(X).covariance(ddof=1)


def mixed(*kinds: str) -> Measurement:
    from fastem import Mixture

    columns = {kind: data.MIXED_COLUMNS[kind] for kind in kinds}
    model = Mixture(8, **columns, algorithm="em", tol=0, n_init=1, random_state=0)
    fit = partial(refit, model, data.mixed_table(1_000_000, 8))
    fit(1)
    return {"seconds": per_iteration(fit, extra=20)[0]}


WORDS = Case(
    "dictionary word counts, 244k x 10k, k=20",
    {"fastem": partial(words, fastem_topics), "SciPy": partial(words, scipy_topics, float)},
    1e-6,
)
STRINGS = Case(
    f"20 iterations: {SURVEY}", {"fastem": fastem_on_strings, "StepMix": stepmix_on_codes}, 1e-6
)
COVARIANCE = Case(
    "covariance, 10M x 8",
    {
        "fastem": partial(covariance, fastem_covariance),
        "numpy.cov": partial(covariance, partial(np.cov, rowvar=False)),
    },
    1e-9,
)
PARTS = {f"fastem, {kind}": partial(mixed, kind) for kind in data.MIXED_COLUMNS}
MIXED = Case("mixed columns, 1M x 16, k=8", {"fastem": partial(mixed, *data.MIXED_COLUMNS)} | PARTS)

TABLES = [
    Table(
        "Latent classes, per iteration",
        [latent_classes(repr(case), partial(simulated, case)) for case in LATENT_CLASS]
        + [latent_classes("binary Fashion-MNIST, k=10", fashion)],
        versus("StepMix"),
    ),
    Table("A whole fit: fastem from strings, StepMix from codes", [STRINGS], versus("StepMix")),
    Table("Multinomial mixture, per iteration", [WORDS], versus("SciPy")),
    Table("One Gaussian", [COVARIANCE], versus("numpy.cov")),
    Table(
        "Mixture against its parts, per iteration",
        [MIXED],
        {name: took(name) for name in MIXED.contenders}
        | {"cost": lambda r: Ratio(r["fastem"]["seconds"] / sum(r[p]["seconds"] for p in PARTS))},
    ),
]
