"""Components narrower than the data can show get no credit for it."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy.stats import multivariate_normal

import fastem
from fastem import DegenerateFitWarning, GaussianMixture

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(0)
SPENT = np.where(np.arange(600) < 200, 0, RNG.normal(50, 5, 600).round())
FRAME = pd.DataFrame({"age": RNG.normal(40, 9, 600), "spent": SPENT})


def fitted(X, k=2, **arguments):
    return GaussianMixture(k, random_state=0, **arguments).fit(X)


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("ridge", [None, 1e-3])
def test_a_spike_is_scored_with_the_other_components_variance(kind, ridge):
    model = fitted(FRAME, covariance_type=kind, reg_covar=ridge)
    matrices = np.array([np.diag(c) if kind == "diag" else c for c in model.covariances_])
    matrices[1, 1, 1] = matrices[0, 1, 1]
    normals = map(multivariate_normal, model.means_, matrices)
    total = np.log(model.weights_ @ [normal.pdf(FRAME) for normal in normals]).sum()
    assert model.adjusted_log_likelihood_ == approx(total)
    assert model.bic(FRAME) == approx(-2 * total + model.n_parameters_ * math.log(600))
    assert model.aic(FRAME) == approx(-2 * total + 2 * model.n_parameters_)
    assert model.icl(FRAME) == approx(model.bic(FRAME))  # the groups are far apart
    assert (
        600 * model.score(FRAME) == approx(model.log_likelihood_) and model.log_likelihood_ > total
    )
    assert f"{model.bic(FRAME):,.3f} (adjusted" in model.summary()


def test_without_a_spike_the_criteria_are_the_textbooks():
    model = fitted(X := FRAME[200:].round())
    assert model.adjusted_log_likelihood_ == model.log_likelihood_
    assert model.bic(X) == approx(-2 * model.log_likelihood_ + 11 * math.log(400))
    assert "adjusted" not in model.summary()


def test_the_warning_names_the_column_and_the_remedy():
    with pytest.warns(DegenerateFitWarning, match='component 1: .* column "spent". .* categorical'):
        fitted(FRAME)
    with pytest.warns(DegenerateFitWarning, match='column "age", "twice". Its'):
        fitted(FRAME[200:].assign(twice=2 * FRAME["age"]), 1)


def test_the_resolution_is_saved_and_a_model_without_it_uses_the_plain_formula(tmp_path):
    (model := fitted(FRAME)).save(tmp_path / "model.npz")
    loaded = fastem.load(tmp_path / "model.npz")
    assert loaded.resolution_[1] == 1 and loaded.bic(FRAME) == model.bic(FRAME)
    del loaded.resolution_
    assert loaded.bic(FRAME) == approx(-2 * model.log_likelihood_ + 11 * math.log(600))


def test_a_selection_agrees_with_its_winner_and_marks_what_it_adjusted():
    chosen = fastem.select(GaussianMixture(random_state=0), FRAME, n_components=[1, 2])
    best, other = chosen.table_
    assert (best["n_components"], best["adjusted"], other["adjusted"]) == (2, True, False)
    assert best["log_likelihood"] == approx(chosen.best_.log_likelihood_)
    for name in "aic", "bic", "icl":
        assert best[name] == approx(getattr(chosen.best_, name)(FRAME))


@pytest.mark.parametrize(
    ("values", "step"),
    [
        (RNG.integers(5, size=50_000) / 4, 0.25),
        (RNG.integers(20_000, size=200_000) * 3.0, 3),  # more values than the sketch holds
        (RNG.integers(3, size=(500, 4)) @ [0.1, 0.2, -0.3, 0.7], 0.1),  # with rounding noise
        (np.float32(1e7) + np.float32([-1, 1, 19, 21]), 2),
        (np.r_[0, 1, 2, 1e30], 1),
    ],
)
def test_the_resolution_is_the_step_between_values_in_any_order(values, step):
    models = [fitted(rows[:, None], 1) for rows in (values, np.sort(values), values[::-1])]
    assert models[0].resolution_ == approx(step)
    assert_array_equal([model.resolution_ for model in models], [models[0].resolution_] * 3)


def test_wide_continuous_rows_have_a_resolution_far_below_their_spread():
    assert fitted(RNG.normal(size=(400, 5000)), 1, covariance_type="diag").resolution_.max() < 0.05


def test_a_floor_does_not_depend_on_the_rows_order():
    X = RNG.integers(3, size=(40_000, 1)) * (RNG.random((40_000, 1)) < 0.5)
    for rows in X, np.sort(X, axis=0):
        model = fitted(rows, 3, means_init=[[0], [1], [2]])
        assert_allclose(model.covariances_, X.var() / 1000, rtol=1e-9)


@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_column_that_varies_by_rounding_alone_is_constant(size, dtype):
    total = (RNG.dirichlet(np.ones(5), 600) * size).astype(dtype).sum(axis=1)
    assert len(np.unique(total)) > 1
    with pytest.warns(DegenerateFitWarning, match="Column 1 is constant"):
        fitted(np.column_stack([FRAME["age"].to_numpy(dtype), total]))


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize(("distance", "spread"), [(10, 0.25), (1, 0)])
def test_groups_that_are_all_narrow_are_still_groups(kind, distance, spread):
    X = np.random.default_rng(1).normal(distance * (np.arange(600)[:, None] % 3), spread).round()
    chosen = fastem.select(GaussianMixture(covariance_type=kind, random_state=0), X, "bic", None, 3)
    assert np.sort(chosen.best_.means_.ravel()) == approx(distance * np.arange(3), abs=0.1)


def test_a_floor_that_binds_on_every_group_changes_no_choice():
    X = np.random.default_rng(0).normal(3 * (np.arange(600)[:, None] % 3), 0.1)
    chosen = fastem.select(
        GaussianMixture(variance_floor=0.02, random_state=0), X, "bic", None, range(1, 6)
    )
    assert chosen.best_.n_components == 3 and not chosen.table_[0]["adjusted"]


@pytest.mark.filterwarnings("error")
def test_a_small_tight_cluster_and_one_gaussian_on_a_rare_flag_are_healthy():
    rng = np.random.default_rng(0)
    tight = np.vstack([rng.normal(0, 10, (400, 2)), rng.normal(200, 0.3, (10, 2))])
    flagged = np.column_stack([rng.normal(size=500), rng.random(500) < 0.05])
    for model in fitted(tight), fitted(flagged, 1):
        assert model.adjusted_log_likelihood_ == model.log_likelihood_
