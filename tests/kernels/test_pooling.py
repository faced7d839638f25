"""Components near one point are evaluated as a matrix product, and only while that is accurate."""

import numpy as np
import pytest

from fastem._fitting.optimisers import FLOAT32_RESOLUTION
from fastem._kernels.gaussian.plan import PooledPlan
from tests.kernels.test_passes import check_pass
from tests.support import problem

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SHAPES = [("full", 4, 4), ("full", 7, 13), ("full", 16, 8), ("diag", 1, 12), ("diag", 19, 23)]
SHAPES += [("spherical", 5, 16), ("tied", 1, 2), ("tied", 18, 5), ("mixed", 5, 7)]


@pytest.fixture
def pooled(monkeypatch):
    """Whether the pooled form suited, each time that it was tried."""
    verdicts, suits = [], PooledPlan.suits

    def watched(plan):
        verdicts.append(suits(plan))
        return verdicts[-1]

    monkeypatch.setattr(PooledPlan, "suits", watched)
    return verdicts


@pytest.mark.parametrize(("family", "d", "k"), SHAPES)
def test_float64_on_every_target(family, d, k, pooled):
    case = problem(family, 2048 + 37 * d, d, k)
    check_pass(case)
    check_pass(case, weights=np.random.default_rng(0).uniform(0.1, 3, len(case.X)))
    assert pooled[0]


@pytest.mark.parametrize(("family", "d", "k"), SHAPES[:-1])
def test_float32_on_every_target(family, d, k, pooled):
    check_pass(problem(family, 16_384 + 37 * d, d, k), np.float32, 2e-5)
    assert pooled[0]


def moved(case, scale, offset):
    """The clusters `scale` times as far apart, and all shifted by `offset`."""
    old = case.twin.components.means
    nearest = np.square(case.X[:, None] - old).sum(axis=2).argmin(axis=1)
    means = scale * old + offset
    twin = case.twin._replace(components=case.twin.components._replace(means=means))
    X = case.X + (means - old)[nearest]
    return case._replace(X=X, twin=twin, starts=case.starts | {"means_init": means})


@pytest.mark.parametrize("family", ["full", "diag", "tied"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 2e-5)])
def test_as_accurate_on_either_side_of_its_reach(family, dtype, tolerance, pooled):
    case, verdicts = problem(family, 16_400, 5, 12), set()
    for scale in 2.0 ** np.arange(8):
        pooled.clear()
        check_pass(moved(case, scale, offset=1000), dtype, tolerance)
        verdicts.add(pooled[0])
    assert verdicts == {True, False}


def test_nearly_collinear_columns_are_not_pooled(pooled):
    case, mix = problem("full", 4000, 4, 4), np.ones((4, 4)) + 1e-3 * np.eye(4)
    means, covariances, kind, *_ = case.twin.components
    means, covariances = means @ mix, mix @ covariances @ mix
    twin = case.twin._replace(components=type(case.twin.components)(means, covariances, kind))
    starts = {"means_init": means, "precisions_init": np.linalg.inv(covariances)}
    check_pass(case._replace(X=case.X @ mix, twin=twin, starts=starts), tolerance=1e-8)
    assert pooled[0] is False


@pytest.mark.parametrize("family", ["full", "diag", "tied"])
def test_float32_rounding_does_not_bias_the_likelihood(family, pooled):
    case = moved(problem(family, 200_000, 4, 12), 2, offset=0)
    X = case.X.astype(np.float32)
    single, double = (case.stepped(1).fit(rows) for rows in (X, X.astype(float)))
    assert pooled[0]
    assert 0 < abs(single.lower_bound_ - double.lower_bound_) < FLOAT32_RESOLUTION / 2
