"""Samples that follow weights, labels or rarity."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastem import GaussianMixture
from fastem._engine.rows import Rows
from fastem._fitting.sampling import by_appeal, uniformly
from fastem._sources import Budget
from fastem._sources.batch import Batch
from fastem._sources.stream import Stream

N = 5000
VALUES = np.random.default_rng(0).lognormal(0, 2, N)


def rows_in(size):
    whole = Batch(N, (VALUES,))
    batches = [whole.pick(slice(start, start + size)) for start in range(0, N, size)]
    return Rows(Stream(lambda: batches, Budget()), (N,), N, N, 0.0, False, 1)


def largest(batch):
    return batch.parts[0] * (batch.parts[0] > 3)


@pytest.mark.parametrize("beside", [False, True])
def test_sums_over_a_sample_are_unbiased(beside):
    totals = []
    for rng in map(np.random.default_rng, range(300)):
        appeal = largest if beside else lambda batch: 1 + batch.parts[0]
        (draw,) = by_appeal(rows_in(N), [appeal], 200, rng)
        sample = uniformly(rows_in(N), 100, rng).first(100, draw) if beside else draw.first(100)
        totals.append([sample.weights.sum(), sample.weights @ sample.parts[0]])
    assert np.mean(totals, axis=0) * N / 100 == pytest.approx([N, VALUES.sum()], rel=0.03)


def test_a_draw_does_not_depend_on_how_the_rows_come():
    a, b = (by_appeal(rows_in(n), [largest], 50, np.random.default_rng(0))[0] for n in (N, 37))
    assert_array_equal(a.batch.parts[0], b.batch.parts[0])
    assert_array_equal(a.cutoffs[:50], b.cutoffs[:50])


def test_weighted_rows_fit_as_repeated_ones_do():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(size=(30_000, 2)), rng.normal(20, 1, (10, 2)), np.zeros((300, 2))])
    X[-300:, 1] = rng.normal(-20, 1, 300)
    counts = np.r_[np.ones(30_000, int), np.full(10, 500), np.ones(300, int)]
    model = GaussianMixture(3, random_state=0)
    with pytest.warns(UserWarning, match="column 0"):
        weighted, repeated = model.fit(X, sample_weight=counts).weights_, X.repeat(counts, axis=0)
        assert model.fit(repeated).weights_ == pytest.approx(weighted)
    assert weighted == pytest.approx(np.array([30_000, 5000, 300]) / 35_300)
