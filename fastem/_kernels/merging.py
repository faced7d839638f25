"""Adding blocks' sums in a binary tree on their index, so that the bits never depend on how the
blocks were grouped into threads, chunks or files."""

from fastem._kernels.runtime.jit import kernel
from fastem._kernels.runtime.threads import Launch, workers_for
from fastem._types import Array

_STRIPE = 1024  # cells


@kernel
def _add_subtrees(blocks: Array, size: int, stripe: int, worker: int) -> None:
    """Add each whole subtree into its first block, in one `stripe` of `size` cells."""
    start = stripe * size
    for end in range(2, len(blocks) + 1, 2):
        span = 1
        while end % (2 * span) == 0:  # every subtree that ends here, smallest first
            left = blocks[end - 2 * span][start : start + size]
            right = blocks[end - span][start:]
            for cell in range(len(left)):
                left[cell] += right[cell]
            span *= 2


def _add_in_place(blocks: Array, n_threads: int) -> None:
    n_stripes = -(-blocks.shape[1] // _STRIPE)
    if (workers := workers_for(n_stripes, 4 * blocks.size, n_threads)) > 1:
        Launch(_add_subtrees, (blocks, _STRIPE), n_stripes, workers)()
    else:
        _add_subtrees(blocks, blocks.shape[1], 0, 0)


def _largest_subtree(n_blocks: int) -> int:
    return 1 << n_blocks.bit_length() - 1


class SumTree:
    """The running total of consecutive blocks."""

    def __init__(self) -> None:
        self._n_blocks = 0
        self._subtrees: list[tuple[int, Array]] = []  # (blocks covered, sum), largest first

    def add(self, blocks: Array, n_threads: int) -> None:
        """Add the next blocks, which are overwritten."""
        if len(blocks) == 1 and not self._n_blocks:  # a small fit has no more
            self._n_blocks, self._subtrees = 1, [(1, blocks[0].copy())]
            return
        while len(blocks):
            size = min(len(blocks), self._n_blocks & -self._n_blocks or len(blocks))
            self._add_aligned(blocks[:size], n_threads)
            blocks = blocks[size:]

    def _add_aligned(self, blocks: Array, n_threads: int) -> None:
        """For blocks whose own subtrees are also subtrees of the whole."""
        if len(blocks) > 1:
            _add_in_place(blocks.reshape(len(blocks), -1), n_threads)
        self._n_blocks += len(blocks)
        while len(blocks):
            size, total = _largest_subtree(len(blocks)), blocks[0].copy()
            blocks = blocks[size:]
            while self._subtrees and self._subtrees[-1][0] == size:
                total += self._subtrees.pop()[1]
                size *= 2
            self._subtrees.append((size, total))

    def total(self) -> Array | float:
        total: Array | float = self._subtrees[-1][1] if self._subtrees else 0.0
        for _, subtree in self._subtrees[-2::-1]:
            total = subtree + total
        return total
