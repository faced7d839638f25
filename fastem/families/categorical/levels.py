"""Finding the levels of categorical columns, and matching new rows to them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import groupby, pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from fastem._kernels.levels import tally
from fastem._sources import Categories, Chunk, Source
from fastem._sources.stream import Stream
from fastem._types import Array
from fastem.families.categorical.packing import MOST_LEVELS

_IDENTIFIER_ROWS, _IDENTIFIER_SHARE = 30, 0.9
_RARE = 0.05  # of a level's rows
_GENOTYPE = re.compile(r"(([a-z]\d?)[/|]?\2[ /]?)+")  # such as Aa, A/a or AaBb, in lower case


class Inventory(NamedTuple):
    """How many rows have each level of each column; None counts the missing."""

    counts: tuple[Counter[Any], ...]
    orders: tuple[frozenset[tuple[Any, ...]], ...]  # those in which the source put the levels
    n_rows: int = 0
    weight: float = 0.0

    def merge(self, other: Inventory) -> Inventory:
        counts = tuple(a + b for a, b in zip(self.counts, other.counts))
        orders = tuple(a | b for a, b in zip(self.orders, other.orders))
        return Inventory(counts, orders, self.n_rows + other.n_rows, self.weight + other.weight)

    def levels(self, j: int, name: str) -> Array:
        """In the source's order if it has one, and otherwise sorted."""
        levels = sorted_levels(self.counts[j], name)
        if not self.orders[j]:
            return levels
        sorter = TopologicalSorter[Any](dict.fromkeys(levels.tolist(), ()))
        for earlier, later in (
            pair for order in sorted(self.orders[j]) for pair in pairwise(order)
        ):
            sorter.add(later, earlier)
        try:
            places = {level: place for place, level in enumerate(sorter.static_order())}
        except CycleError as error:
            raise ValueError(
                f"Column {name} is ordered, but parts of the data disagree on whether "
                f"{error.args[1][0]!r} comes before {error.args[1][1]!r}. Give it one order."
            ) from None
        return levels[np.argsort([places[level] for level in levels.tolist()])]


def inventory_of(
    chunks: Stream[Chunk], names: Sequence[str], n_threads: int, weighted: bool = False
) -> Inventory:
    """Rows of weight 0 count for nothing. Only if `weighted` do other weights count, and there is
    then no limit to the levels."""
    job = partial(_take_inventory, names, chunks.threads(n_threads), weighted)
    return chunks.fold(job, Inventory.merge)


def _take_inventory(
    names: Sequence[str], n_threads: int, weighted: bool, chunks: Iterable[Chunk], partition: int
) -> Inventory:
    counters: tuple[Counter[Any], ...] = tuple(Counter() for _ in names)
    orders: tuple[set[tuple[Any, ...]], ...] = tuple(set() for _ in names)
    n_rows, weight = 0, 0.0
    # Tallies of the same levels are added up first, which spares much work on wide data.
    for _, run in groupby(chunks, lambda chunk: chunk.categories and chunk.categories.key):
        counts: Any = 0
        for chunk in run:
            columns = cast(Categories, chunk.categories)
            counts = counts + _tally(columns, chunk.weights, n_threads, weighted)
            n_rows += chunk.size if chunk.weights is None else int(np.count_nonzero(chunk.weights))
            weight += chunk.size if chunk.weights is None else chunk.weights.sum()
        entries = counts.tolist()
        for j, (start, levels) in enumerate(zip(columns.offsets.tolist(), columns.levels)):
            found = zip([None, *levels.tolist()], entries[start : start + len(levels) + 1])
            counters[j].update({level: n for level, n in found if n})
            if columns.ordered[j]:
                orders[j].add(tuple(levels.tolist()))
            if len(counters[j]) > MOST_LEVELS + 1 and not weighted:
                raise too_many_levels(names[j], counters[j])
    return Inventory(counters, tuple(map(frozenset, orders)), n_rows, weight)


def _tally(columns: Categories, weights: Array | None, n_threads: int, weighted: bool) -> Array:
    if weights is not None and weighted:
        sums = (
            np.bincount(np.add(c, 1, dtype=np.intp), weights, len(levels) + 1)
            for c, levels, _ in columns
        )
        return np.concatenate(list(sums))
    codes = columns.codes if weights is None or weights.all() else columns.codes[:, weights > 0]
    return tally(codes, columns.offsets, n_threads)


def check_spellings(inventory: Inventory, source: Source, columns: Sequence[int]) -> None:
    """Refuse a rare level of a text file that differs from another only as a slip would."""
    for counter, column in zip(inventory.counts, columns):
        alike = defaultdict[str, Counter[str]](Counter)
        for level, n in counter.items():
            if isinstance(level, str):
                alike[unicodedata.normalize("NFKC", level).casefold().removesuffix(".")][level] = n
        for key, spellings in alike.items():
            (usual, _), (rare, n) = spellings.most_common(1)[0], spellings.most_common()[-1]
            genotypes = _GENOTYPE.fullmatch(key) and all(s.lower() == key for s in spellings)
            if n < _RARE * spellings.total() and not genotypes and source.typed_by_hand(column):
                raise ValueError(
                    f'{source.place(None, column)}: "{rare}" looks like a slip for "{usual}", '
                    f"which is {spellings[usual] / n:,.0f} times as common. Fix it or, if they are "
                    "different levels, list the column in text=[...]."
                )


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
    return tuple(inventory.levels(j, name) for j, name in enumerate(names))


class Matcher:
    """Finds a chunk's levels among a column's. A number matches the text that spells it, because
    a text file's column of 1, 2 and "other" reads as numbers where "other" does not occur."""

    def __init__(self, levels: Array) -> None:
        known = levels.tolist()
        self._positions: dict[Any, int] = {str(level): i for i, level in enumerate(known)}
        if levels.dtype.kind == "f":  # a float32 level is written with fewer digits
            self._positions |= {
                float(str(np.float32(v))): i
                for i, v in enumerate(known)
                if abs(v) < 1e38 and float(np.float32(v)) == v
            }
        self._positions.update({level: i for i, level in enumerate(known)})

    def __call__(self, levels: Array) -> list[int]:
        """The position of each of the chunk's levels; -1 if it is unknown."""
        find = self._positions.get
        return [find(level, find(str(level), -1)) for level in levels.tolist()]
