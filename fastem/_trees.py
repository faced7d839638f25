"""Parameters and statistics are nested tuples of arrays whose first axis counts models.

Restarts travel as one such stack, so they share each read of the data and each NumPy call.
"""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from fastem._types import Array


def tree_map[T](function: Callable[..., Any], tree: T, *others: Any) -> T:
    if not isinstance(tree, tuple):
        return None if tree is None else function(tree, *others)  # type: ignore[return-value]
    branches = [
        function(*group) if type(group[0]) is np.ndarray else tree_map(function, *group)
        for group in zip(tree, *others)
    ]
    return tuple.__new__(type(tree), branches)


def leaves(tree: Any) -> list[Array]:
    return (
        [leaf for branch in tree for leaf in leaves(branch)] if isinstance(tree, tuple) else [tree]
    )


def owned[T](tree: T) -> T:
    """A copy in the one form that kernels take: writable, and in C order."""
    return tree_map(np.ndarray.copy, tree)


def take[T](tree: T, index: Any) -> T:
    return tree_map(itemgetter(index), tree)


def join[T](trees: Sequence[T]) -> T:
    return trees[0] if len(trees) == 1 else tree_map(lambda *arrays: np.concatenate(arrays), *trees)


def leading(values: Array, like: Array) -> Array:
    """`values`, shaped to broadcast along the first axes of `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def where[T](mask: Array, tree: T, other: T) -> T:
    if mask.all():
        return tree
    return tree_map(lambda a, b: np.where(leading(mask, a), a, b), tree, other)


def ratio(top: Array | float, bottom: Array) -> Array:
    """top / bottom, where both are 0 for an empty component and so is the result."""
    return top / np.where(bottom > 0, bottom, 1.0)


def average(values: Array, counts: Array) -> Array:
    """The mean over components, kept as a single component."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    return np.einsum("mk,mk...->m...", shares, values)[:, None]


def live_index(live: Array) -> Array | slice:
    """An index of the live models, which copies nothing if that is all of them."""
    return slice(None) if live.all() else live
