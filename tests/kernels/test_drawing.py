import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastem._kernels.drawing import draw_labels


@pytest.mark.parametrize("n", [1, 7, 50_000])
@pytest.mark.parametrize("k", [1, 2, 5, 3000])
def test_labels_invert_the_distribution_function(k, n):
    weights = np.random.default_rng(k).dirichlet(np.full(k, 0.1))
    weights[[0, -1]] *= k < 5
    edges = weights.cumsum() / weights.cumsum()[-1]
    labels = draw_labels(weights, n, np.random.default_rng(0))
    assert_array_equal(labels, edges.searchsorted(np.random.default_rng(0).random(n), "right"))
    assert weights[labels].all()
