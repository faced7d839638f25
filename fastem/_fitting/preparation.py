"""The first look at the data: its levels, ranges and weights, and a sample."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from fastem._families.categorical import CategoricalFamily
from fastem._families.family import Family
from fastem._families.gaussian.columns import OutOfRange
from fastem._families.levels import Inventory, levels_to_model, take_inventory
from fastem._families.model import Model
from fastem._fitting.checkpoint import Journal
from fastem._fitting.encoding import Input
from fastem._fitting.rows import Meter, Rows, power_of_two
from fastem._kernels.gaussian.extremes import RUN
from fastem._sources import Chunk
from fastem._sources.batch import Batch, by_window, coalesced, concatenate, in_multiples
from fastem._sources.stream import Stream
from fastem._types import Array

_CALIBRATION_ROWS = 8192
_FEW_ROWS = 1 << 16
_SAMPLE_BYTES = 16 << 20
_WINDOW_BYTES = 4 << 20


class Weighing(NamedTuple):
    """What the row weights add up to."""

    n_rows: int = 0  # of positive weight
    weight: float = 0.0
    n_fractional: int = 0
    least: float = math.inf  # of the positive ones

    @classmethod
    def of(cls, size: int, weights: Array | None) -> Weighing:
        if weights is None:
            return cls(size, size, 0, 1.0)
        fractional = int(np.count_nonzero(weights != np.floor(weights)))
        least = float(weights.min(where=weights > 0, initial=math.inf))
        return cls(int(np.count_nonzero(weights)), float(weights.sum()), fractional, least)

    def merge(self, other: Weighing) -> Weighing:
        n_rows, weight, n_fractional, _ = map(operator.add, self, other)
        return Weighing(n_rows, weight, n_fractional, min(self.least, other.least))

    def kind(self, asked: str) -> str:
        return asked if asked != "auto" else "sampling" if self.n_fractional else "frequency"

    def observations(self, asked: str) -> float:
        """How many observations the rows stand for."""
        if not self.n_rows:
            raise ValueError(
                "sample_weight is zero in every row. At least one weight must be positive."
            )
        if not 1e-250 < self.weight < 1e250:
            raise ValueError(
                f"sample_weight sums to {self.weight:.3g}, which is out of range. Rescale it."
            )
        if self.least < 1e-200 * self.weight:
            raise ValueError(
                f"sample_weight holds {self.least:.3g} but sums to {self.weight:.3g}, so that "
                "row's "
                "share would underflow. Set such weights to 0."
            )
        return self.weight if self.kind(asked) == "frequency" else self.n_rows


class _Survey(NamedTuple):
    weighing: Weighing
    constant: float
    float32: bool
    parts: tuple[Array, ...]


class Prepared(NamedTuple):
    rows: Rows
    families: tuple[Family, ...]
    sample: Batch  # uniform and in random order, so each of its beginnings is a sample too
    weighing: Weighing

    def journalled(self, journal: Journal | None) -> Prepared:
        """The same, but with every later pass kept in `journal`."""
        if journal is None:
            return self
        journal.follow(self.rows, [getattr(family, "levels", ()) for family in self.families])
        return self._replace(rows=replace(self.rows, journal=journal))


def _merge(families: tuple[Family, ...], a: Any, b: Any) -> Any:
    if a is None or b is None:
        return a or b
    parts = tuple(type(f).merge_surveys(*ab) for f, *ab in zip(families, a.parts, b.parts))
    return _Survey(
        a.weighing.merge(b.weighing), a.constant + b.constant, a.float32 and b.float32, parts
    )


def _survey(
    families: tuple[Family, ...],
    window: int,
    n_threads: int,
    batches: Iterable[Batch],
    partition: int,
) -> list[_Survey | None]:
    total = None
    for batch in in_multiples(batches, window, window):
        survey = _Survey(
            Weighing.of(batch.size, batch.weights),
            0.0
            if batch.constants is None
            else float((batch.constants * batch.row_weights()).sum()),
            all(getattr(part, "dtype", None) == np.float32 for part in batch.parts),
            tuple(family.survey(part, n_threads) for family, part in zip(families, batch.parts)),
        )
        total = _merge(families, total, survey)
    return [total]


def _with_levels(family: Family, chunks: Stream[Chunk]) -> Family:
    if not isinstance(family, CategoricalFamily):
        return family
    inventory = chunks.fold(lambda items, _: take_inventory(items, family.names), Inventory.merge)
    Weighing(inventory.n_rows, inventory.weight).observations("auto")
    if family.levels:  # a fit that goes on from another keeps its levels
        return family.with_levels(family.levels, True, inventory.n_rows)
    missing = [None in counter for counter in inventory.counts]
    return family.with_levels(levels_to_model(inventory, family.names), missing, inventory.n_rows)


def _kept(batches: Stream[Batch]) -> Stream[Batch]:
    return batches.transform(partial(coalesced, batches.budget.chunk_bytes // 2)).kept()


def _rereadable(data: Input, families: tuple[Family, ...]) -> bool:
    plain = data.weights is None or (
        isinstance(data.weights, np.ndarray) and bool(data.weights.all())
    )
    whole = data.columns == (tuple(range(data.table.n_columns)),) and families[0].reads == "numbers"
    return data.table.direct and whole and plain


def prepare(
    data: Input,
    families: tuple[Family, ...],
    n_components: int,
    weight_kind: str,
    rng: np.random.Generator | None,
    meter: Meter,
    chunks: Stream[Chunk] | None = None,
) -> Prepared:
    """Read and check every row. Without `rng` there will be no search, so the sample is small.

    `chunks`, if given, stand in for the table's own.
    """
    chunks = chunks or data.chunks(families)
    if any(isinstance(family, CategoricalFamily) for family in families):
        chunks, meter.passes = chunks.kept(), meter.passes + 1
        families = tuple(_with_levels(family, chunks) for family in families)
    encoder = data.encoder(families)
    batches = chunks.transform(partial(encoder.live_rows, n_components))
    batches = batches if _rereadable(data, families) else _kept(batches)
    row_bytes = 8 * sum(len(f.names) for f in families if f.reads == "numbers") + 8
    rows = Rows(batches, (), 0.0, 0.0, 0.0, False, data.n_threads, meter)
    job = partial(
        _survey, families, power_of_two(_WINDOW_BYTES / row_bytes, RUN, 1 << 17), rows.job_threads
    )
    surveys = rows.fold(job, operator.add)
    survey = reduce(partial(_merge, families), surveys) or _Survey(Weighing(), 0.0, False, ())
    count, weight = survey.weighing.observations(weight_kind), survey.weighing.weight
    sizes = tuple(part.weighing.n_rows if part else 0 for part in surveys)
    rows = Rows(
        batches,
        sizes,
        weight,
        count,
        survey.constant / weight,
        survey.float32,
        data.n_threads,
        meter,
    )
    sample = _draw(rows, _SAMPLE_BYTES // (row_bytes + 24) if rng else 0, n_components, rng)
    wide = row_bytes > 512 and getattr(families[0], "prior", None) is None  # sorting would be slow
    head = sample.pick(slice(max(256, _WINDOW_BYTES // row_bytes) if wide else _CALIBRATION_ROWS))
    try:
        families = tuple(
            family.calibrated(facts, rows.size, part, head.row_weights())
            for family, facts, part in zip(families, survey.parts, head.parts)
        )
    except OutOfRange:
        chunks.fold(lambda items, _: [encoder.check_range(chunk) for chunk in items], operator.add)
        raise
    prepared = _rearranged(Prepared(rows, families, sample, survey.weighing), n_components, rng)
    in_place = prepared.rows is rows and _rereadable(data, families) and data.table.in_memory
    return prepared._replace(rows=_held(prepared.rows, families, in_place))


def _held(rows: Rows, families: tuple[Family, ...], in_place: bool) -> Rows:
    """Passes are quicker to set up on one batch: the user's own array, or a copy of few rows."""
    n_bytes = rows.size * (Model(families, 1).cost.row_bytes + 24)
    if rows.stream.local and (in_place or n_bytes <= rows.stream.budget.chunk_bytes):
        return replace(rows, held=concatenate(list(rows.stream)))
    return rows


def _draw(rows: Rows, wanted: int, n_components: int, rng: np.random.Generator | None) -> Batch:
    """A sample keyed on the seed and the number of rows alone. One that is nearly all of many rows
    would save nothing."""
    most = (
        rows.size
        if rows.size <= min(wanted, _FEW_ROWS)
        else power_of_two(min(wanted, rows.size / 3), 1, 1 << 18)
    )
    size = max(_CALIBRATION_ROWS, most, 16 * n_components)
    rng = rng or np.random.default_rng(0)
    return rows.take(rng.choice(rows.size, min(size, rows.size), replace=False))


def _sizes(batches: Iterable[Batch], partition: int) -> tuple[int, ...]:
    return (sum(batch.size for batch in batches),)


def _rearranged(prepared: Prepared, n_components: int, rng: np.random.Generator | None) -> Prepared:
    """Sort or collapse the rows, for as long as a family finds that it pays."""
    rows, families, sample, weighing = prepared
    change = families[0].rearranger(sample, rows.size)
    if change is None:
        return prepared
    window = power_of_two(_WINDOW_BYTES / Model(families, 1).cost.row_bytes, RUN, 1 << 18)
    stream = _kept(rows.stream.transform(partial(by_window, change, window)))
    if change(sample).size == sample.size:  # only sorted, which the next pass can do as it goes
        return prepared._replace(rows=replace(rows, stream=stream))
    fewer = replace(rows, stream=stream)
    fewer = replace(fewer, sizes=fewer.fold(_sizes, operator.add))
    prepared = Prepared(fewer, families, _draw(fewer, sample.size, n_components, rng), weighing)
    again = fewer.size < rows.size / 2 and rows.size > window
    return _rearranged(prepared, n_components, rng) if again else prepared
