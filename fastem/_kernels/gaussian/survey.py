"""What one look at every row can tell about numeric columns, whatever the rows' order.

Besides its range and moments, each column gets a sketch of its distinct values. A value's hash
picks a slot, and the slot keeps the least and the greatest hash that it has seen. The hash can be
undone, so the sketch holds nearly all of a few values, or a fair sample of many.
"""

import math
from typing import NamedTuple

import numpy as np

from fastem._kernels.runtime.jit import kernel, leaf, step
from fastem._kernels.runtime.threads import Launch, workers_for
from fastem._kernels.tile import RUN, frozen
from fastem._types import Array

LOW, HIGH, MISSING, WEIGHT, MEAN, VARIANCE = range(N_FACTS := 6)

_SLOTS, _LEAST_SLOTS, _ALL_SLOTS = 512, 8, 1 << 17  # for a column, and for all, to stay in cache
_FACTOR = 0x9E3779B97F4A7C15  # odd, and so invertible
_INVERSE, _HALF = np.uint64(pow(_FACTOR, -1, 1 << 64)), np.uint64(32)
_EMPTY = np.uint64((1 << 64) - 1)
_CELL_OPERATIONS = 40


@leaf
def _add_moments(facts: Array, weight: float, mean: float, variance: float) -> None:
    """Chan's update."""
    if weight > 0:
        share, offset = weight / (facts[WEIGHT] + weight), mean - facts[MEAN]
        between = share * (1 - share) * offset * offset if share < 1 else 0.0
        facts[VARIANCE] += share * (variance - facts[VARIANCE]) + between
        facts[MEAN] += share * offset
        facts[WEIGHT] += weight


@leaf
def _add_run(values: Array, shares: Array, unit: float, facts: Array, slots: Array) -> None:
    """A row's weight is its share times `unit`, or 1 if there are no `shares`."""
    low, high, pivot, n_slots = facts[LOW], facts[HIGH], facts[MEAN], np.uint64(len(slots))
    for t in range(0 if facts[WEIGHT] else len(values)):
        pivot = pivot if math.isnan(values[t]) else values[t]
    weight = first = second = 0.0
    for t in range(len(values)):
        value = np.float64(values[t]) + 0.0
        if math.isnan(value):
            facts[MISSING] = 1.0
            continue
        share = shares[t] if len(shares) else 1.0
        weight, first = weight + share, first + share * (value - pivot)
        second += share * (value - pivot) ** 2
        low, high = value if value < low else low, value if value > high else high
        bits = np.float64(value).view(np.uint64)
        code = (bits ^ (bits >> _HALF)) * np.uint64(_FACTOR)
        slot = ((code >> _HALF) * n_slots) >> _HALF
        if code < slots[slot, 0]:
            slots[slot, 0] = code
        if ~code < slots[slot, 1]:
            slots[slot, 1] = ~code
    facts[LOW], facts[HIGH], shift = low, high, first / weight
    _add_moments(facts, weight * unit, pivot + shift, max(second / weight - shift * shift, 0.0))


@step
def _scan(
    numbers: Array, shares: Array, unit: float, facts: Array, sketch: Array, n_tasks: int,
    task: int, worker: int,
) -> None:  # fmt: skip
    """Tasks share out the columns, so that no sum depends on how many there are."""
    d = numbers.shape[1]
    for start in range(0, len(numbers), RUN):
        for j in range(d * task // n_tasks, d * (task + 1) // n_tasks):
            values = numbers[start : start + RUN, j]
            _add_run(values, shares[start:], unit, facts[j], sketch[j])


@kernel
def _merge_facts(a: Array, b: Array) -> None:
    for j in range(len(a)):
        a[j, LOW], a[j, HIGH] = min(a[j, LOW], b[j, LOW]), max(a[j, HIGH], b[j, HIGH])
        a[j, MISSING] = max(a[j, MISSING], b[j, MISSING])
        _add_moments(a[j], b[j, WEIGHT], b[j, MEAN], b[j, VARIANCE])


class Survey(NamedTuple):
    facts: Array  # (d, N_FACTS)
    sketch: Array  # (d, slots, 2): the least hash, and the complement of the greatest

    @classmethod
    def blank(cls, d: int) -> Survey:
        facts, slots = np.zeros((d, N_FACTS)), min(max(_ALL_SLOTS // d, _LEAST_SLOTS), _SLOTS)
        facts[:, LOW], facts[:, HIGH] = np.inf, -np.inf
        return cls(facts, np.full((d, slots, 2), _EMPTY))

    def add(self, numbers: Array, weights: Array | None, n_threads: int) -> Survey:
        """In place."""
        unit = 1.0 if weights is None else float(weights.sum())
        shares = np.empty(0) if weights is None else weights / unit  # so that no product overflows
        workers = workers_for(numbers.shape[1], _CELL_OPERATIONS * numbers.size, n_threads)
        Launch(_scan, (frozen(numbers), shares, unit, *self, workers), workers, workers)()
        return self

    def merge(self, other: Survey) -> Survey:
        _merge_facts(facts := self.facts.copy(), other.facts.copy())
        return Survey(facts, np.minimum(self.sketch, other.sketch))

    def distinct(self) -> tuple[Array, Array]:
        """Each column's values in order, perhaps twice and then NaN; and for how many distinct
        values each of them stands."""
        codes, (d, n_slots, _) = self.sketch ^ np.array([0, _EMPTY], np.uint64), self.sketch.shape
        bits = codes * _INVERSE
        bits ^= bits >> _HALF
        values = np.where(self.sketch == _EMPTY, np.nan, bits.view(np.float64)).reshape(d, -1)
        values = np.hstack([values, self.facts[:, LOW : HIGH + 1]])
        values.sort()
        # The least of m hashes lies 1 / (m + 1) of the way through its slot.
        places = self.sketch[..., 0] * (n_slots / 2.0**64) - np.arange(n_slots)
        return values, np.maximum((n_slots / np.minimum(places, 1).sum(axis=1) - 1) / 2, 1)
