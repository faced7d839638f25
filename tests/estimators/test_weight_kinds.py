"""Whole weights are counts only if the least is 1. Otherwise the sample size is unknown."""

import numpy as np
import pytest
from pytest import approx

import fastem
from fastem import GaussianMixture
from tests.support import ONE_OF_EACH, assert_close, problem

SURVEY = np.random.default_rng(0).integers(50, 150, 300)
X = problem("full").X


@pytest.mark.parametrize(
    ("first", "kind", "n_samples"),
    [(1, "frequency", SURVEY[1:].sum() + 1), (0.5, "sampling", 300), (2, "unknown", np.nan)],
)
def test_the_least_weight_decides(first, kind, n_samples):
    model = GaussianMixture().fit(X, sample_weight=np.r_[first, SURVEY[1:]])
    assert (model.weight_kind_, model.n_samples_) == (kind, approx(n_samples, nan_ok=True))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("family", ONE_OF_EACH)
def test_all_that_needs_no_sample_size_works(family, tmp_path):
    case = problem(family)
    case.stepped(3).fit(case.X, sample_weight=SURVEY).save(tmp_path / "model.npz")
    model = fastem.load(tmp_path / "model.npz")
    told = case.stepped(3, weight_kind="sampling").fit(case.X, sample_weight=SURVEY)
    assert_close(model, told)
    assert model.score(case.X, sample_weight=SURVEY) == approx(told.log_likelihood_ / 300)
    assert f"{told.log_likelihood_ / 300:,.6f} per row" in model.summary()
    assert not [word for word in ("AIC", "BIC", "G-squared", "nan") if word in model.summary()]
    for call in model.aic, model.bic, model.icl, model.standard_errors, model.table:
        with pytest.raises(ValueError, match="weight_kind"):
            call(case.X, sample_weight=SURVEY)
    assert model.set_params(weight_kind="sampling").bic(case.X, SURVEY) == approx(
        told.bic(case.X, SURVEY)
    )


def test_selection_and_priors_ask_for_the_kind():
    with pytest.raises(ValueError, match="weight_kind"):
        fastem.select(GaussianMixture(), X, sample_weight=SURVEY)
    for model in GaussianMixture(prior="default"), GaussianMixture(prior="default").fit(X):
        for method in model.partial_fit, model.fit:
            with pytest.raises(ValueError, match=r"prior.*weight_kind"):
                method(X, sample_weight=SURVEY)


@pytest.mark.parametrize(("first", "n"), [(0.5, 299), (1, SURVEY[1:].sum())])
def test_a_fitted_model_never_guesses_again(first, n):
    model = GaussianMixture(warm_start=True).fit(X, sample_weight=np.r_[first, SURVEY[1:]])
    score, kind = model.score(X[1:], sample_weight=SURVEY[1:]), model.weight_kind_
    assert model.bic(X[1:], SURVEY[1:]) == approx(-2 * n * score + 9 * np.log(n))
    assert model.partial_fit(X, sample_weight=SURVEY).weight_kind_ == kind
    assert model.fit(X, sample_weight=SURVEY).weight_kind_ == kind


@pytest.mark.parametrize("kind", ["auto", "sampling", "frequency"])
def test_a_stream_weighs_its_batches_as_one_fit_would(kind):
    weights = SURVEY * np.repeat([1, 5], 150)
    model = GaussianMixture(weight_kind=kind).fit(X[:150], sample_weight=weights[:150])
    model.partial_fit(X[150:], sample_weight=weights[150:])
    assert model.means_[0] == approx(np.average(X, axis=0, weights=weights))
