"""Small inputs that break other mixture libraries, each under default settings."""

import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

from fastem import CategoricalMixture, DegenerateFitWarning, GaussianMixture, MultinomialMixture
from tests.support import COVARIANCE_TYPES, bits, run_python

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

P4 = np.array([[-1.0], [1.0], [19.0], [21.0]])
P4_SCORE = -2.112086


def six_places(value):
    return approx(value, abs=1e-6)


def overlapping():
    rng = np.random.default_rng(0)
    return np.concatenate([rng.normal(0, 1, 7500), rng.normal(2, 1, 2500)])[:, None]


def given(rows, means, precisions, weights=None):
    starts = {"means_init": means, "precisions_init": precisions, "weights_init": weights}
    return GaussianMixture(len(means), max_iter=0, **starts).fit(rows)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_a_spike_on_one_row_does_not_win(covariance_type, seed):
    model = GaussianMixture(2, covariance_type=covariance_type, random_state=seed).fit(P4)
    assert np.sort(model.means_.ravel()) == six_places([0, 20])
    assert_allclose(model.covariances_, 1, rtol=1e-6)
    assert model.converged_
    assert not model.degenerate_.any()
    assert model.score(P4) == six_places(P4_SCORE)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize(
    "rows",
    [(P4 + 1e5).astype(np.float32), P4 + 1e9, np.array([[-1], [1], [1e9 - 1], [1e9 + 1]])],
    ids=["float32 offset", "float64 offset", "far apart"],
)
def test_cancellation(rows, covariance_type):
    model = GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(rows)
    assert_allclose(model.covariances_, 1, rtol=1e-6)
    assert model.score(rows) == six_places(P4_SCORE)


def nearly_collinear():
    column = overlapping()
    return np.hstack([column, column + np.random.default_rng(1).normal(0, 1e-4, column.shape)])


@pytest.mark.filterwarnings("ignore::fastem.DegenerateFitWarning")
@pytest.mark.parametrize("copies", [1, 3], ids=["float64 tiles", "float32 tiles"])
@pytest.mark.parametrize(
    "rows",
    [overlapping() + 1e5, nearly_collinear(), np.vstack([overlapping(), [[1e30]]])],
    ids=["offset", "collinear", "outlier"],
)
def test_float32_gives_the_float64_answer(rows, copies):
    rows = np.tile(rows, (copies, 1)).astype(np.float32)
    single, double = (
        GaussianMixture(2, random_state=0).fit(X) for X in (rows, rows.astype(np.float64))
    )
    assert_allclose(single.weights_, double.weights_, atol=1e-3)
    assert_allclose(single.means_, double.means_, rtol=1e-9, atol=1e-3)
    assert_allclose(single.covariances_, double.covariances_, rtol=1e-3, atol=1e-3)
    assert single.score(rows) == approx(double.score(rows.astype(np.float64)), abs=1e-3)


def test_small_units():
    model = GaussianMixture(2, random_state=0).fit(P4 * 1e-6)
    assert_allclose(model.covariances_, 1e-12, rtol=1e-6)
    assert model.score(P4 * 1e-6) == six_places(11.703425)


@pytest.mark.parametrize("units", [(1e-3, 1), (1e6, 1), (1, 1e-6), (1, 1e6)])
def test_the_start_ignores_units(units):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=1000)
    X = np.column_stack([rng.normal(0, 1000, 1000), rng.normal(10 * truth - 5)])
    labels = GaussianMixture(2, random_state=0).fit_predict(X)
    assert max((labels == truth).mean(), (labels != truth).mean()) > 0.99
    assert_array_equal(GaussianMixture(2, random_state=0).fit_predict(X * units), labels)


def test_collapse_is_a_warning():
    X = np.arange(4)[:, None] * [1e6, 1e6]
    with pytest.warns(DegenerateFitWarning, match="component 0"):
        model = GaussianMixture().fit(X)
    assert np.isfinite(model.score(X))
    assert model.degenerate_.tolist() == [True]


def test_duplicates():
    X = np.repeat([-1.0, 1.0, 20.0], [50, 50, 25])[:, None]
    with pytest.warns(DegenerateFitWarning, match="component 1"):
        model = GaussianMixture(2, means_init=[[0], [20]]).fit(X)
    assert model.weights_ == six_places([0.8, 0.2])
    assert model.degenerate_.tolist() == [False, True]


@pytest.mark.parametrize("k", [1, 3])
def test_identical_rows_have_no_maximum(k):
    with pytest.raises(ValueError, match="all identical"):
        GaussianMixture(k).fit(np.full((20, 2), 3.0))


def test_a_constant_column():
    with pytest.warns(DegenerateFitWarning, match="Column 1 is constant") as caught:
        model = GaussianMixture().fit([[0, 5], [1, 5], [2, 5], [3, 5]])
    assert len(caught) == 1
    assert model.covariances_[0, 0, 0] == approx(1.25, rel=1e-12)
    assert not model.degenerate_.any()


@pytest.mark.filterwarnings("ignore::fastem.DegenerateFitWarning")
@pytest.mark.parametrize("algorithm", ["auto", "em", "hard"])
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_an_empty_component(covariance_type, algorithm):
    model = GaussianMixture(
        3, covariance_type=covariance_type, algorithm=algorithm, means_init=[[0], [20], [1e6]]
    ).fit(P4)
    for values in (model.weights_, model.means_, model.covariances_, model.precisions_):
        assert np.isfinite(values).all()
    assert model.score(P4) >= P4_SCORE - 1e-6


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_underflow(dtype):
    model, query = given(P4, [[0], [10]], np.ones((2, 1, 1)), [0.5, 0.5]), np.array([[40]], dtype)
    assert model.predict(query).tolist() == [1]
    assert model.predict_proba(query)[0, 1] == 1
    assert model.score(query) == approx(-451.612086, abs=1e-6 if dtype == np.float64 else 1e-3)


def test_many_items():
    tables = [[[0.4, 0.6], [0.6, 0.4]]] * 2000
    model = CategoricalMixture(2, weights_init=[0.5, 0.5], probabilities_init=tables, max_iter=0)
    model.fit(np.arange(2)[:, None].repeat(2000, axis=1))
    assert model.score(np.ones((1, 2000), int)) == six_places(-1022.344395)


def test_the_default_does_not_stop_early():
    default = GaussianMixture(2, random_state=0).fit(overlapping())
    tight = GaussianMixture(2, random_state=0, tol=1e-12).fit(overlapping())
    assert_allclose(default.weights_, tight.weights_, atol=0.01)
    assert_allclose(tight.weights_, [0.75, 0.25], atol=0.03)


@pytest.mark.parametrize("n_init", ["auto", 1])
@pytest.mark.parametrize("start", ["auto", "kmeans", "k-means++", "random", "random_from_data"])
def test_saddle_points(start, n_init):
    X = np.random.default_rng(0).normal(np.repeat([0, 20], 25_000))[:, None]
    for seed in range(3):
        model = GaussianMixture(2, init_params=start, n_init=n_init, random_state=seed).fit(X)
        assert_allclose(np.sort(model.means_.ravel()), [0, 20], atol=0.05)


@pytest.mark.filterwarnings("ignore::fastem.DegenerateFitWarning")
@pytest.mark.parametrize("seed", [0, None])
def test_every_attribute_is_the_winning_restarts(seed):
    X, before = np.random.default_rng(0).random((200, 3)), bits(np.random.get_state())  # noqa: NPY002
    model = GaussianMixture(4, n_init=5, random_state=seed)
    assert_array_equal(model.fit_predict(X), model.predict(X))
    assert model.log_likelihood_ == approx(200 * model.score(X), abs=1e-8)
    assert model.lower_bound_ == model.lower_bounds_[-1] == approx(model.score(X), abs=1e-6)
    assert model.n_iter_ == len(model.lower_bounds_)
    assert_allclose(model.precisions_ @ model.covariances_, [np.eye(3)] * 4, atol=1e-8)
    assert bits(np.random.get_state()) == before  # noqa: NPY002


def test_restarts_are_distinct():
    X = np.random.default_rng(0).random((200, 3))
    with warnings.catch_warnings(action="ignore"):
        one, five = (
            np.mean(
                [GaussianMixture(4, n_init=n, random_state=s).fit(X).score(X) for s in range(8)]
            )
            for n in (1, 5)
        )
    assert five > one + 0.005


def test_starting_precisions():
    model = given([[0, 0], [1, 2]], [[0, 0]], [[[2, 1], [1, 2]]])
    assert model.score([[1, 0]]) == six_places(-2.288571)


def test_threads_do_not_change_the_bits():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_003, 8)) + rng.normal(size=(5, 8))[rng.integers(5, size=100_003)]
    one, two = (GaussianMixture(5, random_state=0, n_threads=n).fit(X) for n in (1, 2))
    assert bits(one) == bits(two)


@pytest.mark.parametrize("weights", [np.full(10, 0.1, np.float32), np.full(3, 1 / 3)])
def test_sampling(weights):
    k = len(weights)
    X, labels = given(P4, np.zeros((k, 1)), np.ones((k, 1, 1)), weights).sample(100, 0)
    assert X.shape == (100, 1)
    assert set(labels) == set(range(k))


def test_weights():
    model = GaussianMixture().fit([[0], [4]], sample_weight=[3, 1])
    assert (model.means_.item(), model.covariances_.item()) == approx((1, 3), rel=1e-12)
    assert model.bic([[0], [4]], sample_weight=[3, 1]) == six_places(18.518546)


@pytest.mark.parametrize("weights", [[3, -1], [0, 0], [1, 2, 3]])
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="weight"):
        GaussianMixture().fit([[0], [4]], sample_weight=weights)


@pytest.mark.filterwarnings("ignore")
def test_parameter_counts():
    rng = np.random.default_rng(0)
    items, X = rng.integers([2, 3, 5], size=(200, 3)), rng.normal(size=(200, 4))
    assert CategoricalMixture(3, n_init=1, random_state=0).fit(items).n_parameters_ == 23
    for kind, count in zip(COVARIANCE_TYPES, (44, 24, 26, 17)):
        model = GaussianMixture(3, covariance_type=kind, n_init=1, random_state=0)
        assert model.fit(X).n_parameters_ == count


@pytest.mark.parametrize("unseen", [256, -2, 1.5])
def test_levels(unseen):
    chunks = [np.array([[0], [1], [2]] * 5), np.array([[0], [1]] * 2), np.array([[3]])]
    model = CategoricalMixture().fit(lambda: iter(chunks))
    assert model.categories_[0].tolist() == [0, 1, 2, 3]
    assert model.score_samples([[1], [0]]) == six_places(np.log([7 / 20, 7 / 20]))
    with pytest.raises(ValueError, match=f"column 0.* {unseen} "):
        model.predict([[0], [unseen]])


def test_zero_probabilities():
    assert MultinomialMixture(alpha=1).fit([[1, 0]] * 3).probabilities_[0] == approx([0.8, 0.2])
    model = MultinomialMixture(probabilities_init=[[0, 0.5, 0.5]], max_iter=0).fit([[0, 2, 1]])
    assert model.score([[0, 2, 1]]) == six_places(-0.980829)
    assert model.score_samples([[1, 0, 0]]).tolist() == [-np.inf]
    assert model.predict_proba([[1, 0, 0]]).tolist() == [[1]]


def test_missing_values():
    model = given([[0, 0], [1, 2]], np.zeros((2, 2)), [np.eye(2)] * 2, [0.3, 0.7])
    assert model.score_samples([[1, np.nan], [np.nan, np.nan]]) == six_places([-1.418939, 0])
    assert model.predict_proba([[np.nan, np.nan]])[0] == approx([0.3, 0.7])


def traced(work):
    """The bytes that `work` leaves allocated, and the most that it had."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_rows(tmp_path):
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 10, (64, 8)).astype(np.float32)
    rows = rng.standard_normal((1_000_000, 8), np.float32) + np.tile(centres, (15_625, 1))
    np.save(tmp_path / "rows.npy", rows)
    X = np.load(tmp_path / "rows.npy", mmap_mode="r")
    model = GaussianMixture(64, random_state=0)
    GaussianMixture(2, random_state=0).fit(X[:20_000]).predict(X[:100])  # compiling takes memory
    for method in (model.fit, model.predict, model.score):
        assert traced(lambda: method(X))[1] < 64e6, method.__name__  # noqa: B023


FITS = """
import gc, numpy as np, psutil, fastem
X = np.random.default_rng(0).normal(np.repeat([0, 20], 1000)[:, None], size=(2000, 8))
def resident_after(n_fits):
    for seed in range(n_fits):
        fastem.GaussianMixture(2, n_init=1, random_state=seed).fit(X)
    gc.collect()
    return psutil.Process().memory_info().rss
warm = resident_after(20)
print(resident_after(300) - warm)
"""


def test_memory_is_flat_over_many_fits():
    """In a process of its own, where nothing that other tests left behind can allocate."""
    assert int(run_python(FITS)[0]) < 4e6


def test_every_chunk_is_used():
    chunks = [P4[:2], P4[:0], P4[2:]]
    assert GaussianMixture(2).fit(lambda: iter(chunks)).score(P4) == six_places(P4_SCORE)
    with pytest.raises((TypeError, ValueError), match="function"):
        GaussianMixture(2).fit(chunk for chunk in chunks)


def test_absurd_sizes():
    with pytest.raises(ValueError, match=r"GB of memory.*diag"):
        GaussianMixture().fit(np.random.default_rng(0).normal(size=(2, 50_000)))
