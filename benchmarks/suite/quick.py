"""The quick subset: times that the kernels dominate, so that a slower kernel shows in full."""

from functools import cache, partial
from typing import Any

from ..cases import GAUSSIAN, TYPICAL, Blobs
from .common import MODELS

SHAPES = [GAUSSIAN[0], TYPICAL, GAUSSIAN[2], GAUSSIAN[4], TYPICAL._replace(dtype="float32")]


def gaussian(case: Blobs, method: str) -> partial:
    import fastem

    X = case._replace(n_rows=case.n_rows // 10).rows()
    model = fastem.GaussianMixture(algorithm="em", max_iter=10, **case.start().arguments())
    return partial(getattr(model.fit(X), method), X)


def other(name: str) -> partial:
    X = MODELS[name].rows(50_000)
    return partial(MODELS[name].textbook(30).fit(X).fit, X)


CALLS = {f"{c.covariance} {c.columns} {c.dtype}": partial(gaussian, c, "fit") for c in SHAPES}
CALLS |= {"predict": partial(gaussian, TYPICAL, "predict")}
CALLS |= {name: partial(other, name) for name in ("missing", "categorical", "sparse")}


@cache
def prepared(name: str) -> Any:
    return CALLS[name]()


class Quick:
    params = (list(CALLS),)
    param_names = ("case",)
    timeout = 300
    repeat, rounds = (6, 12, 1.5), 2

    def setup(self, name: str) -> None:
        self.call = prepared(name)

    def time_call(self, name: str) -> None:
        self.call()
