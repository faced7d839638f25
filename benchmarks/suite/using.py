"""Everything that a fitted model can be asked."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from .common import FAMILIES, MODELS, ROWS, SIZES, _Call

METHODS = ["predict", "predict_proba", "score_samples", "score", "aic", "bic", "icl"]
METHODS += ["impute", "standard_errors", "table"]


def plot(model: Any, X: Any) -> None:
    from matplotlib import pyplot

    model.plot(X)
    pyplot.close("all")


def save_and_load(model: Any, X: Any) -> None:
    import fastem

    model.save("model.npz")  # asv runs each benchmark in a temporary folder
    fastem.load("model.npz")


ON_ROWS: dict[str, Callable] = {
    "sample": lambda model, X: model.sample(len(X), random_state=0),
    "predict_to": lambda model, X: model.predict_to(X, "labels.parquet"),
    "plot": plot,
}
ON_MODEL: dict[str, Callable] = {
    "one_row": lambda model, X: model.predict(X[:1]),
    "summary": lambda model, X: model.summary(),
    "save_and_load": save_and_load,
}


@cache
def fitted(family: str, size: str) -> tuple[Any, Any]:
    X = MODELS[family].rows(ROWS[size])
    return MODELS[family].textbook(30).fit(X[: ROWS["small"]]), X


class OnRows(_Call):
    params = ([*METHODS, *ON_ROWS], FAMILIES, SIZES)
    param_names = ("operation", "family", "size")

    def setup_cache(self) -> None:
        self.compile()

    @staticmethod
    def prepare(operation: str, family: str, size: str) -> Callable:
        model, X = fitted(family, size)
        return partial(ON_ROWS.get(operation) or getattr(type(model), operation), model, X)


class OnModel(_Call):
    params = (list(ON_MODEL), FAMILIES)
    param_names = ("operation", "family")

    def setup_cache(self) -> None:
        self.compile()

    @staticmethod
    def prepare(operation: str, family: str) -> Callable:
        return partial(ON_MODEL[operation], *fitted(family, "tiny"))
