"""From a source's columns to batches for the groups that model them."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from fastem._engine.group import LARGEST, Group
from fastem._sources import Budget, Categories, Chunk, Request, Source
from fastem._sources.batch import Batch
from fastem._sources.stream import Stream, stream_of
from fastem._types import Array

Positions = tuple[tuple[int, ...], ...]
"""The columns of each group."""

_PIECE = 1 << 16  # rows


class Input(NamedTuple):
    """A source, and what to read from it."""

    source: Source
    columns: Positions
    budget: Budget
    n_threads: int
    weights: int | Array | None = None
    labels: int | Array | None = None
    keep: tuple[int, ...] = ()
    every_row: bool = False

    def chunks(self, groups: tuple[Group, ...]) -> Stream[Chunk]:
        known = [levels for group in groups for levels in group.levels]
        roles = _by_role(groups, self.columns)
        columns = roles.get("numbers", ()), roles.get("categories", ()), roles.get("counts", ())
        request = Request(*columns, self.weights, self.labels, self.keep, known, self.every_row)
        return stream_of(self.source, request, self.budget)

    def encoder(self, groups: tuple[Group, ...]) -> Encoder:
        n_threads = self.n_threads if self.source.local else 1
        return Encoder(groups, self.columns, self.source, n_threads)


def _by_role(groups: tuple[Group, ...], columns: Positions) -> dict[str, tuple[int, ...]]:
    """Groups of one role are read together, and a column that several need is read once."""
    roles: dict[str, tuple[int, ...]] = {}
    for group, own in zip(groups, columns):
        earlier = roles.get(group.role)
        roles[group.role] = tuple(dict.fromkeys(earlier + own)) if earlier else own
    return roles


def _narrowed(cells: Any, places: list[int]) -> Any:
    if isinstance(cells, Categories):
        levels, ordered = zip(*((cells.levels[c], cells.ordered[c]) for c in places))
        return Categories(cells.codes[places], levels, ordered)
    if isinstance(cells, np.ndarray):
        return cells.take(places, axis=1)
    return cells[:, places].sorted_indices()


def check_range(chunk: Chunk, source: Source, columns: tuple[int, ...], rows: Array | None) -> None:
    """Refuse the first number among `rows`, or all rows, that is infinite or nearly so."""
    if chunk.numbers is None:
        return
    rows = np.arange(chunk.size) if rows is None else rows
    for start in range(0, len(rows), _PIECE):
        numbers = chunk.numbers[rows[start : start + _PIECE]].astype(np.float64)
        for row, j in np.argwhere(np.abs(numbers) > LARGEST)[:1]:
            value = numbers[row, j]
            place = source.place(chunk.start + int(rows[start + row]), columns[j])
            if np.isinf(value):
                raise ValueError(
                    f"{place}: the value is {value}. Replace infinity by NaN if it is missing."
                )
            raise ValueError(
                f"{place}: {value:.3g} is beyond {LARGEST:.0e}, so float64 cannot hold the "
                "column's variance. Change its units."
            )


class Encoder:
    def __init__(
        self, groups: tuple[Group, ...], columns: Positions, source: Source, n_threads: int
    ) -> None:
        """The `source` is only there to name places."""
        self.groups, self.columns, self.source, self._n_threads = groups, columns, source, n_threads

    @cached_property
    def _roles(self) -> dict[str, tuple[int, ...]]:
        return _by_role(self.groups, self.columns)

    @cached_property
    def _places(self) -> dict[str, dict[int, int]]:
        return {role: {c: at for at, c in enumerate(own)} for role, own in self._roles.items()}

    def own_chunk(self, index: int, chunk: Chunk) -> Chunk:
        """The chunk with only one group's columns in its role."""
        role, columns = self.groups[index].role, self.columns[index]
        if len(self.groups) == 1 or columns is self._roles[role]:
            return chunk
        places = [self._places[role][c] for c in columns]
        return chunk._replace(**{role: _narrowed(getattr(chunk, role), places)})

    def own_chunks(self, index: int, chunks: Stream[Chunk]) -> Stream[Chunk]:
        return chunks.transform(partial(map, partial(self.own_chunk, index)))

    def __call__(self, chunk: Chunk) -> Batch:
        parts, constants = [], None
        for i, (group, columns) in enumerate(zip(self.groups, self.columns)):
            part, own = group.encode(
                self.own_chunk(i, chunk), self.source, columns, self._n_threads
            )
            parts.append(part)
            if own is not None:
                constants = own if constants is None else constants + own
        return Batch(chunk.size, tuple(parts), chunk.weights, chunk.labels, constants)

    def live_rows(self, n_components: int, chunks: Iterable[Chunk]) -> Iterator[Batch]:
        """Batches without the rows of weight 0."""
        for chunk in chunks:
            self._check_labels(chunk, n_components)
            batch = self(chunk)
            if batch.weights is None or batch.weights.all():
                yield batch
                continue
            for start in range(0, batch.size, _PIECE):
                live = np.flatnonzero(batch.weights[start : start + _PIECE])
                if len(live):
                    yield batch.pick(start + live)

    def _check_labels(self, chunk: Chunk, n_components: int) -> None:
        if chunk.labels is not None and chunk.labels.max() >= n_components:
            row = int(np.argmax(chunk.labels >= n_components))
            raise ValueError(
                f"{self.source.place(chunk.start + row)}: the label is {chunk.labels[row]}, but "
                f"with {n_components} components labels go from 0 to {n_components - 1}, or -1 if "
                "unknown."
            )

    def check_range(self, chunk: Chunk, rows: Array | None = None) -> None:
        check_range(chunk, self.source, self._roles.get("numbers", ()), rows)
