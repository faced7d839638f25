"""The first look at the data: its levels, ranges and weights, and a sample."""

import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from fastem._engine.encoding import Input
from fastem._engine.group import Group, OutOfRange
from fastem._engine.model import Model
from fastem._engine.rows import Meter, Rows, power_of_two
from fastem._engine.weighing import UNKNOWN, Weighing
from fastem._fitting import tuning
from fastem._fitting.sampling import Appeal, Draw, by_appeal, uniformly
from fastem._kernels.tile import RUN
from fastem._sources import Chunk
from fastem._sources.batch import Batch, by_window, coalesced, concatenate, in_multiples
from fastem._sources.stream import Stream
from fastem._trees import ratio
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
    classes: Array  # the weight of the rows with each label
    parts: tuple[Any, ...]


_NO_ROWS = _Survey(Weighing(), 0.0, False, np.zeros(0), ())


class Surveyed(NamedTuple):
    """Rows that have all been read and checked. Nothing here depends on the seed."""

    data: Input
    chunks: Stream[Chunk]
    rows: Rows
    groups: tuple[Group, ...]
    facts: tuple[Any, ...]  # each group's survey
    classes: Array
    weighing: Weighing
    weight_kind: str | None  # None if every weight is 1


class Prepared(NamedTuple):
    rows: Rows
    groups: tuple[Group, ...]
    sample: Draw
    facts: tuple[Any, ...]
    weighing: Weighing
    weight_kind: str | None


def _merge(groups: tuple[Group, ...], a: Any, b: Any) -> Any:
    if a is None or b is None:
        return a or b
    parts = tuple(type(group).merge_surveys(*ab) for group, *ab in zip(groups, a.parts, b.parts))
    totals = a.constant + b.constant, a.float32 and b.float32, a.classes + b.classes
    return _Survey(a.weighing.merge(b.weighing), *totals, parts)


def _survey(
    groups: tuple[Group, ...],
    k: int,
    window: int,
    n_threads: int,
    batches: Iterable[Batch],
    partition: int,
) -> list[_Survey | None]:
    weighing, constant, float32 = Weighing(), 0.0, True
    parts: tuple[Any, ...] = (None,) * len(groups)
    classes = np.zeros(k)
    for batch in in_multiples(batches, window, window):
        weighing = weighing.merge(Weighing.of(batch.size, batch.weights, batch.labels))
        if batch.constants is not None:
            constant += float((batch.constants * batch.row_weights()).sum())
        if batch.labels is not None:
            classes += np.bincount(batch.labels + 1, batch.weights, k + 1)[1:]
        float32 &= all(getattr(part, "dtype", None) == np.float32 for part in batch.parts)
        pairs = zip(groups, parts, batch.parts)
        parts = tuple(g.survey(total, part, batch.weights, n_threads) for g, total, part in pairs)
    return [_Survey(weighing, constant, float32, classes, parts) if weighing.n_rows else None]


def _cached(batches: Stream[Batch]) -> Stream[Batch]:
    return batches.transform(partial(coalesced, batches.budget.chunk_bytes // 2)).cached()


def _rereadable(data: Input, groups: tuple[Group, ...]) -> bool:
    plain = data.weights is None or (
        isinstance(data.weights, np.ndarray) and bool(data.weights.all())
    )
    whole = data.columns == (tuple(range(data.source.n_columns)),) and all(
        g.continuous for g in groups
    )
    return data.source.direct and whole and plain


def find_levels(
    data: Input, chunks: Stream[Chunk], groups: tuple[Group, ...], meter: Meter
) -> tuple[Stream[Chunk], tuple[Group, ...]]:
    """The chunks, cached if this has read them, and the groups with their levels."""
    if not any(group.role == "categories" for group in groups):
        return chunks, groups
    chunks, meter.passes, encoder = chunks.cached(), meter.passes + 1, data.encoder(groups)
    return chunks, tuple(
        group.with_found_levels(encoder.own_chunks(i, chunks), data.source, columns, data.n_threads)
        for i, (group, columns) in enumerate(zip(groups, data.columns))
    )


def _row_bytes(groups: tuple[Group, ...]) -> int:
    return 8 * sum(len(group.names) for group in groups if group.role == "numbers") + 8


def survey(
    data: Input,
    chunks: Stream[Chunk],
    groups: tuple[Group, ...],
    n_components: int,
    weight_kind: str,
    meter: Meter,
) -> Surveyed:
    """Read and check every row."""
    batches = chunks.transform(partial(data.encoder(groups).live_rows, n_components))
    batches = batches if _rereadable(data, groups) else _cached(batches)
    rows = Rows(batches, (), 0.0, 0.0, 0.0, False, data.n_threads, meter)
    window = power_of_two(_WINDOW_BYTES / _row_bytes(groups), RUN, 1 << 17)
    surveys = rows.fold(
        partial(_survey, groups, n_components, window, rows.job_threads), operator.add
    )
    total = reduce(partial(_merge, groups), surveys) or _NO_ROWS
    weighing, constant, float32, classes, facts = total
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
        data, chunks, rows, groups, facts, classes, weighing, kind if weighing.weighted else None
    )


@contextmanager
def _naming_the_cell(surveyed: Surveyed) -> Iterator[None]:
    try:
        yield
    except OutOfRange:
        check = surveyed.data.encoder(surveyed.groups).check_range
        surveyed.chunks.fold(lambda items, _: [check(chunk) for chunk in items], operator.add)
        raise


def prepare(surveyed: Surveyed, n_components: int, rng: np.random.Generator | None) -> Prepared:
    """Draw a sample, and calibrate the groups. Without `rng` there will be no search, so the
    sample is small."""
    _, _, rows, groups, facts, classes, weighing, weight_kind = surveyed
    row_bytes = _row_bytes(groups)
    size = _sample_size(rows, _SAMPLE_BYTES // (row_bytes + 24) if rng else 0, row_bytes)
    size = max(size, plain_rows(n_components))
    rng = rng or np.random.default_rng(0)
    appeal = partial(_appeal, weighing.weight, classes)
    sample = _draw(rows, size, appeal if weighing.weighted or classes.any() else None, rng)
    wide = row_bytes > 512 and not any(g.continuous and g.has_prior for g in groups)  # slow to sort
    head = sample.first(max(256, _WINDOW_BYTES // row_bytes) if wide else _CALIBRATION_ROWS)
    with _naming_the_cell(surveyed):
        groups = tuple(
            group.calibrated(own, rows.size, part, head.row_weights())
            for group, own, part in zip(groups, facts, head.parts)
        )
    arranged, sample = _rearranged(rows, groups, sample, appeal, rng)
    rows = _held(arranged, groups, arranged is rows and _in_place(surveyed))
    return Prepared(rows, groups, sample, facts, weighing, weight_kind)


def adapt(surveyed: Surveyed) -> tuple[tuple[Group, ...], Rows]:
    """Make groups that have already been fitted ready for one more batch of a stream."""
    rows = _held(surveyed.rows, surveyed.groups, _in_place(surveyed))
    if (sample := rows.held) is None or rows.size > _FEW_ROWS:
        size = _sample_size(rows, 0, _row_bytes(surveyed.groups))
        sample = uniformly(rows, size, np.random.default_rng(0)).batch
    with _naming_the_cell(surveyed):
        groups = zip(surveyed.groups, surveyed.facts, sample.parts)
        return tuple(group.adapted(own, part, sample) for group, own, part in groups), rows


def _in_place(surveyed: Surveyed) -> bool:
    """Whether the rows are the user's own array, and no others."""
    source, whole = surveyed.data.source, _rereadable(surveyed.data, surveyed.groups)
    return whole and source.in_memory and surveyed.rows.size == getattr(source, "n_rows", None)


def _held(rows: Rows, groups: tuple[Group, ...], in_place: bool) -> Rows:
    """Passes are quicker to set up on one batch: the user's own array, or a copy of few rows."""
    n_bytes = rows.size * (Model(groups, 1).cost.row_bytes + 24)
    if rows.stream.local and (in_place or n_bytes <= rows.stream.budget.chunk_bytes):
        return replace(rows, held=concatenate(list(rows.stream)))
    return rows


def plain_rows(k: int) -> int:
    """The sample for a start that no search follows."""
    least, most = tuning.PLAIN_ROWS
    return max(least, min(tuning.PLAIN_ROWS_PER_COMPONENT * k, most), tuning.ROWS_PER_COMPONENT * k)


def _sample_size(rows: Rows, wanted: int, row_bytes: int) -> int:
    """A sample that is nearly all of many rows would save nothing."""
    if rows.size > min(wanted, _FEW_ROWS):
        wanted = power_of_two(min(wanted, rows.size / 3), 1, 1 << 18)
    return max(min(_CALIBRATION_ROWS, _WIDEST_SAMPLE_BYTES // row_bytes), wanted)


def _appeal(weight: float, classes: Array, batch: Batch) -> Array:
    """A row's share of the `weight`, and more if it is one of the few that have its label."""
    shares = batch.row_weights() / weight
    if batch.labels is None or not classes.any():
        return shares
    boosts = ratio(tuning.LABELLED_SHARE * weight / np.count_nonzero(classes), classes)
    return shares * np.append(np.maximum(boosts, 1), 1)[batch.labels]


def _draw(rows: Rows, size: int, appeal: Appeal | None, rng: np.random.Generator) -> Draw:
    draw = by_appeal(rows, [appeal], size, rng)[0] if appeal else uniformly(rows, size, rng)
    assert draw is not None
    return draw


def _sizes(batches: Iterable[Batch], partition: int) -> tuple[int, ...]:
    return (sum(batch.size for batch in batches),)


def _rearranged(
    rows: Rows, groups: tuple[Group, ...], sample: Draw, appeal: Appeal, rng: np.random.Generator
) -> tuple[Rows, Draw]:
    """Sort or collapse the rows, for as long as a group finds that it pays."""
    model = Model(groups, 1)
    while change := model.rearranger(sample.batch, rows.size, range(len(groups))):
        window, before = power_of_two(_WINDOW_BYTES / model.cost.row_bytes, RUN, 1 << 18), rows.size
        rows = replace(
            rows, stream=_cached(rows.stream.transform(partial(by_window, change, window)))
        )
        if change(sample.batch).size == sample.size:  # only sorted, which a pass does as it goes
            break
        rows = replace(rows, sizes=rows.fold(_sizes, operator.add))
        sample = _draw(rows, sample.size, appeal, rng)
        if rows.size >= before / 2 or before <= window:
            break
    return rows, sample
