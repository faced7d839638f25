"""Finding the levels of categorical columns, and matching new rows to them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastem._families.packing import MOST_LEVELS
from fastem._kernels.levels import tally
from fastem._sources import Chunk, Coded
from fastem._sources.stream import Stream
from fastem._types import Array

_IDENTIFIER_ROWS, _IDENTIFIER_SHARE = 30, 0.9


class Inventory(NamedTuple):
    """How many rows have each level of each column; None counts the missing."""

    counts: tuple[Counter[Any], ...]
    n_rows: int = 0
    weight: float = 0.0

    def merge(self, other: Inventory) -> Inventory:
        counts = tuple(a + b for a, b in zip(self.counts, other.counts))
        return Inventory(counts, self.n_rows + other.n_rows, self.weight + other.weight)


def inventory_of(chunks: Stream[Chunk], names: Sequence[str]) -> Inventory:
    return chunks.fold(lambda items, _: _take_inventory(items, names), Inventory.merge)


def _take_inventory(chunks: Iterable[Chunk], names: Sequence[str]) -> Inventory:
    """Rows of weight 0 count for nothing, as if they were not there."""
    counters: tuple[Counter[Any], ...] = tuple(Counter() for _ in names)
    n_rows, weight = 0, 0.0
    for chunk in chunks:
        weights = np.ones(chunk.size) if chunk.weights is None else chunk.weights
        live: Any = slice(None) if weights.all() else weights > 0
        n_rows, weight = n_rows + int(np.count_nonzero(weights)), weight + weights.sum()
        for counter, name, (codes, levels) in zip(counters, names, chunk.categories):
            counts = tally(codes[live], len(levels)).tolist()
            counter.update({v: n for v, n in zip([*levels.tolist(), None], counts) if n})
            if len(counter) > MOST_LEVELS + 1:
                raise too_many_levels(name, counter)
    return Inventory(counters, n_rows, weight)


def too_many_levels(name: str, counter: Counter[Any]) -> ValueError:
    example = next(level for level in counter if level is not None)
    return ValueError(
        f"Column {name} has {len(counter) - (None in counter):,} different values, such as "
        f"{example!r}, in {counter.total():,} rows. It looks like an identifier or a measurement, "
        f"not a category (which may have up to {MOST_LEVELS:,} levels). Leave it out, or bin it."
    )


def sorted_levels(found: Iterable[Any], name: str) -> Array:
    levels = [level for level in found if level is not None]
    texts = [level for level in levels if isinstance(level, str)]
    if not levels:
        raise ValueError(f"Column {name} has no observed value. Leave it out.")
    if 0 < len(texts) < len(levels):
        other = next(level for level in levels if not isinstance(level, str))
        raise ValueError(
            f"Column {name} mixes text, such as {texts[0]!r}, with values such as {other!r}. "
            "Give it one type throughout."
        )
    return np.array(sorted(levels), object if texts else None)


def levels_to_model(inventory: Inventory, names: Sequence[str]) -> tuple[Array, ...]:
    """Each column's levels, unless it has nearly as many as rows."""
    for name, counter in zip(names, inventory.counts):
        n_levels = len(counter) - (None in counter)
        observed = (counter.total() - counter[None]) * max(1, inventory.weight / inventory.n_rows)
        if n_levels > max(_IDENTIFIER_ROWS, _IDENTIFIER_SHARE * observed):
            raise too_many_levels(name, counter)
    return tuple(sorted_levels(counter, name) for name, counter in zip(names, inventory.counts))


class Matcher:
    """Finds a chunk's levels among a column's. A number matches the text that spells it, because
    a text file's column of 1, 2 and "other" reads as numbers where "other" does not occur."""

    def __init__(self, levels: Array) -> None:
        known = levels.tolist()
        self._positions = {str(level): i for i, level in enumerate(known)}
        self._positions.update({level: i for i, level in enumerate(known)})

    def __call__(self, column: Coded) -> Array:
        """The position of each of the chunk's levels; -1 if it is unknown."""
        find = self._positions.get
        found = [find(level, find(str(level), -1)) for level in column.levels.tolist()]
        return np.array(found, np.int64)
