"""Calling a user's methods: checking what they return, and holding their dicts as matrices."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastem._types import Array
from fastem.families.base import Family

Shapes = dict[str, tuple[int, ...]]
"""Of each named array, for one component."""


def size_of(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))


def named(matrix: Array, shapes: Shapes) -> dict[str, Array]:
    """Copies, which the user's code may change."""
    arrays, at = {}, 0
    for name, shape in shapes.items():
        arrays[name] = (
            matrix[:, at : (at := at + math.prod(shape))].reshape(len(matrix), *shape).copy()
        )
    return arrays


def shapes_of(arrays: Any, what: str) -> Shapes:
    if not isinstance(arrays, Mapping) or not arrays or not all(isinstance(n, str) for n in arrays):
        raise ValueError(f"{what} must be a dict from names to arrays; got {arrays!r:.80}.")
    return {name: np.shape(arrays[name])[1:] for name in sorted(arrays)}


def _numbers(value: Any, shape: tuple[int, ...], what: str, meaning: str) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{what} must be an array of real numbers; got {value!r:.80}.")
    if array.shape != shape:
        raise ValueError(f"{what} must have shape {shape}, {meaning}; got {array.shape}.")
    return array


def flattened(arrays: Any, shapes: Shapes, k: int, what: str) -> Array:
    """(k, values), which `named` undoes."""
    if not isinstance(arrays, Mapping) or arrays.keys() != shapes.keys():
        found = list(shapes_of(arrays, what))
        raise ValueError(f"{what} must always have the names {list(shapes)}; got {found}.")
    meaning = "with the components first"
    columns = (
        _numbers(arrays[name], (k, *shape), f'"{name}" in {what}', meaning).reshape(k, -1)
        for name, shape in shapes.items()
    )
    return np.concatenate(list(columns), axis=1, dtype=np.float64)


class Calls(NamedTuple):
    """A family's methods, on one model's (components, values) matrices."""

    family: Family
    param_shapes: Shapes
    stat_shapes: Shapes

    @classmethod
    def of_statistics(cls, family: Family, X: Array) -> Calls:
        """With the shapes that one component's statistics turn out to have."""
        calls, stats = cls(family, {}, {}), family.statistics(X, np.ones((len(X), 1)), None)
        return calls._replace(stat_shapes=shapes_of(stats, calls._result("statistics")))

    @classmethod
    def probed(cls, family: Family, X: Array, sums: Array, n_rows: int) -> Calls:
        """With its parameters' shapes too, from the `sums` of all the rows. `X` are some."""
        calls, counts = cls.of_statistics(family, X), np.full(1, float(n_rows))
        try:
            params = family.maximise(named(sums, calls.stat_shapes), counts)
        except np.linalg.LinAlgError as error:
            raise ValueError(
                f"{calls._name('maximise')} failed on all the rows: {error}"
            ) from error
        calls = calls._replace(param_shapes=shapes_of(params, calls._result("maximise")))
        values = calls.finite("maximise", calls.maximise(sums, counts), X)
        calls.finite("log_density", np.maximum(calls.log_density(X, values), 0), X)
        return calls

    def _name(self, method: str) -> str:
        return f"{type(self.family).__name__}.{method}"

    def _result(self, method: str) -> str:
        return f"the result of {self._name(method)}"

    def finite(self, method: str, values: Array, X: Array) -> Array:
        if np.isfinite(values).all():
            return values
        gaps = " The rows have missing cells, which it gets as NaN." * bool(np.isnan(X).any())
        raise ValueError(f"{self._name(method)} gave NaN or infinity.{gaps}")

    def log_density(self, X: Array, params: Array) -> Array:
        shape = len(X), len(params)
        try:
            logs = self.family.log_density(X, named(params, self.param_shapes))
        except np.linalg.LinAlgError:  # a wild trial, which is then rejected
            return np.full(shape, np.nan)
        return _numbers(logs, shape, self._result("log_density"), "which is (rows, components)")

    def statistics(self, X: Array, resp: Array, params: Array | None) -> Array:
        given = None if params is None else named(params, self.param_shapes)
        try:
            stats = self.family.statistics(X, resp, given)
        except np.linalg.LinAlgError:
            return np.full((resp.shape[1], size_of(self.stat_shapes)), np.nan)
        return flattened(stats, self.stat_shapes, resp.shape[1], self._result("statistics"))

    def maximise(self, sums: Array, counts: Array) -> Array:
        try:
            params = self.family.maximise(named(sums, self.stat_shapes), counts.copy())
        except np.linalg.LinAlgError:
            return np.full((len(counts), size_of(self.param_shapes)), np.nan)
        return flattened(params, self.param_shapes, len(counts), self._result("maximise"))
