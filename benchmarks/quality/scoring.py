"""What a problem is, and what it takes to solve one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

PURITY = 0.85


class Problem(NamedTuple):
    pose: Callable[..., Any]  # takes a library, a generator and a shape; says if it was solved
    shapes: tuple[dict[str, Any], ...]  # besides the default
    has_peer: bool
    real: bool  # whether it reads ../shared/data


PROBLEMS: dict[str, Problem] = {}


def problem(*shapes: dict[str, Any], peer: bool = True, real: bool = False) -> Callable:
    def register(pose: Callable[..., Any]) -> Callable[..., Any]:
        PROBLEMS[pose.__name__] = Problem(pose, shapes or ({},), peer, real)
        return pose

    return register


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(1 << 31))


def blobs(rng: np.random.Generator, centres: Any, n: int, shares: Any = None) -> tuple[Any, Any]:
    """Rows of unit variance, and their groups."""
    centres = np.asarray(centres, float)
    groups = rng.choice(len(centres), n, p=shares)
    return rng.normal(centres[groups]), groups


def recovered(groups: Any, labels: np.ndarray) -> bool:
    """Whether 99% of the groups each have a component that holds most of it and little else."""
    _, groups = np.unique(groups, return_inverse=True)
    both = np.zeros((groups.max() + 1, labels.max() + 1))
    np.add.at(both, (groups, labels), 1)
    sizes = np.maximum(both.sum(axis=1, keepdims=True), both.sum(axis=0))
    return bool((both >= PURITY * sizes).any(axis=1).mean() >= 0.99)


def finds(library: Any, rng: np.random.Generator, X: Any, groups: Any, **arguments: Any) -> bool:
    k = len(np.unique(groups))
    model = library.GaussianMixture(k, random_state=draw_seed(rng), **arguments)
    return recovered(groups, model.fit(X).predict(X))


def best_k(library: Any, rng: np.random.Generator, X: Any, most: int, counts: Any = None) -> int:
    """By BIC, with `select` if the library has one."""
    model, sizes = library.GaussianMixture(random_state=draw_seed(rng)), range(1, most + 1)
    if hasattr(library, "select"):
        model.set_params(weight_kind="frequency")
        return library.select(model, X, "bic", counts, sizes).best_.n_components
    X = X if counts is None else X.repeat(counts, axis=0)
    return 1 + int(np.argmin([model.set_params(n_components=k).fit(X).bic(X) for k in sizes]))
