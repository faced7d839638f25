"""Fitting: every model by textbook EM, every family by default, and the other ways to fit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .common import FAMILIES, MODELS, ROWS, SIZES, K, _Call


class Iterations(_Call):
    params = (list(MODELS), SIZES)
    param_names = ("model", "size")

    def setup_cache(self) -> None:
        self.compile()

    @staticmethod
    def prepare(model: str, size: str) -> Callable:
        return partial(MODELS[model].textbook().fit, MODELS[model].rows(ROWS[size]))


class Default(_Call):
    """Quality is tracked beside time, so that a faster, worse answer shows."""

    params = (FAMILIES, SIZES)
    param_names = ("family", "size")

    def setup_cache(self) -> None:
        self.compile()

    @staticmethod
    def prepare(family: str, size: str) -> Callable:
        return partial(MODELS[family].default().fit, MODELS[family].rows(ROWS[size]))

    def track_shortfall(self, family: str, size: str) -> float:
        """asv compares by ratio: 1 matches a longer search, and 2 is 0.01 per row below it."""
        model, X = MODELS[family], MODELS[family].rows(ROWS[size])
        thorough = model.default(n_init=5, tol=1e-8).fit(X).score(X)
        return 1 + 100 * max(0, thorough - self.call().score(X))

    def track_loss(self, family: str, size: str) -> float:
        return -self.call().log_likelihood_ / ROWS[size]

    def track_passes(self, family: str, size: str) -> int:
        return self.call().n_passes_


def select(model: Any, X: Any) -> Any:
    import fastem

    return fastem.select(model.default(), X, n_components=range(1, 5))


WAYS: dict[str, Callable] = {
    "hard": lambda model, X: model.textbook(algorithm="hard").fit(X),
    "weights": lambda model, X: model.textbook().fit(X, sample_weight=1 + np.arange(len(X)) % 3),
    "labels": lambda model, X: model.textbook().fit(X, labels=np.arange(len(X)) % (K + 1) - 1),
    "partial_fit": lambda model, X: model.default().partial_fit(X),
    "fit_predict": lambda model, X: model.textbook().fit_predict(X),
    "select": select,
}


class Ways(_Call):
    params = (list(WAYS), FAMILIES, SIZES)
    param_names = ("way", "family", "size")

    def setup_cache(self) -> None:
        self.compile()

    @staticmethod
    def prepare(way: str, family: str, size: str) -> Callable:
        return partial(WAYS[way], MODELS[family], MODELS[family].rows(ROWS[size]))


class OneDistribution(_Call):
    params = (["GaussianStats", "CategoricalStats"], SIZES)
    param_names = ("statistics", "size")

    def setup_cache(self) -> None:
        self.compile()

    @staticmethod
    def prepare(statistics: str, size: str) -> Callable:
        import fastem

        X = MODELS["full" if statistics == "GaussianStats" else "categorical"].rows(ROWS[size])
        return lambda: getattr(fastem, statistics)().update(X)
