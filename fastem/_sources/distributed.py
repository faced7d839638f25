"""Dask arrays and data frames. Each partition is an ordinary table, read wherever it lives."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import dask
import dask.array as da
import numpy as np

from fastem._sources.budget import Budget
from fastem._sources.memory import MemorySource, to_block
from fastem._sources.shuffles import out_of_step, parts_of, shuffles
from fastem._sources.source import Chunk, Request, Source
from fastem._sources.stream import Stream
from fastem._types import Array

_FAN_IN = 8


class _Sealed:
    """A function that Dask must not look into. Errors in it name their partition."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, index: int | None, *arguments: Any) -> Any:
        try:
            return self._function(*arguments)
        except (ValueError, TypeError) as error:
            if index is not None and type(error) in (ValueError, TypeError):
                raise type(error)(f"In partition {index}, {error}") from None
            raise


def _task(function: Callable[..., Any], index: int | None, *arguments: Any) -> Any:
    return dask.delayed(_Sealed(function), name="fastem", pure=False)(index, *arguments)


def _compute(*tasks: Any) -> Any:
    """The user's own graph may run in this thread, and must not inherit a fit's silence."""
    with np.errstate(all="warn", under="ignore"):
        return dask.compute(*tasks)


def _has_client() -> bool:
    return type(getattr(dask.base.get_scheduler(), "__self__", None)).__name__ == "Client"


def _reduce[U](merge: Callable[[U, U], U], first: U, *others: U) -> U:
    for other in others:
        first = merge(first, other)
    return first


class DaskStream[T](Stream[T]):
    local = False

    def __init__(
        self,
        parts: list[Any],
        items: Callable[[Any], Iterable[T]],
        budget: Budget,
        sizes: Sequence[float],
    ) -> None:
        self._parts, self._items, self.budget, self._sizes = parts, items, budget, sizes

    def _each(self, job: Callable[[Iterable[T], int], Any]) -> list[Any]:
        items = self._items
        return [
            _task(lambda part, i: job(items(part), i), i, part, i)
            for i, part in enumerate(self._parts)
        ]

    def transform[U](self, change: Callable[[Iterable[T]], Iterable[U]]) -> Stream[U]:
        items = self._items
        return DaskStream(self._parts, lambda part: change(items(part)), self.budget, self._sizes)

    def cached(self) -> Stream[T]:
        """A cluster's workers spill to disk, and remake what a dead one held. Other schedulers
        would hold everything in this process, so with them each pass computes the partitions
        anew."""
        if not _has_client():
            return self
        parts = dask.persist(*self._each(lambda items, _: list(items)))
        return DaskStream(list(parts), iter, self.budget, self._sizes)

    def lasting(self) -> Stream[T]:
        return self if _has_client() else Stream(lambda: self, self.budget)

    def fold[U](self, job: Callable[[Iterable[T], int], U], merge: Callable[[U, U], U]) -> U:
        level = self._each(job)
        while len(level) > _FAN_IN:
            groups = (level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN))
            level = [_task(partial(_reduce, merge), None, *group) for group in groups]
        return _reduce(merge, *_compute(*level))

    def stack(self, job: Callable[[T], Array], like: Callable[[], Array]) -> Any:
        empty = like()
        results = self._each(lambda items, _: np.concatenate([empty, *map(job, items)]))
        shapes = ((size, *empty.shape[1:]) for size in self._sizes)
        blocks = [da.from_delayed(r, shape, meta=empty) for r, shape in zip(results, shapes)]
        return da.concatenate(blocks, allow_unknown_chunksizes=True)

    def __iter__(self) -> Iterator[T]:
        tasks = self._each(lambda items, _: list(items))
        for first in range(0, len(tasks), _FAN_IN):
            for items in _compute(*tasks[first : first + _FAN_IN]):
                yield from items


def _read(request: Request, elements: Mapping[int, range], part: Sequence[Any]) -> Iterator[Chunk]:
    rows, weights, labels = part
    if not rows.shape[0]:
        return iter(())
    source = MemorySource(to_block(rows))
    source.elements = elements  # so that every partition's vectors must be as long as the first's
    return source.read(request._replace(weights=weights, labels=labels), Budget())


class DaskSource(Source):
    local = False

    def __init__(self, collection: Any) -> None:
        if isinstance(collection, da.Array):
            example = np.zeros((1, *collection.shape[1:])[: collection.ndim], collection.dtype)
            collection = collection.rechunk({1: -1}) if collection.ndim == 2 else collection
        else:
            example = collection._meta_nonempty
            if to_block(example).list_columns:  # only real rows show how long the vectors are
                example = next(
                    filter(len, (_compute(part.head(1))[0] for part in parts_of(collection))),
                    example,
                )
        self._collection, self._example = collection, MemorySource(to_block(example))
        self.names, self.n_columns = self._example.names, self._example.n_columns
        self.elements = self._example.elements

    def __reduce__(self) -> tuple[Any, ...]:
        """Workers only need to name places, so the collection stays behind."""
        return _Place, (self.names,)

    def read(self, request: Request, budget: Budget) -> Iterator[Chunk]:
        return iter(self.partitions(request, budget))

    def place(self, row: int | None = None, column: int | None = None) -> str:
        return self._example.place(row, column)

    def default_columns(self) -> Sequence[int]:
        return self._example.default_columns()

    def numeric(self, column: int) -> bool:
        return self._example.numeric(column)

    def partitions(self, request: Request, budget: Budget) -> Stream[Chunk]:
        rows, given = self._collection, {"sample_weight": request.weights, "labels": request.labels}
        for argument, values in given.items():
            if _cut_alike(rows, values):
                rows, given[argument] = _joined(rows, values, argument), len(rows.columns)
        parts = parts_of(rows)
        extras = [_aligned(parts, values, argument) for argument, values in given.items()]
        sizes = rows.chunks[0] if isinstance(rows, da.Array) else [np.nan] * len(parts)
        read = partial(_read, request._replace(weights=None, labels=None), self.elements)
        return DaskStream([list(group) for group in zip(parts, *extras)], read, budget, sizes)


def _lengths(parts: list[Any]) -> tuple[int, ...]:
    return _compute(*(part.shape[0] for part in parts))


def _cut_alike(rows: Any, values: Any) -> bool:
    """Whether these are a Dask frame and series whose partitions have the same lengths."""
    if not (hasattr(rows, "to_dask_array") and hasattr(values, "to_dask_array")):
        return False
    return values.ndim == 1 and _lengths(parts_of(rows)) == _lengths(parts_of(values))


def _with_column(frame: Any, values: Any, name: str) -> Any:
    return frame.assign(**{name: values.array})  # by position, whatever the two indexes are


def _joined(frame: Any, series: Any, argument: str) -> Any:
    """One expression for both, since apart each would be optimised into a shuffle of its own."""
    name = argument
    while name in frame.columns:
        name += "_"
    meta = _with_column(frame._meta, series._meta, name)
    joined = frame.map_partitions(_with_column, series, name, meta=meta, align_dataframes=False)
    if len({len(shuffles(parts_of(each))) for each in (frame, series, joined)}) > 1:
        raise out_of_step(argument)
    return joined


def _aligned(parts: list[Any], values: Any, argument: str) -> list[Any]:
    """A column's position, or one value for each row, cut as the partitions are."""
    if values is None or isinstance(values, Integral):
        return [values] * len(parts)
    values = values.to_dask_array(lengths=True) if hasattr(values, "to_dask_array") else values
    values = (
        values.copy().compute_chunk_sizes()
        if isinstance(values, da.Array)
        else da.from_array(np.asarray(values))
    )
    lengths = _lengths(parts)
    if values.shape != (sum(lengths),):
        raise ValueError(
            f"{argument} has shape {values.shape}, but there are {sum(lengths):,} rows. "
            "Give one value per row."
        )
    aligned = parts_of(values.rechunk((lengths,)))
    if shuffles(aligned) != shuffles(parts):
        raise out_of_step(argument)
    return aligned


@dataclass
class _Place:
    names: tuple[str, ...] | None
    place = MemorySource.place
