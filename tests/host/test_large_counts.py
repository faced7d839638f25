"""Counts past 2**31. Set FASTEM_BILLIONS=1 to stream that many real rows, which takes minutes."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastem import CategoricalMixture, CategoricalStats, GaussianMixture, GaussianStats
from fastem._fitting.preparation import Weighing

ROWS = np.array([[0.0], [0.0], [0.0], [4.0]])


def test_merged_counts():
    gaussian, categorical = GaussianStats().update(ROWS), CategoricalStats().update(ROWS)
    weighing = Weighing.of(4, np.ones(4))
    for _ in range(32):
        gaussian, categorical = gaussian.merge(gaussian), categorical.merge(categorical)
        weighing = weighing.merge(weighing)
    assert gaussian.update([[1.0]]).count == 2**34 + 1
    assert categorical.update([[4.0]]).counts[0].tolist() == [3 * 2**32, 2**32 + 1]
    assert weighing.observations("sampling") == weighing.observations("frequency") == 2**34
    assert_allclose(gaussian.standard_error, (3 / 2**34) ** 0.5, rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.float32])
@pytest.mark.parametrize(
    ("kind", "score"),
    [(GaussianMixture, -np.log(6 * np.pi * np.e) / 2), (CategoricalMixture, np.log(27 / 256) / 4)],
)
def test_frequencies_that_sum_past_their_own_type(kind, score, dtype):
    weights = np.full(4, 2**30, dtype)
    model = kind().fit(ROWS, sample_weight=weights)
    assert model.n_samples_ == 2**32
    assert_allclose(model.log_likelihood_, 2**32 * score, rtol=1e-12)
    bic = -2 * model.log_likelihood_ + model.n_parameters_ * np.log(2**32)
    assert_allclose(model.bic(ROWS, weights), bic, rtol=1e-14)


@pytest.mark.skipif(not os.environ.get("FASTEM_BILLIONS"), reason="takes minutes")
def test_a_real_stream(tmp_path):
    n = 2**31 + 2**20
    X = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.float32, (n, 1))  # a sparse file
    X[-(2**20) :] = 1
    X.flush()
    share = 2**20 / n
    stats = GaussianStats().update(tmp_path / "rows.npy")
    model = GaussianMixture(algorithm="em", max_iter=1, tol=0, variance_floor=1e-9).fit(X)
    assert stats.count == model.n_samples_ == n
    assert_allclose([stats.mean.item(), model.means_.item()], share, rtol=1e-4)
