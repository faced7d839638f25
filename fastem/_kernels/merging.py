"""Adding blocks' sums in a binary tree on their index, so that the bits never depend on how the
blocks were grouped into threads, chunks or files."""

from fastem._kernels.runtime.jit import step
from fastem._kernels.runtime.threads import Launch, workers_for
from fastem._types import Array

_STRIPE = 1024  # cells


@step
def _add_into_first(blocks: Array, stripe: int, worker: int) -> None:
    start = stripe * _STRIPE
    for end in range(2, len(blocks) + 1, 2):
        span = 1
        while end % (2 * span) == 0:  # every subtree that ends here, smallest first
            left = blocks[end - 2 * span][start : start + _STRIPE]
            right = blocks[end - span][start:]
            for cell in range(len(left)):
                left[cell] += right[cell]
            span *= 2


class SumTree:
    """The running total of consecutive blocks."""

    def __init__(self) -> None:
        self._n_blocks = 0
        self._subtrees: list[tuple[int, Array]] = []  # (blocks covered, sum), largest first

    def add(self, blocks: Array, n_threads: int) -> None:
        """Add the next blocks, which are overwritten."""
        while len(blocks):
            size = 1 << len(blocks).bit_length() - 1
            size = min(size, self._n_blocks & -self._n_blocks or size)
            span, blocks = blocks[:size], blocks[size:]
            if size > 1:
                n_stripes = -(-span.size // (size * _STRIPE))
                workers = workers_for(n_stripes, 4 * span.size, n_threads)
                Launch(_add_into_first, (span.reshape(size, -1),), n_stripes, workers)()
            self._n_blocks += size
            total = span[0].copy()
            while self._subtrees and self._subtrees[-1][0] == size:
                total += self._subtrees.pop()[1]
                size *= 2
            self._subtrees.append((size, total))

    def total(self) -> Array | float:
        total: Array | float = 0.0
        for _, subtree in reversed(self._subtrees):
            total = subtree + total
        return total
