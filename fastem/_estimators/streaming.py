"""One-pass, mergeable maximum-likelihood estimates for a single distribution."""

import copy
import math
from abc import ABC, abstractmethod
from functools import partial
from typing import Any, Self

import numpy as np

from fastem import _checks as check
from fastem._engine.encoding import Input
from fastem._estimators.arguments import thread_count
from fastem._estimators.columns import Features, column_or_values, free_columns
from fastem._fitting.limits import check_size
from fastem._kernels.gaussian.linalg import precision_factors
from fastem._sources import Budget, Request, open_source
from fastem._sources.memory import is_frame
from fastem._sources.stream import stream_of
from fastem._types import Array, Data
from fastem.families import Gaussian
from fastem.families.categorical.levels import Inventory, check_spellings, inventory_of
from fastem.families.gaussian.single import Summary, merge_summaries, summarise
from fastem.families.gaussian.values import GaussianMoments, inflation


class _Streaming(ABC):
    def __init__(
        self, *, n_threads: int | None = None, memory_limit: str | int | None = None
    ) -> None:
        self.n_threads, self.memory_limit = n_threads, memory_limit
        self._features: Features | None = None
        self._state: Any = None

    @abstractmethod
    def _read(self, data: Input, features: Features) -> Any: ...

    @staticmethod
    @abstractmethod
    def _combine(a: Any, b: Any) -> Any:
        """Either may be None, for no rows."""

    def update(self, data: Data, sample_weight: Any = None) -> Self:
        """Add rows, reading them once. Weights are frequencies. After an error nothing has
        changed."""
        if (isinstance(data, np.ndarray) or is_frame(data)) and data.shape[:1] == (0,):
            return self  # an empty chunk of a stream
        source = open_source(data, once=True, expected=self.columns)
        weights = column_or_values(source, sample_weight)
        chosen = free_columns(source, (weights,))
        features = self._features or Features.choose(source, chosen, (chosen,))
        columns = features.find(source, type(self).__name__, (weights,))
        n_threads = thread_count(self.n_threads)
        read = Input(source, columns, Budget(self.memory_limit, n_threads), n_threads, weights)
        self._state, self._features = (
            self._combine(self._state, self._read(read, features)),
            features,
        )
        return self

    def merge(self, other: Self) -> Self:
        """The statistics of both sets of rows. Neither is changed."""
        if type(other) is not type(self):
            raise TypeError(f"Cannot merge {type(self).__name__} with {type(other).__name__}.")
        a, b = self._features, other._features
        if (
            a
            and b
            and (a.n_features != b.n_features or (a.names and b.names and a.names != b.names))
        ):
            raise ValueError(
                f"Cannot merge statistics of different columns: {a.labels()[0]} and "
                f"{b.labels()[0]}."
            )
        merged = copy.copy(self)
        merged._state, merged._features = self._combine(self._state, other._state), a or b
        return merged

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The columns' names, if they have any."""
        return self._features.names if self._features else None

    def _seen(self) -> tuple[Any, tuple[str, ...]]:
        if self._state is None or self._features is None:
            raise ValueError(f"This {type(self).__name__} has seen no rows. Call update first.")
        return self._state, self._features.labels()[0]


class GaussianStats(_Streaming):
    """The mean and covariance of complete rows.

    >>> stats = GaussianStats().update([[1.0], [2.0]]).update([[6.0]])
    >>> stats.mean, stats.covariance(ddof=1)
    (array([3.]), array([[7.]]))
    """

    _combine = staticmethod(merge_summaries)

    def _read(self, data: Input, features: Features) -> Summary | None:
        groups = (Gaussian(names=features.labels()[0]),)
        check_size(groups, 1, data.budget)
        chunks = data.chunks(groups)
        job = partial(summarise, data.encoder(groups), data.budget, chunks.threads(data.n_threads))
        return chunks.fold(job, merge_summaries)

    @property
    def _moments(self) -> GaussianMoments:
        return self._seen()[0].moments

    @property
    def count(self) -> float:
        """The number of rows, or the sum of their weights."""
        return _plain(self._state.weight) if self._state else 0

    @property
    def mean(self) -> Array:
        return self._moments.mean[0, 0]

    def covariance(self, ddof: float = 0, mean: Any = None) -> Array:
        """The scatter over `count - ddof`, about the sample mean or a known `mean`."""
        centre, shift, covariance = (array[0, 0] for array in self._moments)
        if not self.count > check.non_negative("ddof", ddof):
            raise ValueError(f"ddof={ddof} needs more rows than that, but there are {self.count}.")
        if mean is not None:
            offset = (centre - check.array("mean", mean, centre.shape, ())) + shift
            covariance = covariance + np.outer(offset, offset)
        return covariance * (self.count / (self.count - ddof))

    @property
    def standard_error(self) -> Array:
        """Of the mean: s / sqrt(count), where s has divisor `count - 1`."""
        return np.sqrt(self.covariance(ddof=1).diagonal() / self.count)

    @property
    def log_likelihood(self) -> float:
        """The total, at the maximum-likelihood estimates."""
        covariance, (_, names) = self.covariance(), self._seen()
        for j in np.flatnonzero(covariance.diagonal() <= 0):
            raise ValueError(
                f"The values of column {names[j]} are all identical, so the likelihood has no "
                "maximum."
            )
        factor = precision_factors(covariance)
        if not inflation(covariance, factor) < 1e14:
            raise ValueError(
                "The rows lie in a plane (some columns determine another), so the likelihood has "
                "no maximum."
            )
        return float(
            self.count
            * (np.log(factor.diagonal()).sum() - len(factor) * math.log(2 * math.pi * math.e) / 2)
        )


def _plain(count: float) -> float:
    return int(count) if float(count).is_integer() else float(count)


class CategoricalStats(_Streaming):
    """How often each level occurs. Every result has one entry for each column, and leaves out that
    column's missing answers.

    >>> CategoricalStats().update([["a"], ["b"], ["b"], ["b"]]).probabilities()
    [array([0.25, 0.75])]
    """

    @staticmethod
    def _combine(a: Any, b: Any) -> Any:
        return a.merge(b) if a and b else a or b

    def _read(self, data: Input, features: Features) -> Inventory:
        chunks = stream_of(
            data.source, Request(categories=data.columns[0], weights=data.weights), data.budget
        )
        inventory = inventory_of(chunks, features.labels()[0], data.n_threads, weighted=True)
        check_spellings(inventory, data.source, data.columns[0])
        return inventory

    @property
    def categories(self) -> list[Array]:
        """Sorted, unless the column is an ordered categorical."""
        inventory, names = self._seen()
        return [
            inventory.levels(j, name) if inventory.counts[j].keys() - {None} else np.empty(0)
            for j, name in enumerate(names)
        ]

    @property
    def counts(self) -> list[Array]:
        pairs = zip(self._seen()[0].counts, self.categories)
        return [
            np.array([counter[level] for level in levels.tolist()]) for counter, levels in pairs
        ]

    def probabilities(self, alpha: float = 0) -> list[Array]:
        """(n_k + alpha) / (N + alpha K)."""
        alpha = check.non_negative("alpha", alpha)
        return [(counts + alpha) / (counts + alpha).sum() for counts in self.counts]

    @property
    def standard_error(self) -> list[Array]:
        """Of each proportion: sqrt(p (1 - p) / N)."""
        return [
            np.sqrt(p * (1 - p) / counts.sum())
            for p, counts in zip(self.probabilities(), self.counts)
        ]
