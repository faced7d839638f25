"""The words and numbers that the user has declared to mean a missing value."""

import contextlib
import datetime
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
lazy import pyarrow as pa

from fastem._sources.blocks import Block, Columns
from fastem._sources.levels import spelt_date
from fastem._types import Array
lazy from fastem._sources import arrow


class Missing:
    """A word that spells a number stands for that number, however it is written."""

    def __init__(self, words: Sequence[str], point: str, literal: Collection[int]) -> None:
        """In `literal` columns, only the words themselves count."""
        self._words, self._point, self._literal = {word.strip() for word in words}, point, literal
        self._numbers = {self._number(word) for word in words} - {None}

    def _number(self, cell: Any) -> float | None:
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            if not isinstance(cell, bool):
                return float(cell.replace(self._point, ".") if isinstance(cell, str) else cell)
        return None

    def masked(self, block: Block) -> Block:
        def column(c: int) -> Any:
            values = block.column(c)
            hits = self._hits(values, c in self._literal)
            if not hits.any():
                return values
            if isinstance(values, np.ndarray):
                return np.ma.masked_where(hits, values)
            return values.take(pa.array(np.arange(len(hits)), mask=hits))

        return Columns(column, block.size, (), block.written)

    def _hits(self, values: Any, literal: bool) -> Array:
        if not isinstance(values, np.ndarray):
            values = arrow.whole(values)
            if hasattr(values, "dictionary"):
                hits = np.append(self._hits(values.dictionary, literal), False)
                return hits[values.indices.cast("int64").fill_null(-1).to_numpy()]
            values = values.to_numpy(zero_copy_only=False)
        if values.dtype.kind == "M":
            values = values.astype("M8[us]")  # or nanoseconds would come as integers
        if values.dtype.kind in "iuf":  # a float32 column holds -9.9 only as nearly as it can
            numbers = np.array(
                [*self._numbers], values.dtype if values.dtype.kind == "f" else float
            )
            return np.isin(values, numbers)
        return np.array([self._is_declared(cell, literal) for cell in values.tolist()], bool)

    def _is_declared(self, cell: Any, literal: bool) -> bool:
        if isinstance(cell, bytes):
            cell = cell.decode(errors="replace")
        if isinstance(cell, datetime.date) and cell == cell:  # NaT is no date
            cell = spelt_date(cell)
        if isinstance(cell, str) and cell.strip() in self._words:
            return True
        return not literal and self._number(cell) in self._numbers
