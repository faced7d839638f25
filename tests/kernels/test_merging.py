import numpy as np
import pytest

from fastem._kernels.merging import SumTree


def tree_sum(blocks):
    if len(blocks) == 1:
        return blocks[0]
    half = 1 << (len(blocks) - 1).bit_length() - 1
    return tree_sum(blocks[:half]) + tree_sum(blocks[half:])


@pytest.mark.parametrize("n_blocks", [1, 2, 7, 64, 101])
@pytest.mark.parametrize("n_cells", [1, 1023, 2049])
def test_any_grouping_of_blocks_gives_the_same_bits_on_every_target(n_blocks, n_cells):
    rng = np.random.default_rng(0)
    blocks = rng.normal(size=(n_blocks, 1, n_cells))
    for n_cuts in range(6):
        tree = SumTree()
        for group in np.split(blocks.copy(), np.sort(rng.integers(n_blocks + 1, size=n_cuts))):
            tree.add(group, n_threads=1 + n_cuts % 2)
        assert tree.total().tobytes() == tree_sum(blocks).tobytes()
