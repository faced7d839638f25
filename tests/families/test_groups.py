"""Groups of built-in families, given in `families=`."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import stats

import fastem
from fastem import Mixture, reference
from fastem.families import Binomial, Categorical, Gaussian, Multinomial, NegativeBinomial, Poisson

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def simulated(n=2500):
    rng = np.random.default_rng(0)
    z, trials = rng.random(n) < 0.35, rng.integers(0, 30, n)
    columns = {f"g{j}": rng.normal(2 * z) for j in range(4)}
    columns |= {f"c{j}": np.where(rng.random(n) < 0.2 + 0.6 * z, f"y{j}", "n") for j in range(2)}
    columns |= {f"p{j}": rng.poisson(1 + j + 3 * z) for j in range(2)}
    columns |= {f"b{j}": rng.binomial(trials, 0.2 + 0.4 * z) for j in range(2)} | {"trials": trials}
    columns |= {f"n{j}": rng.poisson(rng.gamma(2, 1000**j * (1 + 4 * z))) for j in range(3)}
    return pd.DataFrame(columns)


FRAME = simulated()
GAPPY = FRAME.mask(
    (np.random.default_rng(1).random(FRAME.shape) < 0.05) & (FRAME.columns != "trials")
)
EVERY_KIND = [
    ("first", Poisson(), ["p1"]),
    ("late", Gaussian("tied"), ["g2", "g0"]),
    ("answer", Categorical(), ["c1"]),
    ("hits", Binomial(40), ["b1"]),
    ("wide", NegativeBinomial(), ["n0", "n1"]),
]


def fitted(families, X=FRAME, **arguments):
    return Mixture(2, families=families, random_state=0, **arguments).fit(X)


@pytest.mark.parametrize("X", [FRAME, GAPPY], ids=["complete", "gaps"])
def test_two_groups_of_one_family_are_both_fitted(X):
    whole = fitted(
        [],
        X,
        gaussian=["g0", "g1", "g2"],
        covariance_type="diag",
        categorical=["c0", "c1"],
        poisson=["p0", "p1"],
        tol=1e-12,
    )
    split = [
        ("p", Poisson(), "p1"),
        ("g", Gaussian("diag"), ["g2", "g1"]),
        ("c", Categorical(), "c1"),
    ]
    parts = fitted(split, X, gaussian="g0", categorical="c0", poisson="p0", tol=1e-12)
    assert parts.n_parameters_ == whole.n_parameters_
    assert_allclose(parts.score_samples(X), whole.score_samples(X), atol=1e-5)
    assert_allclose(
        parts.params_["g"]["means"], whole.params_["gaussian"]["means"][:, :0:-1], atol=1e-5
    )
    assert parts.params_["poisson"]["rates"] is parts.rates_
    filled, expected = parts.impute(X), whole.impute(X)
    assert_array_equal(filled[:, 3:5], expected[:, 3:5])
    assert_allclose(
        np.delete(filled, [3, 4], 1).astype(float),
        np.delete(expected, [3, 4], 1).astype(float),
        atol=1e-4,
    )
    errors, expected = parts.standard_errors(X)["params_"], whole.standard_errors(X)
    assert_allclose(errors["p"]["rates"], expected["rates_"][:, 1:], rtol=1e-3)
    assert_allclose(errors["g"]["covariances"], expected["covariances_"][:, :0:-1], rtol=1e-3)


def test_float32_groups():
    X = pd.concat([FRAME.filter(like="g")] * 8).astype("f4")
    groups = [("a", Gaussian("tied"), ["g0", "g3"]), ("b", Gaussian(), ["g1", "g2"])]
    assert fitted(groups, X).score(X) == approx(
        fitted(groups, X.astype(float)).score(X.astype(float)), abs=1e-5
    )


TWINS = {
    "binomial": (
        Binomial("trials"),
        ["b0", "b1"],
        lambda p: reference.Binomial(**p, trials=FRAME[["trials"]].to_numpy()),
    ),
    "equal trials": (Binomial(40), ["b0"], lambda p: reference.Binomial(**p, trials=40)),
    "negative binomial": (
        NegativeBinomial(),
        ["n0", "n1", "n2"],
        lambda p: reference.NegativeBinomial(**p),
    ),
}


@pytest.mark.parametrize("name", TWINS)
@pytest.mark.parametrize("X", [FRAME, GAPPY], ids=["complete", "gaps"])
def test_steps_agree_with_the_twin(name, X):
    (family, columns, twin), weights = TWINS[name], 1 + np.arange(len(X)) % 3
    model = fitted([("own", family, columns)], X, algorithm="em", n_init=1, max_iter=2, tol=0)
    start, rows = (
        reference.Mixture(model.weights_, twin(model.params_["own"])),
        X[columns].to_numpy(float),
    )
    assert_allclose(model.score_samples(X), reference.e_step(rows, start)[0], atol=1e-6)
    expected, _ = reference.run_em(rows, start, 2, weights)
    model.set_params(warm_start=True).fit(X, sample_weight=weights)
    for key, values in model.params_["own"].items():
        assert_allclose(values, getattr(expected.components, key), rtol=1e-6)


def test_negative_binomial_scores_are_scipys_at_every_size():
    model = fitted([("own", NegativeBinomial(), ["n0"])])
    counts = np.array([0, 1, 255, 256, 257, 511, 512, 10**4, 10**6, 2**32])
    for mean, dispersion in (3, 0.5), (300, 1e-3), (1e6, 2), (1e9, 0.1):
        model.params_["own"].update(
            means=np.full((2, 1), mean), dispersions=np.full((2, 1), dispersion)
        )
        expected = stats.nbinom.logpmf(counts, 1 / dispersion, 1 / (1 + mean * dispersion))
        assert_allclose(model.score_samples(pd.DataFrame({"n0": counts})), expected, rtol=1e-7)


def test_counts_that_vary_less_than_poissons_get_the_poisson_fit():
    X = pd.DataFrame({"n": [2, 3, 3, 4] * 50})
    model = Mixture(families=[("own", NegativeBinomial(), "n")]).fit(X)
    assert model.score(X) == approx(Mixture(poisson="n").fit(X).score(X), abs=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_records(shared, seed):
    records = json.loads((shared / "more-answers.json").read_text())["counts"]
    for record in (r for r in records if "binomial" in r["family"]):
        family = Binomial(record["trials"]) if "trials" in record else NegativeBinomial()
        model = Mixture(
            record["k"], families=[("own", family, record["columns"])], random_state=seed
        )
        assert model.fit(shared / record["file"]).log_likelihood_ == approx(
            record["loglik"], abs=1e-4
        )
        assert model.n_parameters_ == record["npar"]


def test_a_binomials_standard_error_is_the_textbooks():
    model = Mixture(families=[("own", Binomial("trials"), "b0")]).fit(FRAME)
    p, n = FRAME["b0"].sum() / FRAME["trials"].sum(), FRAME["trials"].sum()
    errors = model.standard_errors(FRAME, "hessian")["params_"]["own"]["probabilities"]
    assert errors.item() == approx((p * (1 - p) / n) ** 0.5)


def test_every_kind_is_saved_sampled_imputed_and_streamed(tmp_path):
    model = fitted([*EVERY_KIND, ("shares", Multinomial(), ["p0", "b0"])])
    model.save(tmp_path / "model.npz")
    loaded = fastem.load(tmp_path / "model.npz")
    assert repr(loaded) == repr(model)
    assert_array_equal(loaded.score_samples(FRAME), model.score_samples(FRAME))
    assert all(column in model.summary() for column in ("g0", "p0", "b0", "probability success"))
    model = fitted(EVERY_KIND)
    drawn = pd.DataFrame(model.sample(20_000)[0], columns=model.feature_names_in_).infer_objects()
    for name, key in ("hits", "probabilities"), ("wide", "means"), ("wide", "dispersions"):
        assert_allclose(
            fitted(EVERY_KIND, drawn).params_[name][key], model.params_[name][key], rtol=0.06
        )
    known = GAPPY[model.feature_names_in_]
    assert_array_equal(model.impute(GAPPY)[known.notna()], known.to_numpy()[known.notna()])
    assert not pd.isna(model.impute(GAPPY)).any()
    before = model.score(FRAME)
    assert model.partial_fit(FRAME[:500]).score(FRAME) == approx(before, abs=0.01)


@pytest.mark.parametrize(
    ("families", "message"),
    [
        ([("a", Poisson, ["p0"])], 'family of "a" must be an instance'),
        ([(Poisson(), ["p0"])], r"\(name, family, columns\)"),
        ([("a", Poisson(alpha=5), ["p0"])], 'family of "a" takes no alpha'),
        ([("a", Poisson(), [])], '"a" has no columns'),
        ([("a", Poisson(), "p0"), ("a", Poisson(), "p1")], 'Two groups are named "a"'),
        ([("a", Poisson(), "p0"), ("b", Gaussian(), "p0")], '"p0" is named twice'),
        ([("a", Gaussian("round"), "g0")], "covariance_type must be"),
        ([("a", Binomial(0.5), "b0")], "trials must be a whole number"),
        (
            [("a", Binomial(3), "b0")],
            r'row \d+, column "b0": the count is \d+, but .* only 3 trials',
        ),
        ([("a", NegativeBinomial(), "g0")], 'row 0, column "g0"'),
    ],
)
def test_bad_groups(families, message):
    with pytest.raises(ValueError, match=message):
        fitted(families)


def test_repeated_binomial_rows_are_collapsed_without_changing_the_fit():
    groups = [("own", Binomial("trials"), "b0")]
    few, many = (fitted(groups, pd.concat([GAPPY] * n), tol=1e-12) for n in (1, 20))
    assert many.log_likelihood_ == approx(20 * few.log_likelihood_)
    assert_allclose(many.weights_, few.weights_, atol=1e-5)


@pytest.mark.parametrize("means", [(2, 32), (5, 50), (10, 1000), (2, 30, 300)], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_negative_binomials_part_though_one_could_cover_them_all(means, seed):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.gamma(5, rng.choice(means, (1000, 1)) / 5))
    truth = np.log(stats.nbinom.pmf(counts, 5, 5 / (5 + np.array(means))).mean(axis=1)).sum()
    model = Mixture(len(means), families=[("own", NegativeBinomial(), 0)], random_state=seed)
    assert model.fit(counts).log_likelihood_ > truth


@pytest.mark.parametrize("change", [{"poisson": "p1"}, {"families": [("a", Poisson(), "p1")]}])
def test_a_warm_start_needs_the_same_groups(change):
    model = fitted([("a", Poisson(), "p0")])
    with pytest.raises(ValueError, match="not those of the fit to go on from"):
        model.set_params(warm_start=True, **change).fit(FRAME)


def test_a_covariance_type_that_would_be_ignored_is_refused():
    with pytest.raises(ValueError, match=r"pass it to Gaussian\(\)"):
        fitted([("a", Gaussian(), ["g0", "g1"])], covariance_type="diag")
