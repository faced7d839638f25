import numpy as np
import pandas as pd
import pytest

import fastem
from fastem._report.summary import ranking
from fastem._report.text import label, number

P4 = np.array([[-1.0], [1], [19], [21]])


def cells(text, first):
    return next(line.split()[1:] for line in text.splitlines() if line.split()[:1] == [first])


def by_hand(kind, k, **attributes):
    model = kind(k)
    vars(model).update(weights_=np.full(k, 1 / k), **attributes)
    return model


def test_sizes_estimates_and_criteria():
    X = pd.DataFrame({"x": [0.0, 4]})
    text = fastem.GaussianMixture().fit(X, sample_weight=[3, 1]).summary()
    assert cells(text, "size") == ["4.0"] and cells(text, "BIC") == ["18.519"]
    assert cells(text, "x") == ["mean", "1.000"] and cells(text, "sd") == ["1.732"]
    assert "frequencies" in text and cells(text, "converged")[0] == "yes,"
    assert "sampling" in fastem.GaussianMixture().fit(X, sample_weight=[0.3, 0.1]).summary()


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical", "VVI"])
def test_deviations_of_every_covariance_type(kind):
    X = np.random.default_rng(0).normal(size=(400, 2)) * 3 + 50 * (np.arange(400) % 2)[:, None]
    text = fastem.GaussianMixture(2, covariance_type=kind, random_state=0).fit(X).summary()
    np.testing.assert_allclose(np.array(cells(text, "sd"), float), 3, rtol=0.15)
    assert ("corr" in text) == (kind in ("full", "tied"))


@pytest.mark.filterwarnings("ignore")
def test_what_is_amiss_is_said():
    X = np.repeat([-1.0, 1, 20], [50, 50, 25])[:, None]
    text = fastem.GaussianMixture(2, means_init=[[0], [20]]).fit(X).summary()
    assert "Degenerate: component 1." in text
    model = fastem.GaussianMixture(2, random_state=0).fit(P4)
    model.weights_, model.converged_ = np.array([1.0, 0]), False
    assert "Empty: component 1," in model.summary() and "NO, after" in model.summary()


@pytest.mark.filterwarnings("ignore")
def test_latent_classes_in_batch_and_online():
    X = np.random.default_rng(0).integers(2, size=(200, 2))
    model = fastem.CategoricalMixture(2, random_state=0).fit(X)
    assert "G-squared" in model.summary() and "Not identified" in model.summary()
    online = fastem.CategoricalMixture(2, random_state=0).partial_fit(X).summary()
    assert "G-squared" not in online and "online" in online


def test_large_models_stay_short_and_show_what_tells():
    means = np.zeros((2000, 1000))
    means[:, 777] = np.arange(2000)
    ones = np.ones_like(means)
    wide = by_hand(
        fastem.GaussianMixture, 2000, means_=means, covariances_=ones, precisions_cholesky_=ones
    ).set_params(covariance_type="diag")
    p = np.full((2, 10_000), 0.5 / 9999)
    p[:, 4321] = 0.5
    levels = by_hand(
        fastem.CategoricalMixture, 2, categories_=[np.arange(10_000)], probabilities_=[p]
    )
    words = by_hand(fastem.MultinomialMixture, 2, probabilities_=p)
    for model, telling in ((wide, "column 777"), (levels, "4321"), (words, "column 4321 0.5")):
        lines = model.summary().splitlines()
        assert len(lines) < 120 and max(map(len, lines)) <= 100
        assert any(telling in line for line in lines)
    assert "of 2,000 components" in wide.summary() and "of 1,000 continuous" in wide.summary()


def test_ranking_reports_failures():
    text = ranking(fastem.select(fastem.GaussianMixture(random_state=0), P4, n_components=[2, 9]))
    assert cells(text, "9")[-1] == "failed" and "fewer rows than components" in text


@pytest.mark.parametrize(
    ("value", "scale", "text"),
    [(1e9 + 20, 1, "1,000,000,020.0"), (2e-12, None, "2.000e-12"), (np.nan, 1, "-"), (0, 0, "0")],
)
def test_numbers_keep_the_digits_that_matter(value, scale, text):
    assert number(value, scale) == text


def test_control_characters_are_spelt_out():
    assert label("é\n\x1b[2J") == r"é\n\x1b[2J"


def test_listed_groups_are_shown_like_the_short_forms():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(300, 2)) @ [[1, 1], [0, 1]], rng.poisson(3, (300, 2))]
    kinds = {"gaussian": [0, 1], "categorical": [2], "poisson": [3]}
    listed = [(name, getattr(fastem.families, name.title())(), c) for name, c in kinds.items()]
    short, long = (fastem.Mixture(**how).fit(X).summary() for how in (kinds, {"families": listed}))
    assert "corr" in short and "rate" in short and short.split("\n")[1:] == long.split("\n")[1:]
