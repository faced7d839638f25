"""One fused pass, and the predictions, against the NumPy twins over ragged shapes.

Tests named `every_target` are also run by test_targets.py, compiled in other ways.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastem import reference
from tests.support import COVARIANCE_TYPES, assert_close, bits, problem

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TABLES = ("categorical", "multinomial", "poisson")
SHAPES = [
    *((1, 1, 1), (2, 1, 2), (7, 2, 1), (31, 3, 2), (33, 4, 3), (255, 5, 4), (257, 6, 5)),
    *((513, 7, 9), (2049, 3, 17), (4097, 8, 2), (300, 2, 33), (101, 33, 3), (90, 70, 2)),
]


def check_pass(case, dtype=np.float64, tolerance=1e-10, weights=None):
    """The ridge keeps the floors out of it, even on one row."""
    X, twin, ridge = case.X.astype(dtype), case.twin, {}
    if isinstance(twin.components, reference.Gaussian):
        ridge = {"reg_covar": 0.5}
        twin = twin._replace(components=twin.components._replace(**ridge))
    expected, history = reference.run_em(X.astype(float), twin, 1, weights)
    model = case.stepped(1, **ridge).fit(X, sample_weight=weights)
    assert_close(model, expected, tolerance)
    assert_allclose(model.lower_bound_, history[0], rtol=tolerance, atol=tolerance)
    return model


def check_predictions(case, dtype=np.float64, tolerance=1e-10):
    X = case.X.astype(dtype)
    model = case.started(max_iter=0).fit(X)
    scores, posterior = reference.e_step(X.astype(float), case.twin)
    assert_allclose(model.score_samples(X), scores, rtol=tolerance, atol=tolerance)
    assert_allclose(model.predict_proba(X), posterior, atol=tolerance, equal_nan=False)
    chosen = posterior[np.arange(len(X)), model.predict(X)]
    assert_allclose(chosen, posterior.max(axis=1), atol=tolerance)
    assert_array_equal(model.score_samples(X[-1:]), model.score_samples(X)[-1:])


@pytest.mark.parametrize("family", COVARIANCE_TYPES + TABLES)
@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_ragged_shapes(family, shape, missing):
    case = problem(family, *shape, missing)
    check_pass(case)
    check_pass(case, weights=np.random.default_rng(0).uniform(0.1, 3, len(case.X)))
    check_predictions(case)


@pytest.mark.parametrize("family", COVARIANCE_TYPES)
@pytest.mark.parametrize(("d", "k"), [(1, 1), (2, 3), (5, 2), (9, 17), (33, 3)])
def test_float32_tiles(family, d, k):
    case = problem(family, 16_384 + 37 * d, d, k)
    single = check_pass(case, np.float32, 2e-5)
    double = case.stepped(1, reg_covar=0.5).fit(case.X.astype(np.float32).astype(float))
    assert bits(single.means_) != bits(double.means_), "float32 tiles were not used"
    check_predictions(case, np.float32, 1e-4)


@pytest.mark.parametrize("family", ["full", "diag"])
def test_float32_rows_with_gaps(family):
    case = problem(family, 16_400, 5, 2, missing=0.1)
    check_pass(case, np.float32)
    check_predictions(case, np.float32, 1e-4)


@pytest.mark.parametrize("family", COVARIANCE_TYPES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-8), (np.float32, 1e-4)])
def test_a_start_far_from_the_rows(family, dtype, tolerance):
    case = problem(family, 16_400, 5, 1)
    check_pass(case._replace(X=case.X + 1e5), dtype, tolerance)


def separated(family, n, d, k):
    """Most responsibilities are negligible, so kernels may skip rows."""
    case = problem(family, n, d, k)
    means = 30 * case.twin.components.means
    twin = case.twin._replace(components=case.twin.components._replace(means=means))
    X = case.X + means[np.arange(n) % k]
    return case._replace(X=X, twin=twin, starts=case.starts | {"means_init": means})


@pytest.mark.parametrize("family", COVARIANCE_TYPES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-4)])
@pytest.mark.parametrize("d", [5, 22])
def test_separated_clusters(family, d, dtype, tolerance):
    check_pass(separated(family, 16_411, d, 7), dtype, tolerance)


@pytest.mark.parametrize("n_levels", [2, 255, 256, 257, 20_000])
def test_columns_with_many_levels(n_levels):
    rng, case = np.random.default_rng(0), problem("categorical", 3 * n_levels + 5000, 2, 2, 0.1)
    tables = [rng.dirichlet(np.full(n_levels, 9.0), 2), *case.starts["probabilities_init"]]
    X = np.column_stack([np.arange(len(case.X)) % n_levels, case.X])
    twin = case._replace(X=X, starts={"probabilities_init": tables})
    scores, r = reference.e_step(X, case.twin._replace(components=reference.Categorical(tables)))
    model = twin.stepped(1).fit(X)
    counts = np.array([np.bincount(X[:, 0].astype(int), column) for column in r.T])
    assert_allclose(model.probabilities_[0], counts / r.sum(axis=0)[:, None], rtol=1e-10)
    assert_allclose(model.lower_bound_, scores.mean(), rtol=1e-12)


@pytest.mark.parametrize(
    ("family", "missing"),
    [("full", 0), ("tied", 0), ("diag", 0), ("full", 0.2), ("diag", 0.2), ("mixed", 0.2)],
)
@pytest.mark.parametrize("shape", [(2, 5, 1), (67, 6, 3), (2049, 8, 2), (301, 19, 3)], ids=str)
def test_every_target_float64(family, missing, shape):
    case = problem(family, *shape, missing)
    if family != "mixed" or shape[0] > 100:  # the mixed twin takes no ridge
        check_pass(case)
    check_predictions(case)


@pytest.mark.parametrize("family", ["full", "tied", "diag"])
def test_every_target_float32(family):
    case = problem(family, 16_411, 19, 3)
    check_pass(case, np.float32, 2e-5)
    check_pass(separated(family, 16_411, 19, 7), np.float32, 1e-4)
    check_predictions(case, np.float32, 1e-4)
