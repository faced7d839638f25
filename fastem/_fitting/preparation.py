"""The first look at the data: its levels, ranges and weights, and a sample."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from fastem._families.categorical import CategoricalFamily
from fastem._families.family import Family
from fastem._families.gaussian.columns import OutOfRange
from fastem._families.levels import check_spellings, inventory_of, levels_to_model
from fastem._families.model import Model
from fastem._fitting.encoding import Input
from fastem._fitting.rows import Meter, Rows, power_of_two
from fastem._fitting.weighing import UNKNOWN, Weighing
from fastem._kernels.gaussian.extremes import RUN
from fastem._sources import Chunk
from fastem._sources.batch import Batch, by_window, coalesced, concatenate, in_multiples
from fastem._sources.stream import Stream
from fastem._types import Array

_CALIBRATION_ROWS = 8192
_FEW_ROWS = 1 << 16
_SAMPLE_BYTES = 16 << 20
_WIDEST_SAMPLE_BYTES = 96 << 20  # binds from 1,500 columns
_WINDOW_BYTES = 4 << 20


class _Survey(NamedTuple):
    weighing: Weighing
    constant: float
    float32: bool
    parts: tuple[Array, ...]


_NO_ROWS = _Survey(Weighing(), 0.0, False, ())


class Surveyed(NamedTuple):
    """Rows that have all been read and checked. Nothing here depends on the seed."""

    data: Input
    chunks: Stream[Chunk]
    rows: Rows
    families: tuple[Family, ...]
    facts: tuple[Array, ...]  # each family's survey
    weighing: Weighing
    weight_kind: str | None  # None if every weight is 1


class Prepared(NamedTuple):
    rows: Rows
    families: tuple[Family, ...]
    sample: Batch  # uniform and in random order, so each of its beginnings is a sample too
    weighing: Weighing
    weight_kind: str | None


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
            Weighing.of(batch.size, batch.weights, batch.labels),
            0.0
            if batch.constants is None
            else float((batch.constants * batch.row_weights()).sum()),
            all(getattr(part, "dtype", None) == np.float32 for part in batch.parts),
            tuple(family.survey(part, n_threads) for family, part in zip(families, batch.parts)),
        )
        total = _merge(families, total, survey)
    return [total]


def _with_levels(
    family: Family, data: Input, columns: tuple[int, ...], chunks: Stream[Chunk]
) -> Family:
    if not isinstance(family, CategoricalFamily):
        return family
    inventory = inventory_of(chunks, family.names, data.n_threads)
    Weighing(inventory.n_rows, inventory.weight).check()
    if family.levels:  # a fit that goes on from another keeps its levels
        return family.with_levels(family.levels, True, inventory.n_rows)
    check_spellings(inventory, data.table, columns)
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


def find_levels(
    data: Input, chunks: Stream[Chunk], families: tuple[Family, ...], meter: Meter
) -> tuple[Stream[Chunk], tuple[Family, ...]]:
    """The chunks, kept if this has read them, and the families with their levels."""
    if not any(isinstance(family, CategoricalFamily) for family in families):
        return chunks, families
    chunks, meter.passes = chunks.kept(), meter.passes + 1
    return chunks, tuple(
        _with_levels(f, data, columns, chunks) for f, columns in zip(families, data.columns)
    )


def _row_bytes(families: tuple[Family, ...]) -> int:
    return 8 * sum(len(f.names) for f in families if f.reads == "numbers") + 8


def survey(
    data: Input,
    chunks: Stream[Chunk],
    families: tuple[Family, ...],
    n_components: int,
    weight_kind: str,
    meter: Meter,
) -> Surveyed:
    """Read and check every row."""
    batches = chunks.transform(partial(data.encoder(families).live_rows, n_components))
    batches = batches if _rereadable(data, families) else _kept(batches)
    rows = Rows(batches, (), 0.0, 0.0, 0.0, False, data.n_threads, meter)
    window = power_of_two(_WINDOW_BYTES / _row_bytes(families), RUN, 1 << 17)
    surveys = rows.fold(partial(_survey, families, window, rows.job_threads), operator.add)
    weighing, constant, float32, facts = reduce(partial(_merge, families), surveys) or _NO_ROWS
    count, kind = weighing.total(weight_kind), weighing.kind(weight_kind)
    rows = replace(
        rows,
        sizes=tuple(part.weighing.n_rows if part else 0 for part in surveys),
        weight=weighing.weight,
        count=count,
        constant=constant / weighing.weight,
        float32=float32,
        certain=weighing.n_rows / count if kind == UNKNOWN else 1.0,
    )
    return Surveyed(
        data, chunks, rows, families, facts, weighing, kind if weighing.weighted else None
    )


@contextmanager
def _naming_the_cell(surveyed: Surveyed) -> Iterator[None]:
    try:
        yield
    except OutOfRange:
        check = surveyed.data.encoder(surveyed.families).check_range
        surveyed.chunks.fold(lambda items, _: [check(chunk) for chunk in items], operator.add)
        raise


def prepare(surveyed: Surveyed, n_components: int, rng: np.random.Generator | None) -> Prepared:
    """Draw a sample, and calibrate the families. Without `rng` there will be no search, so the
    sample is small."""
    _, _, rows, families, facts, *weights = surveyed
    row_bytes = _row_bytes(families)
    sample = _draw(
        rows, _SAMPLE_BYTES // (row_bytes + 24) if rng else 0, n_components, rng, row_bytes
    )
    wide = row_bytes > 512 and getattr(families[0], "prior", None) is None  # sorting would be slow
    head = sample.pick(slice(max(256, _WINDOW_BYTES // row_bytes) if wide else _CALIBRATION_ROWS))
    with _naming_the_cell(surveyed):
        families = tuple(
            family.calibrated(own, rows.size, part, head.row_weights())
            for family, own, part in zip(families, facts, head.parts)
        )
    prepared = _rearranged(Prepared(rows, families, sample, *weights), n_components, rng)  # type: ignore[arg-type]
    in_place = prepared.rows is rows and _in_place(surveyed)
    return prepared._replace(rows=_held(prepared.rows, families, in_place))


def adapt(surveyed: Surveyed) -> tuple[tuple[Family, ...], Rows]:
    """Make families that have already been fitted ready for one more batch of a stream."""
    rows = _held(surveyed.rows, surveyed.families, _in_place(surveyed))
    small = rows.held is not None and rows.size <= _CALIBRATION_ROWS
    sample = (
        rows.held if rows.held and small else _draw(rows, 0, 1, None, _row_bytes(surveyed.families))
    )
    with _naming_the_cell(surveyed):
        groups = zip(surveyed.families, surveyed.facts, sample.parts)
        return tuple(family.adapted(own, part, sample) for family, own, part in groups), rows


def _in_place(surveyed: Surveyed) -> bool:
    """Whether the rows are the user's own array, and no others."""
    table, whole = surveyed.data.table, _rereadable(surveyed.data, surveyed.families)
    return whole and table.in_memory and surveyed.rows.size == getattr(table, "n_rows", None)


def _held(rows: Rows, families: tuple[Family, ...], in_place: bool) -> Rows:
    """Passes are quicker to set up on one batch: the user's own array, or a copy of few rows."""
    n_bytes = rows.size * (Model(families, 1).cost.row_bytes + 24)
    if rows.stream.local and (in_place or n_bytes <= rows.stream.budget.chunk_bytes):
        return replace(rows, held=concatenate(list(rows.stream)))
    return rows


def _draw(
    rows: Rows, wanted: int, n_components: int, rng: np.random.Generator | None, row_bytes: int
) -> Batch:
    """A sample keyed on the seed and the number of rows alone. One that is nearly all of many rows
    would save nothing."""
    most = (
        rows.size
        if rows.size <= min(wanted, _FEW_ROWS)
        else power_of_two(min(wanted, rows.size / 3), 1, 1 << 18)
    )
    size = max(min(_CALIBRATION_ROWS, _WIDEST_SAMPLE_BYTES // row_bytes), most, 16 * n_components)
    rng = rng or np.random.default_rng(0)
    return rows.take(rng.choice(rows.size, min(size, rows.size), replace=False))


def _sizes(batches: Iterable[Batch], partition: int) -> tuple[int, ...]:
    return (sum(batch.size for batch in batches),)


def _rearranged(prepared: Prepared, n_components: int, rng: np.random.Generator | None) -> Prepared:
    """Sort or collapse the rows, for as long as a family finds that it pays."""
    rows, families, sample, *_ = prepared
    change = families[0].rearranger(sample, rows.size)
    if change is None:
        return prepared
    window = power_of_two(_WINDOW_BYTES / Model(families, 1).cost.row_bytes, RUN, 1 << 18)
    stream = _kept(rows.stream.transform(partial(by_window, change, window)))
    if change(sample).size == sample.size:  # only sorted, which the next pass can do as it goes
        return prepared._replace(rows=replace(rows, stream=stream))
    fewer = replace(rows, stream=stream)
    fewer = replace(fewer, sizes=fewer.fold(_sizes, operator.add))
    prepared = prepared._replace(
        rows=fewer, sample=_draw(fewer, sample.size, n_components, rng, _row_bytes(families))
    )
    again = fewer.size < rows.size / 2 and rows.size > window
    return _rearranged(prepared, n_components, rng) if again else prepared
