"""The models and sizes of the suite, and the base of its benchmarks."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

from .. import data
from ..cases import COVARIANCES, Items

ROWS = {"tiny": 2000, "small": 20_000, "large": 1_000_000}  # tiny is for rehearsals
SIZES = ["small", "large"]
K = 8


class Model(NamedTuple):
    estimator: str
    settings: dict[str, Any]
    rows: Callable[[int], Any]

    def default(self, **settings: Any) -> Any:
        import fastem

        warnings.simplefilter("ignore")  # fits are stopped short on purpose
        return getattr(fastem, self.estimator)(K, random_state=0, **self.settings | settings)

    def textbook(self, iterations: int = 10, **settings: Any) -> Any:
        """A fixed amount of work, whatever becomes of the start search and the stopping rule."""
        plain = {"algorithm": "em", "n_init": 1, "tol": 0, "max_iter": iterations}
        return self.default(**plain | settings)


def gaussian(kind: str, dtype: str = "float64", missing: float = 0) -> Model:
    def rows(n: int) -> Any:
        return data.with_holes(data.blobs(n, 8, K, dtype, spread=6), missing)

    return Model("GaussianMixture", {"covariance_type": kind}, rows)


def categorical(kind: str, missing: float = 0) -> Model:
    return Model("CategoricalMixture", {}, lambda n: Items(kind, K, missing, n).rows())


MODELS = {kind: gaussian(kind) for kind in [*COVARIANCES, "VVE"]} | {
    "float32": gaussian("full", "float32"),
    "missing": gaussian("full", missing=0.1),
    "categorical": categorical("unequal", missing=0.1),
    "binary": categorical("binary"),
    "counts": Model("MultinomialMixture", {}, lambda n: data.documents(n, 30, K).toarray()),
    "sparse": Model("MultinomialMixture", {}, partial(data.documents, words=5000, k=K)),
    "mixed": Model("Mixture", data.MIXED_COLUMNS, partial(data.mixed_table, k=K)),
}
FAMILIES = ["full", "categorical", "counts", "mixed"]


def rehearsals(benchmark: type) -> Iterator[tuple]:
    """Every combination of a benchmark's parameters, at the tiny size."""
    lists = getattr(benchmark, "rehearsed", getattr(benchmark, "params", []))
    return itertools.product(*(["tiny"] if values is SIZES else values for values in lists))


class _Call:
    """The time and the peak memory of what `prepare` returns. asv skips names like this one."""

    timeout = 900
    repeat = (5, 10, 3.0)  # at least, at most, seconds

    @staticmethod
    def prepare(*parameters: Any) -> Callable[[], Any]:
        raise NotImplementedError

    def setup(self, *parameters: Any) -> None:
        self.call = _warmed(self.prepare, *parameters)

    def time_call(self, *parameters: Any) -> None:
        self.call()

    def peakmem_call(self, *parameters: Any) -> None:
        self.call()

    def compile(self) -> None:
        """For `setup_cache`, which has its own process: the compiler's memory must not count."""
        for parameters in rehearsals(type(self)):
            self.setup(*parameters)


@cache
def _warmed(prepare: Callable, *parameters: Any) -> Callable[[], Any]:
    """asv calls `setup` before every sample, and once is enough."""
    call = prepare(*parameters)
    call()
    return call
