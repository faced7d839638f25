"""Products of sparse counts' scores, at a cost that follows the entries and not the columns.

The scores are dense, but they are a linear map of the sparse counts. So the counts are multiplied
out first, and the map is applied to their sums.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations_with_replacement, groupby

import numpy as np
from scipy import sparse

from fastem._engine.scores import Scores
from fastem._sources.batch import Batch, concatenate
from fastem._types import Array

_LEAST_COLUMNS = 64
_DENSITY = 0.05
_ENTRIES = 1 << 17  # in a joined block, counting one more for each row and component


def _entries(batch: Batch) -> int:
    return int(batch.parts[0].offsets[-1] - batch.parts[0].offsets[0])


def is_sparse(groups: list[Scores], batch: Batch) -> bool:
    scores, *others = groups
    if others or scores.sparse_map() is None:
        return False
    return scores.size >= _LEAST_COLUMNS and _entries(batch) < _DENSITY * batch.size * scores.size


def joined(scores: list[Scores], k: int, blocks: Iterable[Batch]) -> Iterator[Batch]:
    """Runs of sparse blocks as one, since merging their sums would cost more than making them."""
    for thin, run in groupby(blocks, lambda block: is_sparse(scores, block)):
        if not thin:
            yield from run
            continue
        held, entries = [], 0
        for block in run:
            held.append(block)
            entries += _entries(block) + k * block.size
            if entries >= _ENTRIES:
                yield concatenate(held)
                held, entries = [], 0
        if held:
            yield concatenate(held)


class SparseScores:
    """One block's scores, with the weight's score of 1 before each component's."""

    def __init__(self, groups: list[Scores], batch: Batch) -> None:
        (scores,) = groups
        self.counts = batch.parts[0].matrix()
        self.rows = sparse.hstack([sparse.csr_array(np.ones((batch.size, 1))), self.counts], "csr")
        self.columns = self.rows.T.tocsr()
        self.maps = [
            sparse.csr_array(sparse.block_diag([np.eye(1), c])) for c in scores.sparse_map()
        ]

    def _products(self, a: int, b: int, weights: Array) -> Array:
        sums = (self.columns @ (sparse.diags_array(weights) @ self.rows)).toarray()
        return self.maps[a] @ (self.maps[b] @ sums).T

    def within(self, shares: Array) -> Array:
        return np.array([self._products(c, c, share) for c, share in enumerate(shares)])

    def outer(self, posterior: Array, weights: Array) -> Array:
        k, width = len(posterior), self.maps[0].shape[0]
        total = np.empty((k, width, k, width))
        for a, b in combinations_with_replacement(range(k), 2):
            total[a, :, b] = self._products(a, b, weights * posterior[a] * posterior[b])
            total[b, :, a] = total[a, :, b].T
        return total.reshape(k * width, -1)
