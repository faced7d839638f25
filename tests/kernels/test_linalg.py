import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastem._kernels.gaussian.linalg import precision_factors


@pytest.mark.parametrize("d", [*range(1, 14), 31, 32, 33, 130])
def test_factors_on_every_target(d):
    roots = np.random.default_rng(d).normal(size=(5, d, 2 * d))
    covariances = roots @ roots.swapaxes(1, 2)
    covariances[1, -1, -1] = -1  # and the next matrix, in the same scratch, must not suffer
    factors, sound = precision_factors(covariances), [0, 2, 3, 4]
    expected = np.linalg.inv(np.linalg.cholesky(covariances[sound])).swapaxes(1, 2)
    assert_allclose(factors[sound], expected, rtol=1e-9, atol=1e-13)
    assert np.isnan(factors[1]).any()
