"""Labels, fixed parameters, hard EM, weights, imputation and sampling."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import sparse

from fastem import CategoricalMixture, GaussianMixture, reference
from tests.support import (
    COVARIANCE_TYPES,
    FAMILIES,
    assert_close,
    bits,
    parameters,
    problem,
    twin_attributes,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
each_family = pytest.mark.parametrize("family", FAMILIES)


@each_family
@pytest.mark.parametrize("algorithm", ["auto", "em", "hard"])
def test_with_every_row_labelled_the_fit_is_each_groups_own(family, algorithm):
    case, labels = problem(family), np.repeat([0, 1, 2], [50, 150, 100])
    model = case.unstarted(algorithm=algorithm, random_state=0).fit(case.X, labels=labels)
    assert_close(model, reference.m_step(case.X, case.twin, np.eye(3)[labels]), 1e-9)


@each_family
def test_some_rows_labelled(family):
    case = problem(family, missing=0.1)
    labels = np.random.default_rng(0).choice([-1, -1, -1, 0, 2], len(case.X))
    twin, history = reference.run_em(case.X, case.twin, 5, labels=labels)
    model = case.stepped(5).fit(case.X, labels=labels)
    assert_close(model, twin)
    assert_allclose(model.lower_bounds_, history, rtol=1e-12)


def test_weights_and_labels_may_be_columns():
    case, rng = problem("full"), np.random.default_rng(0)
    w, z = rng.integers(0, 4, 300), rng.integers(-1, 3, 300)
    frame = pd.DataFrame({"w": w, "a": case.X[:, 0], "z": z, "b": case.X[:, 1], "c": case.X[:, 2]})
    named = case.stepped(3).fit(frame, sample_weight="w", labels="z")
    assert named.feature_names_in_.tolist() == ["a", "b", "c"]
    assert_close(named, case.stepped(3).fit(case.X, sample_weight=w, labels=z), 0)
    assert named.score(frame, sample_weight="w") == named.score(case.X, sample_weight=w)


@each_family
def test_hard_em_ends_at_a_fixed_point_of_classification(family):
    case = problem(family, n=600, d=4, k=2)
    model = case.started(algorithm="hard").fit(case.X)
    twin, history = reference.run_em(case.X, case.twin, model.n_iter_ + 3, hard=True)
    assert model.converged_
    assert_close(model, twin)
    assert_allclose(model.lower_bounds_, history[:-3], rtol=1e-12)
    assert model.log_likelihood_ == approx(reference.e_step(case.X, twin)[0].sum(), rel=1e-12)
    assert model.icl(case.X) == approx(-1200 * history[-1] + model.n_parameters_ * np.log(600))


@pytest.mark.parametrize("algorithm", ["auto", "em", "hard"])
@pytest.mark.parametrize(
    ("family", "name", "n_free"),
    [
        *(("full", "weights", 27), ("full", "means", 20), ("full", "covariances", 11)),
        *(("tied", "covariances", 11), ("diag", "means", 11), ("spherical", "covariances", 11)),
        *(("categorical", "probabilities", 2), ("multinomial", "probabilities", 2)),
        *(("multinomial", "weights", 6), ("poisson", "rates", 2)),
    ],
)
def test_fixed_parameters_stay_while_the_rest_improve(family, name, n_free, algorithm):
    case = problem(family)
    start = case.started(max_iter=0).fit(case.X)
    model = case.started(fixed=(name,), algorithm=algorithm).fit(case.X)
    assert bits(getattr(model, f"{name}_")) == bits(getattr(start, f"{name}_"))
    assert model.n_parameters_ == n_free
    assert model.lower_bounds_[-1] > model.lower_bounds_[0]
    assert np.diff(model.lower_bounds_).min() > -1e-12


def test_the_covariance_about_a_fixed_mean():
    X, mean = problem("full").X, np.array([3.0, -2.0, 1.0])
    model = GaussianMixture(means_init=[mean], fixed=("means",)).fit(X)
    assert_allclose(model.covariances_[0], (X - mean).T @ (X - mean) / len(X), rtol=1e-12)


@each_family
def test_no_iterations_give_exactly_the_start(family):
    case = problem(family)
    assert_close(case.started(max_iter=0).fit(case.X), case.twin, 1e-13)


@each_family
def test_sampling_weights_are_rescaled_to_the_number_of_rows(family):
    case, w = problem(family), np.random.default_rng(0).uniform(0.5, 900, 300)
    model = case.stepped(3).fit(case.X, sample_weight=w)
    twin, _ = reference.run_em(case.X, case.twin, 3, w)
    total = 300 * np.average(reference.e_step(case.X, twin)[0], weights=w)
    assert_close(model, twin)
    assert model.weight_kind_ == "sampling"
    assert model.log_likelihood_ == approx(total, rel=1e-12)
    assert model.bic(case.X, w) == approx(-2 * total + model.n_parameters_ * np.log(300))


@pytest.mark.parametrize(("kind", "count"), [("auto", 900), ("frequency", 900), ("sampling", 300)])
def test_whole_weights_are_frequencies_unless_told_otherwise(kind, count):
    X = problem("full").X
    model = GaussianMixture(weight_kind=kind).fit(X, sample_weight=np.full(300, 3))
    assert model.log_likelihood_ == approx(count * model.score(X), rel=1e-12)


@each_family
def test_a_row_of_weight_zero_is_as_good_as_absent(family):
    case = problem(family, d=5, k=2)
    X, w = np.vstack([np.full_like(case.X[:1], 1e9), case.X]), np.r_[0, np.ones(300)]
    model = case.unstarted(random_state=0).fit(X, sample_weight=w)
    assert_close(model, case.unstarted(random_state=0).fit(case.X), 1e-6)
    assert model.score(X, sample_weight=w) == approx(model.score(case.X), rel=1e-12)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_imputation_gives_conditional_means(covariance_type, dtype):
    case = problem(covariance_type, d=5, missing=0.4)
    X = case.X.astype(dtype)
    expected = case.twin.components.imputed(X, reference.e_step(X, case.twin)[1])
    filled = case.started(max_iter=0).fit(X).impute(X)
    assert_allclose(filled, expected, atol=1e-12, equal_nan=False)
    assert_array_equal(filled[~np.isnan(X)], X[~np.isnan(X)])
    assert np.isnan(X).any()


def test_imputation_of_mixed_columns():
    case = problem("mixed", d=2, missing=0.3)
    X, (gaussian, categorical, poisson) = case.X, case.twin.components.parts
    posterior = reference.e_step(X, case.twin)[1]
    likeliest = [(posterior @ table).argmax(axis=1) for table in categorical.probabilities]
    guesses = [gaussian.imputed(X[:, :2], posterior), *likeliest, posterior @ poisson.rates]
    expected = np.where(np.isnan(X), np.column_stack(guesses), X)
    assert_allclose(case.started(max_iter=0).fit(X).impute(X), expected, atol=1e-12)


def test_text_levels_and_unknown_ones():
    case = problem("categorical", d=4, k=2, missing=0.2)
    frame = pd.DataFrame(case.X, columns=list("abcd")).map("level {:g}".format, na_action="ignore")
    model = case.stepped(3, handle_unknown="missing").fit(frame)
    assert_close(model, reference.run_em(case.X, case.twin, 3)[0])
    novel = frame.fillna("new")
    assert_array_equal(model.score_samples(novel), model.score_samples(frame))
    assert set(model.impute(novel)[:, 0]) == set(model.categories_[0])


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_counts_give_the_dense_fit(form):
    case = problem("multinomial", d=40)
    assert bits(case.stepped(3).fit(form(case.X))) == bits(case.stepped(3).fit(case.X))


def test_the_default_pseudo_count_keeps_new_rows_finite():
    X, labels = [[0, 0], [0, 0], [1, 1], [1, 1]], [0, 0, 1, 1]
    assert np.isfinite(CategoricalMixture(2).fit(X, labels=labels).score([[0, 1]]))
    assert CategoricalMixture(2, alpha=0).fit(X, labels=labels).score([[0, 1]]) == -np.inf


@pytest.mark.parametrize("floor", [4.0, [4.0, 1e-9, 9.0]])
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
def test_a_variance_floor_binds_and_is_flagged(covariance_type, floor):
    X = problem("diag", k=1).X
    with pytest.warns(UserWarning, match="component 0"):
        model = GaussianMixture(covariance_type=covariance_type, variance_floor=floor).fit(X)
    variances = model.covariances_.squeeze()
    variances = variances if covariance_type == "diag" else variances.diagonal()
    assert_allclose(variances, np.maximum(X.var(axis=0), floor), rtol=1e-2)
    assert (variances >= floor).all()


@each_family
def test_samples_follow_the_model(family):
    case = problem(family)
    model = case.started(max_iter=0).fit(case.X)
    X, labels = model.sample(60_000, random_state=0)
    estimate = reference.m_step(X.astype(float), case.twin, np.eye(3)[labels])
    assert_close(model, {"weights_": estimate.weights} | twin_attributes(estimate.components), 0.04)
    assert len(set(labels[:50])) == 3
    assert bits(model.sample(5, random_state=1)) == bits(model.sample(5, random_state=1))


@each_family
def test_fitting_leaves_its_inputs_alone(family):
    case, w = problem(family, missing=0.1), np.arange(300.0)
    model = case.stepped(2)
    before = bits([case.X, w, model.get_params()])
    model.fit(case.X, sample_weight=w).impute(case.X)
    for value in parameters(model).values():
        (value[0] if isinstance(value, list) else value)[:] = 0
    assert bits([case.X, w, model.get_params()]) == before


def test_few_rows_suffice_when_only_the_weights_are_free():
    start = {"means_init": [[0.0], [9], [20], [30]], "precisions_init": np.ones((4, 1, 1))}
    model = GaussianMixture(4, fixed=["means", "covariances"], **start).fit([[0.0], [0.1], [9]])
    assert model.weights_ == approx([2 / 3, 1 / 3, 0, 0], abs=1e-6)


@pytest.mark.parametrize("family", [*FAMILIES])
@pytest.mark.parametrize("prior", ["nonsense", {"nonsense": 1}, 3], ids=repr)
def test_every_class_refuses_a_bad_prior(family, prior):
    case = problem(family)
    with pytest.raises(ValueError, match="prior must be"):
        case.unstarted(prior=prior).fit(case.X)
