"""The merge law: any split of the rows gives the whole, for every kind of statistic."""

from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastem import CategoricalStats, GaussianStats, reference
from fastem._engine.expectation import evaluate
from tests.support import FAMILIES, prepared, problem

N = 300
WEIGHTS = np.random.default_rng(0).integers(1, 5, N).astype(float)


def mixture_statistics(family, missing):
    """Rows are left out by giving them no weight, so that every piece has all the levels."""
    case = problem(family, N, missing=missing)

    def read(rows):
        model, params, data = prepared(case, WEIGHTS * np.isin(np.arange(N), rows))
        return model, evaluate(data.rows, model, params).statistics()

    def values(piece):
        """After the M step, because a tied scatter matrix has meaning only once pooled."""
        model, stats = piece
        return [stats.counts, *(v for part in model.maximise(stats).parts for v in part[:2])]

    return read, lambda a, b: (a[0], a[0].merge(a[1], b[1])), values


def streaming_statistics(kind, X, values):
    return lambda rows: kind().update(X[rows], WEIGHTS[rows]), kind.merge, values


KINDS = {
    **{family: lambda family=family: mixture_statistics(family, 0) for family in FAMILIES},
    **{
        f"{f} with gaps": lambda f=f: mixture_statistics(f, 0.05) for f in ("full", "diag", "mixed")
    },
    "GaussianStats": lambda: streaming_statistics(
        GaussianStats, problem("full", N).X + 1e9, lambda s: [s.count, s.mean, s.covariance()]
    ),
    "CategoricalStats": lambda: streaming_statistics(
        CategoricalStats,
        problem("categorical", N, missing=0.2).X,
        lambda s: s.categories + s.counts,
    ),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("cuts", [[150], [3], [297], [3, 6, 100, 290]], ids=str)
def test_any_split_gives_the_whole(kind, cuts):
    read, merge, values = KINDS[kind]()
    pieces = [read(rows) for rows in np.split(np.arange(N), cuts)]
    from_the_left, from_the_right = reduce(merge, pieces), reduce(merge, pieces[::-1])
    for merged in (from_the_left, from_the_right):
        for ours, whole in zip(values(merged), values(read(np.arange(N))), strict=True):
            assert_allclose(ours, whole, rtol=1e-11, atol=1e-13, equal_nan=False)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("n", "d"), [(3, 1), (300, 3), (40_001, 9)])
def test_gaussian_stats_equal_their_twin(n, d, dtype):
    X = (problem("full", n, d).X + 100).astype(dtype)
    weights = np.random.default_rng(0).integers(1, 4, n).astype(float)
    stats, twin = GaussianStats().update(X, weights), reference.gaussian_estimates(X, weights)
    ours = stats.mean, stats.covariance(), stats.standard_error, stats.log_likelihood
    for value, expected in zip(ours, twin):
        assert_allclose(value, expected, rtol=1e-10, atol=1e-13)
    assert_allclose(stats.covariance(ddof=1), np.cov(X.T, fweights=weights), rtol=1e-10)
    offsets = X - np.full(d, 99.0)
    about = offsets.T @ (weights[:, None] * offsets) / weights.sum()
    assert_allclose(stats.covariance(mean=np.full(d, 99)), about, rtol=1e-10)


def test_categorical_stats_equal_their_twin():
    X = problem("categorical", N, missing=0.2).X
    stats = CategoricalStats().update(X, WEIGHTS)
    ours = zip(stats.categories, stats.counts, stats.probabilities(), stats.standard_error)
    for column, values in zip(X.T, ours, strict=True):
        assert_allclose(values, reference.categorical_estimates(column, WEIGHTS), rtol=1e-12)
    assert_array_equal(CategoricalStats().update([[0], [1], [1]]).probabilities(1), [[0.4, 0.6]])


def test_no_rows_change_nothing_and_nor_does_merging():
    a, b = GaussianStats().update([[1.0], [3.0]]), GaussianStats().update([[8.0]])
    assert a.merge(b).mean == GaussianStats().merge(b).merge(GaussianStats()).merge(a).mean == 4
    assert (a.count, a.mean, b.count, b.mean) == (2, 2, 1, 8)


@pytest.mark.parametrize("value", [3.0, 0.1, 1e9 + 0.1])
def test_identical_values_have_no_maximum(value):
    stats = GaussianStats().update(np.full((1001, 1), value)).update([[value]] * 3)
    assert stats.covariance() == 0
    with pytest.raises(ValueError, match="all identical"):
        _ = stats.log_likelihood
