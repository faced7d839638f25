"""Whole calls on shapes and inputs that nothing was tuned to, against scikit-learn."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import data
from ..cases import Blobs
from .contenders import SIDES, estimator, textbook
from .tables import Case, Measurement, Table, versus
from .timing import PATIENCE, best_time

SHAPES = [
    Blobs("full", 100, 2, 2),
    Blobs("diag", 100, 5, 3),
    Blobs("full", 1000, 4, 3),
    Blobs("full", 100_003, 1, 3),
    Blobs("full", 100_003, 7, 1),
    Blobs("full", 20_011, 13, 7, "float32"),
    Blobs("tied", 10_007, 101, 5),
    Blobs("full", 3001, 1000, 1),
    Blobs("full", 5003, 301, 3),
    Blobs("diag", 5003, 1000, 5),
    Blobs("spherical", 10_007, 3, 200),
    Blobs("diag", 10_007, 2, 2000),
]
HUGE = Blobs("full", 100_000_000, 2, 2, "float32")
ORDINARY = Blobs("full", 50_021, 5, 6)


def frame(X: np.ndarray) -> Any:
    import pandas as pd

    return pd.DataFrame(data.named(X))


FORMS: dict[str, Callable[[np.ndarray], Any]] = {
    "Fortran order": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "integers": lambda X: (2 * X).round().astype(np.int32),
    "data frame": frame,
    "lists": np.ndarray.tolist,
}


PEER_DEFAULTS = {
    "n_init": 1,
    "init_params": "kmeans",
    "tol": 1e-3,
    "max_iter": 100,
    "reg_covar": 1e-6,
}


def prepare(
    side: str, operation: str, case: Blobs, rows: np.ndarray, form: Callable
) -> tuple[Callable, Any]:
    """The call to time, and the model whose score both sides should agree on."""
    X, settings = form(rows), case.start().arguments() | {"reg_covar": 1e-6}
    if operation == "default fit":
        model = estimator(side, case.k, covariance_type=case.covariance, random_state=0)
        return partial(model.fit, X), model
    if operation == "fit at scikit-learn's settings":
        shape = {"n_components": case.k, "covariance_type": case.covariance}
        model = textbook(side, random_state=0, **shape, **PEER_DEFAULTS)
        return partial(model.fit, X), model
    if operation in ("textbook fit", "weighted fit"):
        model = textbook(side, max_iter=3, **settings)
        # scikit-learn takes no weights, so it has the easier job of fitting without them.
        weighted = operation == "weighted fit" and side == "fastem"
        weights = {"sample_weight": 1 + np.arange(len(rows)) % 3} if weighted else {}
        return partial(model.fit, X, **weights), model
    model = textbook(side, max_iter=1, **settings).fit(form(rows[:200_000]))
    if operation == "one-row predict":
        return partial(model.predict, form(rows[:1])), model
    return partial(getattr(model, operation), len(rows) if operation == "sample" else X), model


def whole_call(side: str, operation: str, case: Blobs, form: Callable) -> Measurement:
    rows = case.rows()
    call, model = prepare(side, operation, case, rows, form)
    if side == "fastem":
        call()  # compiles
    seconds, _ = best_time(call, PATIENCE / 10)
    judged = np.asarray(form(rows[:500]), float)  # scikit-learn 1.9 misscores integers
    return {"seconds": seconds, "score": model.score(judged)}


def race(operation: str, case: Blobs, form: str | None = None) -> Case:
    convert = FORMS[form] if form else np.asarray
    sides = {side: partial(whole_call, side, operation, case, convert) for side in SIDES}
    same_model = operation == "textbook fit" or "fit" not in operation
    name = f"{operation}{f' from {form}' if form else ''}: {case}"
    return Case(name, sides, 1e-3 if same_model else None)


FITS = ["textbook fit", "fit at scikit-learn's settings", "default fit"]
EVERYWHERE = [*FITS, "predict_proba", "one-row predict", "sample"]
CASES = [race(operation, case) for case in SHAPES for operation in EVERYWHERE]
CASES += [race(operation, HUGE) for operation in ("textbook fit", "predict")]
CASES += [race(op, ORDINARY, form) for form in FORMS for op in ("textbook fit", "predict")]
CASES += [race(op, ORDINARY) for op in ("weighted fit", "score_samples", "score", "bic")]
CASES += [race("one-row predict", ORDINARY, "data frame")]
TITLE = "Whole calls, worst first; a textbook fit is three iterations"
TABLES = [Table(TITLE, CASES, versus("scikit-learn"), worst_first="speed-up", one_process=True)]
