"""Counts past 2**31. Set FASTEM_BILLIONS=1 to stream that many real rows, which takes minutes."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastem
from fastem import CategoricalMixture, CategoricalStats, GaussianMixture, GaussianStats
from fastem._engine.weighing import Weighing

ROWS = np.array([[0.0], [0.0], [0.0], [4.0]])


def test_merged_counts():
    gaussian, categorical = GaussianStats().update(ROWS), CategoricalStats().update(ROWS)
    weighing = Weighing.of(4, np.ones(4))
    for _ in range(32):
        gaussian, categorical = gaussian.merge(gaussian), categorical.merge(categorical)
        weighing = weighing.merge(weighing)
    assert gaussian.update([[1.0]]).count == 2**34 + 1
    assert categorical.update([[4.0]]).counts[0].tolist() == [3 * 2**32, 2**32 + 1]
    assert weighing.total("sampling") == weighing.total("frequency") == 2**34
    assert_allclose(gaussian.standard_error, (3 / 2**34) ** 0.5, rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.float32])
@pytest.mark.parametrize(
    ("kind", "score"),
    [(GaussianMixture, -np.log(6 * np.pi * np.e) / 2), (CategoricalMixture, np.log(27 / 256) / 4)],
)
def test_frequencies_that_sum_past_their_own_type(kind, score, dtype):
    weights = np.full(4, 2**30, dtype)
    model = kind(weight_kind="frequency").fit(ROWS, sample_weight=weights)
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


def test_a_vast_vocabulary_is_searched_by_its_commonest_words_and_fitted_whole(monkeypatch):
    from fastem.families import multinomial as counts
    from fastem.families.tables import family as tabular

    rng, n = np.random.default_rng(0), 3000
    topics = rng.integers(4, size=n)
    common = 10 * topics[:, None] + rng.integers(25, size=(n, 8))
    words = np.hstack([common, rng.integers(100, 2000, (n, 4))])
    X = sparse.csr_array((np.ones(words.size), words.ravel(), 12 * np.arange(n + 1)))
    whole = fastem.MultinomialMixture(4, random_state=0).fit(X)
    monkeypatch.setattr(counts, "_SEARCH_CELLS", 400)
    monkeypatch.setattr(counts, "_SEARCH_COLUMNS", 100)
    monkeypatch.setattr(tabular, "_ACCELERATED_CELLS", 1000)
    lean = fastem.MultinomialMixture(4, random_state=0).fit(X)
    assert lean.converged_
    assert lean.score(X) >= whole.score(X)
    before = lean.score(X)
    assert lean.set_params(warm_start=True, tol=1e-10).fit(X).score(X) - before < 1e-6
