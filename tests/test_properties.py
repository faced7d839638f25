"""Laws that hold for every family, on inputs that Hypothesis chooses."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

import fastem
from fastem import reference
from tests.support import (
    COVARIANCE_TYPES,
    FAMILIES,
    assert_close,
    bits,
    parameters,
    problem,
    public_shape,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
each_family = pytest.mark.parametrize("family", FAMILIES)
seeds = st.integers(0, 2**32)
algorithms = st.sampled_from(["auto", "em", "hard"])


def problems(family, rows=(150, 600)):
    """By default, with rows enough that no floor binds."""
    sizes = st.integers(*rows), st.integers(1, 6), st.integers(1, 4)
    return st.builds(problem, st.just(family), *sizes, st.sampled_from([0, 0.15]), seeds)


@each_family
@given(st.data())
def test_kernels_equal_their_twins(family, data):
    case = data.draw(problems(family))
    assert_close(case.stepped(2).fit(case.X), reference.run_em(case.X, case.twin, 2)[0])


@each_family
@given(st.data(), algorithms, seeds)
def test_the_objective_never_falls(family, data, algorithm, seed):
    case = data.draw(problems(family, rows=(6, 200)))
    model = case.unstarted(algorithm=algorithm, n_init=1, max_iter=60, random_state=seed)
    history = np.array(model.fit(case.X).lower_bounds_)
    # A covariance at its floor has a condition number near 1e10, which rounding feels.
    rounding = 1e-5 if model.degenerate_.any() else 1e-11
    assert np.diff(history).min(initial=0) >= -rounding


@pytest.mark.parametrize("family", COVARIANCE_TYPES)
@given(st.data(), seeds, st.integers(-100, 100))
def test_shifting_scaling_and_permuting_columns(family, data, seed, power):
    case, rng = data.draw(problems(family)), np.random.default_rng(seed)
    (means, covariances, *_), d = case.twin.components, case.X.shape[1]
    scales = 10.0 ** (power + rng.uniform(-20, 20, d) * (family != "spherical"))
    order, shift = rng.permutation(d), rng.normal(0, 1e4, d)

    def moved(points):
        return ((points + shift) * scales)[:, order]

    def reordered(matrices):
        return matrices[:, order][:, :, order]

    outer = np.outer(scales, scales)
    precisions = public_shape(reordered(np.linalg.inv(covariances) / outer), family)
    model = case.stepped(3, means_init=moved(means), precisions_init=precisions).fit(moved(case.X))
    twin = reference.run_em(case.X, case.twin, 3)[0]
    assert_allclose(model.weights_, twin.weights, atol=1e-9)
    assert_allclose(model.means_, moved(twin.components.means), rtol=1e-9)
    units = public_shape(reordered(outer[None]), family)
    expected = public_shape(reordered(twin.components.covariances * outer), family)
    assert_allclose(model.covariances_ / units, expected / units, atol=1e-8)


@pytest.mark.parametrize("family", ["categorical", "multinomial", "poisson"])
@given(st.data(), seeds)
def test_permuting_columns_of_tables(family, data, seed):
    case = data.draw(problems(family))
    order = np.random.default_rng(seed).permutation(case.X.shape[1])
    ((start, values),) = case.starts.items()

    def moved(values):
        return [values[j] for j in order] if isinstance(values, list) else values[:, order]

    plain, name = case.stepped(3).fit(case.X), start.removesuffix("init")
    model = case.stepped(3, **{start: moved(values)}).fit(case.X[:, order])
    assert_close(model, {"weights_": plain.weights_, name: moved(getattr(plain, name))})


@each_family
@given(st.data(), seeds, st.sampled_from([None, "default"]))
def test_whole_weights_equal_repeated_rows(family, data, seed, prior):
    case = data.draw(problems(family))
    counts = np.random.default_rng(seed).integers(1, 5, len(case.X))
    weighted = case.stepped(3, prior=prior).fit(case.X, sample_weight=counts)
    repeated = case.stepped(3, prior=prior).fit(case.X.repeat(counts, axis=0))
    assert_close(weighted, repeated)
    assert_allclose(weighted.log_likelihood_, repeated.log_likelihood_, rtol=1e-10, atol=1e-10)


@each_family
@given(st.data())
def test_save_then_load_is_the_identity(family, tmp_path_factory, data):
    case, path = data.draw(problems(family)), tmp_path_factory.getbasetemp() / "identity.npz"
    model = case.stepped(1).fit(case.X)
    model.save(path)
    loaded = fastem.load(path)
    assert bits(loaded) == bits(model)
    assert bits(loaded.get_params()) == bits(model.get_params())
    assert bits(loaded.score_samples(case.X)) == bits(model.score_samples(case.X))


def check_finite_or_refused(model, X, sample_weight=None):
    try:
        model.fit(X, sample_weight=sample_weight)
    except ValueError as error:
        reasons = "identical|too large|float64 cannot hold|fewer rows|no observed value|count is"
        assert type(error) is ValueError
        assert re.search(f"{reasons}|sample_weight", str(error)), error
        return
    for name, value in parameters(model).items():
        assert np.isfinite(np.hstack(value) if isinstance(value, list) else value).all(), name
    assert np.isfinite([model.log_likelihood_, model.score(X, sample_weight=sample_weight)]).all()
    if sample_weight is None:
        assert_allclose(model.predict_proba(X).sum(axis=1), 1, rtol=1e-5)
        assert np.isfinite(model.impute(X)).all()


def wild_rows(dtype):
    info = np.finfo(dtype)
    ends = [0, 1, 2, 1e30, -1e30, 1e-30, info.max, info.tiny, info.smallest_subnormal, np.nan]
    cells = st.sampled_from(ends) | st.integers(-9, 9) | st.floats(-1e3, 1e3, width=32)
    if dtype == np.float64:
        cells |= st.floats(-1e140, 1e140) | st.sampled_from([1e139, -1e139, 1e-139])
    shapes = st.tuples(st.integers(1, 25), st.integers(1, 3))
    return arrays(dtype, shapes, elements=cells.map(dtype))


@pytest.mark.parametrize("covariance_type", [*COVARIANCE_TYPES, "VEI", "EVE", "VEV", "EVV"])
@given(wild_rows(np.float64), st.integers(1, 3), algorithms, st.sampled_from(["auto", 1]))
def test_any_numbers_give_a_finite_fit_or_a_clear_error(covariance_type, X, k, algorithm, n_init):
    options = {"algorithm": algorithm, "n_init": n_init, "max_iter": 50, "random_state": 0}
    check_finite_or_refused(
        fastem.GaussianMixture(k, covariance_type=covariance_type, **options), X
    )


@pytest.mark.parametrize("covariance_type", [*COVARIANCE_TYPES, "EVI", "VEE", "VVE", "EEV"])
@given(arrays(float, (12, 3), elements=st.sampled_from([0, 1, 2, 50, np.nan])), st.data())
def test_ties_and_gaps_under_any_options(covariance_type, X, data):
    choices = {
        "algorithm": algorithms,
        "prior": st.sampled_from([None, "default"]),
        "reg_covar": st.sampled_from([None, 0, 1e-6]),
        "init_params": st.sampled_from(["auto", "kmeans", "random", "random_from_data"]),
    }
    options = data.draw(st.fixed_dictionaries(choices)) | {"n_init": 2, "max_iter": 20}
    model = fastem.GaussianMixture(3, covariance_type=covariance_type, random_state=0, **options)
    check_finite_or_refused(model, X)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(st.data(), st.integers(-37, 37), st.sampled_from([0, 1e10, 1e30, -3e38]))
def test_any_scale_with_an_outlier(covariance_type, dtype, data, power, outlier):
    X = (problem("full", 16_400, 2, 2, seed=data.draw(seeds)).X * 10.0**power).astype(dtype)
    X[-1, -1] = outlier
    model = fastem.GaussianMixture(
        2, covariance_type=covariance_type, n_init=1, max_iter=10, random_state=0
    )
    check_finite_or_refused(model, X)
    assert hasattr(model, "weights_")


@pytest.mark.parametrize("family", ["categorical", "multinomial", "poisson", "mixed"])
@given(st.data(), st.integers(1, 3), algorithms, st.sampled_from([None, 0, 1]))
def test_any_counts_give_a_finite_fit_or_a_clear_error(family, data, k, algorithm, alpha):
    cells = st.sampled_from([0, 0, 1, 2, 7, 1e6, 2.0**53, 1e30, np.nan])
    X = data.draw(arrays(float, st.tuples(st.integers(1, 25), st.just(3)), elements=cells))
    model = problem(family, d=1 if family == "mixed" else 3, k=k).unstarted(
        algorithm=algorithm, alpha=alpha, max_iter=50, random_state=0
    )
    check_finite_or_refused(model, X)


@each_family
@given(arrays(float, 40, elements=st.sampled_from([0, 1, 3, 0.5, 1e-300, 1e-30, 1e30, 1e200])))
def test_any_weights_give_a_finite_fit_or_a_clear_error(family, weights):
    case = problem(family, 40, 2, 2)
    model = case.unstarted(max_iter=50, random_state=0)
    check_finite_or_refused(model, case.X, weights)
