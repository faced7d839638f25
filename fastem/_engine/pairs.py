"""Posteriors on shortlists, as sparse matrices, from which to tell what each component is worth."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
lazy from scipy.sparse import csc_array

from fastem._engine.model import Model, Params
from fastem._engine.packed import FLOAT64, Form, Packed
from fastem._engine.rows import Rows
from fastem._kernels.shortlists import ShortlistedSums, Shortlists
from fastem._kernels.tile import BITS
from fastem._sources.batch import Batch
from fastem._trees import owned
from fastem._types import Array

_PIECE_PAIRS = 1 << 18  # a matrix and its working copies take about 100 bytes for each


class Pairs:
    """Some whole blocks of shortlisted rows. Its matrices have a row for each of theirs, and a
    column for each block and component."""

    def __init__(self, batch: Batch, lists: Shortlists, block_rows: int) -> None:
        self.batch, self._lists, self._block_rows = batch, lists, block_rows
        self._n_blocks, self._k = len(lists.starts), lists.starts.shape[1] - 1

    @classmethod
    def of(cls, batches: Iterable[Batch], block_rows: int) -> Iterator[Pairs]:
        for batch in batches:
            starts, members = batch.parts[-1]
            rows, n = batch._replace(parts=batch.parts[:-1]), len(starts)
            step = max(1, n * _PIECE_PAIRS // (len(members) + 1))
            for block in range(0, n, step):
                own = starts[block : block + step]
                lists = Shortlists(own - own[0, 0], members[own[0, 0] : own[-1, -1]])
                cut = slice(block * block_rows, (block + step) * block_rows)
                yield cls(rows.pick(cut), lists, block_rows)

    def posterior(self, model: Model, params: Params) -> tuple[Array, Any]:
        """The rows' scores, without their constants, and the matrix of their posteriors."""
        (starts, members), batch, size = self._lists, self.batch, self._block_rows
        packed = Packed(model, owned(params), np.ones(1, bool), Form(FLOAT64, gathered=True))
        packed.pack()
        space, scores, values = (
            packed.workspace(batch, size, 1, lanes=size),
            np.empty(batch.size),
            np.empty(len(members)),
        )
        steps = packed.steps(batch, space, statistics=False)
        sizes: dict[str, Any] = {
            "n_rows": batch.size,
            "block_rows": size,
            "call_blocks": 1,
        }
        arguments = self._lists, space, steps, packed.constants, packed.live
        list(
            ShortlistedSums(
                *arguments, n_sums=packed.offsets[0], scores=scores, posterior=values, **sizes
            )
        )
        rows = members + (np.arange(len(starts)) * size).repeat(starts[:, -1] - starts[:, 0])
        entries = values, rows, np.append(starts[:, :-1], len(members))
        return scores / BITS + packed.base[0], csc_array(entries, (batch.size, starts[:, 1:].size))

    def columns(self, matrix: Any, components: Array) -> Any:
        return matrix[:, (np.arange(self._n_blocks)[:, None] * self._k + components).ravel()]

    def like(self, matrix: Any) -> Pairs:
        """The same rows, with the pairs that `matrix` holds."""
        starts = matrix.indptr[
            np.arange(self._n_blocks)[:, None] * self._k + np.arange(self._k + 1)
        ]
        members = (matrix.indices % self._block_rows).astype(np.uint16)
        return Pairs(self.batch, Shortlists(starts.astype(np.int64), members), self._block_rows)

    def doubled(self) -> Pairs:
        return Pairs(self.batch, _doubled(self._lists), self._block_rows)

    def components(self, matrix: Any) -> Array:
        """Of each of its entries."""
        return np.tile(np.arange(self._k), self._n_blocks).repeat(np.diff(matrix.indptr))


def _doubled(lists: Shortlists) -> Shortlists:
    starts, members = lists
    first, last = starts[:, :1], starts[:, -1:]
    twice = [members[own[0] : own[-1]] for own in starts for _ in range(2)]
    return Shortlists(np.hstack([starts[:, :-1] + first, starts + last]), np.concatenate(twice))


def _with_doubled(batch: Batch) -> Batch:
    return batch._replace(parts=(*batch.parts[:-1], _doubled(batch.parts[-1])))


def doubled(rows: Rows) -> Rows:
    """Shortlisted rows for twice the components, of which c and k + c both have the list of c."""
    stream = rows.stream.transform(partial(map, _with_doubled))
    return replace(rows, stream=stream, held=rows.held and _with_doubled(rows.held))
