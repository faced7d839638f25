"""Published answers, invariances, and parameters that have no standard error."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import fastem
from fastem import DegenerateFitWarning

METHODS = ["sandwich", "hessian", "opg"]
TYPES = ["full", "tied", "diag", "spherical"]
quiet = pytest.mark.filterwarnings("ignore::fastem.DegenerateFitWarning")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def blobs(n=600, seed=0, missing=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2)) @ [[1, 0.5], [0, 1]] + 3.5 * (rng.random((n, 1)) < 0.35)
    return np.where(rng.random(X.shape) < missing, np.nan, X)


def gaussian(X, k=2, **arguments):
    return fastem.GaussianMixture(k, **{"random_state": 0, "tol": 1e-12} | arguments).fit(X)


def assert_same(a, b, rtol=1e-9):
    assert a.keys() == b.keys()
    for name in a:
        assert np.isfinite(a[name]).all()
        np.testing.assert_allclose(a[name], b[name], rtol=rtol, err_msg=name)


def reasons(model, X, **arguments):
    rows = model.table(X, **arguments)
    assert all(np.isnan(r["standard_error"]) == (r["reason"] not in (None, "fixed")) for r in rows)
    return {(r["component"], r["column"], r["parameter"], r["level"]): r["reason"] for r in rows}


def latent_class(shared, record):
    X = pd.read_csv(shared / record["file"])[record["columns"]]
    X = X.dropna() if record["complete_cases_only"] else X
    model = fastem.CategoricalMixture(
        record["k"],
        weights_init=record["class_shares"],
        probabilities_init=[record["probs"][column] for column in X],
        tol=1e-12,
    )
    return model.fit(X), X


def record_of(answers, dataset, k):
    return next(r for r in answers["latent_class"] if (r["dataset"], r["k"]) == (dataset, k))


def test_opg_matches_polca(shared, answers):
    records = [r for r in answers["latent_class"] if not r["n_boundary_probs"]]
    assert len(records) == 6
    for record in records:
        model, X = latent_class(shared, record)
        errors = model.standard_errors(X, "opg")
        np.testing.assert_allclose(errors["weights_"], record["class_shares_se"], rtol=0.01)
        for column, found in zip(X, errors["probabilities_"]):
            np.testing.assert_allclose(found, record["probs_se"][column], rtol=0.01)


def test_the_default_allows_for_an_imperfect_model(shared, answers):
    model, X = latent_class(shared, record_of(answers, "election", 2))
    assert model.standard_errors(X)["weights_"] == pytest.approx(0.040, abs=5e-4)
    assert model.standard_errors(X, "opg")["weights_"] == pytest.approx(0.014, abs=5e-4)


def test_intervals_cover_the_truth():
    truth = {"weights_": [0.65, 0.35], "means_": [[0, 0], [3.5, 3.5]]}
    truth["covariances_"] = [[[1, 0.5], [0.5, 1.25]]] * 2
    hits = {method: [] for method in METHODS}
    for seed in range(100):
        X = blobs(2000, seed, missing=0.1)
        model = gaussian(X, means_init=truth["means_"], tol=1e-8)
        for method in METHODS:
            for name, errors in model.standard_errors(X, method).items():
                hits[method].extend((abs(getattr(model, name) - truth[name]) < 1.96 * errors).flat)
    for method in METHODS:
        assert 0.93 <= np.mean(hits[method]) <= 0.97


@pytest.mark.parametrize("ridge", [None, 2.0])
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_one_gaussian_has_the_textbook_errors(kind, ridge):
    X = blobs()
    errors = gaussian(X, 1, covariance_type=kind, reg_covar=ridge).standard_errors(X)
    centred = X - X.mean(axis=0)
    products = centred[:, :, None] * centred[:, None] if kind == "full" else centred**2
    expected = {"weights_": [0], "means_": [X.std(axis=0)], "covariances_": [products.std(axis=0)]}
    assert_same(errors, {name: np.array(sd) / np.sqrt(len(X)) for name, sd in expected.items()})


@quiet
def test_fewer_rows_than_parameters():
    X = np.random.default_rng(0).normal(size=(20, 30))
    model = gaussian(X, 1, covariance_type="diag")
    np.testing.assert_allclose(model.standard_errors(X)["means_"][0], X.std(axis=0) / np.sqrt(20))
    assert np.isnan(model.standard_errors(X, "opg")["means_"]).all()


@pytest.mark.parametrize("method", METHODS)
def test_frequency_weights_are_repeated_rows(method):
    X, counts = blobs(missing=0.1), np.random.default_rng(1).integers(0, 4, 600)
    X[counts == 0] = np.inf
    model = gaussian(X.repeat(counts, axis=0))
    assert_same(
        model.standard_errors(X, method, counts),
        model.standard_errors(X.repeat(counts, axis=0), method),
    )


@pytest.mark.parametrize("scale", [1, 1e200, 1e-200])
def test_sampling_weights_give_the_linearised_error_of_a_mean(scale):
    X, w = blobs(20_000), np.random.default_rng(1).integers(1, 9, 20_000)
    model = fastem.GaussianMixture(weight_kind="sampling").fit(X, sample_weight=w)
    expected = np.linalg.norm(w[:, None] * (X - model.means_), axis=0) / w.sum()
    errors = model.standard_errors(X, sample_weight=w * scale)
    np.testing.assert_allclose(errors["means_"][0], expected)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize(("units", "offset"), [([1e-100, 1e100], 0), ([1, 1], 1e9)])
def test_offsets_and_units(kind, units, offset):
    units = np.array(units[::-1] if kind != "spherical" else units[:1] * 2)
    X = blobs(missing=0.1)
    model = gaussian(X, covariance_type=kind)
    squares = {"diag": units**2, "spherical": units[0] ** 2}.get(kind, np.outer(units, units))
    expected = model.standard_errors(X)
    expected["means_"] *= units
    expected["covariances_"] *= squares
    Y = X * units + offset
    assert_same(gaussian(Y, covariance_type=kind).standard_errors(Y), expected, 1e-4)


@pytest.mark.parametrize(("kind", "synonym"), [*zip(TYPES, ["VVV", "EEE", "VVI", "VII"])])
def test_mclust_synonyms(kind, synonym):
    X = blobs()
    usual = gaussian(X, covariance_type=kind).standard_errors(X)["covariances_"]
    if kind in ("diag", "spherical"):
        usual = usual.reshape(2, -1, 1) * np.eye(2)
    found = gaussian(X, covariance_type=synonym).standard_errors(X)["covariances_"]
    np.testing.assert_allclose(found, np.broadcast_to(usual, (2, 2, 2)))


def test_sources_threads_and_limits_agree(tmp_path):
    X = blobs(40_000, missing=0.05)
    model = gaussian(X, n_threads=1)
    expected = model.standard_errors(X)
    pd.DataFrame(X, columns=["a", "b"]).to_parquet(tmp_path / "x.parquet", row_group_size=7001)
    assert_same(model.standard_errors(tmp_path / "x.parquet"), expected, 0)
    assert_same(model.set_params(n_threads=2).standard_errors(X), expected, 0)
    assert_same(model.standard_errors(X.astype(np.float32)), expected, 1e-5)
    assert_same(model.set_params(memory_limit="8MB").standard_errors(X), expected, 0)
    array = pytest.importorskip("dask.array").from_array(X, chunks=(9000, 2))
    assert_same(model.standard_errors(array), expected)


@pytest.mark.parametrize("method", METHODS)
def test_sparse_products_equal_dense_ones(method, monkeypatch):
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(150, 20), 2) * np.tile([[1.6, 0.4], [0.4, 1.6]], 75)
    topics /= topics.sum(axis=1, keepdims=True)
    X = sparse.csr_array(rng.multinomial(6, topics[rng.integers(0, 2, 20_000)]))
    w = rng.uniform(0.5, 2, 20_000)
    model = fastem.MultinomialMixture(2, probabilities_init=topics).fit(X, sample_weight=w)
    with monkeypatch.context() as patch:
        patch.delattr("fastem._inference.accumulation._sum_dense")
        errors = model.standard_errors(X, method, w)
    monkeypatch.setattr("fastem._inference.sparse._DENSITY", 0)
    assert_same(errors, model.standard_errors(X, method, w))


def test_table_matches_the_attributes():
    rng, X = np.random.default_rng(2), pd.DataFrame(blobs(), columns=["a", "b"])
    X["answer"], X["visits"] = rng.choice(["no", "yes"], 600), rng.poisson(2, 600)
    X["w"] = rng.uniform(1, 2, 600)
    kinds = {"gaussian": ["a", "b"], "categorical": ["answer"], "poisson": ["visits"]}
    model = fastem.Mixture(2, **kinds, prior="default", random_state=0).fit(X, sample_weight="w")
    errors = model.standard_errors(X, sample_weight="w")
    rows = {tuple(row.values())[:4]: tuple(row.values())[4:] for row in model.table(X, "w")}
    assert len(rows) == 2 * (1 + 2 + 3 + 2 + 1)
    for key, pick in {
        (1, None, "weight", None): lambda v: v["weights_"][1],
        (0, "b", "mean", None): lambda v: v["means_"][0, 1],
        (1, "a", "covariance", "b"): lambda v: v["covariances_"][1, 1, 0],
        (1, "b", "variance", None): lambda v: v["covariances_"][1, 1, 1],
        (1, "answer", "probability", "yes"): lambda v: v["probabilities_"][0][1, 1],
        (0, "visits", "rate", None): lambda v: v["rates_"][0, 0],
    }.items():
        assert rows[key] == (pick(vars(model)), pick(errors), None)


@pytest.mark.parametrize("alpha", [None, 0])
def test_probabilities_on_the_boundary(shared, answers, alpha):
    record = record_of(answers, "carcinoma", 2)
    X = pd.read_csv(shared / record["file"])[record["columns"]]
    model = fastem.CategoricalMixture(2, alpha=alpha, random_state=0).fit(X)
    with pytest.warns(DegenerateFitWarning, match="on the boundary: 10") as caught:
        errors = np.hstack(model.standard_errors(X)["probabilities_"])
    assert len(caught) == 1
    edge = np.abs(np.hstack(model.probabilities_) - 0.5) > 0.499
    assert np.isnan(errors[edge]).all() and (errors[~edge] > 0.01).all()


def test_a_rate_of_zero():
    counts = np.c_[np.arange(10), np.zeros(10)]
    rows = fastem.Mixture(poisson=[0, 1]).fit(counts).table(counts, method="hessian")
    assert rows[1]["standard_error"] == pytest.approx(np.sqrt(4.5 / 10))
    assert [row["reason"] for row in rows] == ["fixed", None, "on the boundary"]


@quiet
@pytest.mark.parametrize("method", METHODS)
def test_too_many_classes_are_not_identified(method):
    X = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [40, 15, 20, 30], axis=0)
    model = fastem.CategoricalMixture(2, random_state=0).fit(X)
    assert set(reasons(model, X, method=method).values()) == {"not identified"}


@pytest.mark.parametrize("method", METHODS)
def test_columns_never_seen_together(method):
    X = blobs()
    X[:300, 0] = X[300:, 1] = np.nan
    model = gaussian(X, 1)
    found = {key: why for key, why in reasons(model, X, method=method).items() if why}
    assert found == {(0, None, "weight", None): "fixed", (0, 0, "covariance", 1): "not identified"}
    assert model.table(X)[1]["standard_error"] == pytest.approx(X[300:, 0].std() / np.sqrt(300))


@quiet
@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_a_floored_variance(kind):
    X = np.repeat([-2.0, -1, 1, 2, 20], 25)[:, None]
    model = gaussian(X, covariance_type=kind, means_init=[[0], [20]])
    errors = model.standard_errors(X)
    np.testing.assert_allclose(errors["weights_"], np.sqrt(0.8 * 0.2 / 125))
    np.testing.assert_allclose(errors["means_"].ravel(), [np.sqrt(2.5 / 100), np.nan])
    np.testing.assert_allclose(errors["covariances_"].ravel(), [0.15, np.nan])
    assert "variance at its floor" in reasons(model, X).values()


@quiet
@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize("place", [0, 2])
def test_a_constant_column_leaves_the_others_alone(kind, place):
    X = blobs()
    Y = np.insert(X, place, 5, axis=1)
    plain = gaussian(X, covariance_type=kind).standard_errors(X)
    errors = gaussian(Y, covariance_type=kind).standard_errors(Y)
    assert np.isnan(errors["means_"][:, place]).all()
    assert np.isnan(errors["covariances_"][..., place]).all()
    np.testing.assert_allclose(np.delete(errors["means_"], place, 1), plain["means_"], rtol=1e-4)


@quiet
def test_a_repeated_column_leaves_the_others_alone():
    X = blobs()
    Y = np.c_[X, X.sum(axis=1)]
    errors = gaussian(Y, 1).standard_errors(Y)["covariances_"][0]
    assert np.isnan(errors[2]).all()
    plain = gaussian(X, 1).standard_errors(X)["covariances_"][0]
    np.testing.assert_allclose(errors[:2, :2], plain, rtol=1e-4)


@quiet
@pytest.mark.parametrize("kind", TYPES)
def test_an_empty_component(kind):
    X = blobs()
    model = gaussian(X, covariance_type=kind)
    plain = model.standard_errors(X)
    model.weights_, model.means_ = np.r_[model.weights_, 0], np.r_[model.means_, [[1e6, 1e6]]]
    model.degenerate_ = np.zeros(3, bool)
    for name in ("covariances_", "precisions_cholesky_") * (kind != "tied"):
        setattr(model, name, getattr(model, name)[[0, 1, 1]])
    errors = model.standard_errors(X)
    assert_same({name: values[:2] for name, values in errors.items()}, plain)
    assert {why for key, why in reasons(model, X).items() if key[0] == 2} == {"empty component"}


def test_other_rows_get_a_warning():
    with pytest.warns(ConvergenceWarning, match="below its maximum"):
        gaussian(blobs(), 1).standard_errors(blobs() + 0.3)


def test_refusals():
    X = blobs()
    model = gaussian(X)
    with pytest.raises(NotFittedError):
        fastem.GaussianMixture().standard_errors(X)
    with pytest.raises(ValueError, match="method"):
        model.standard_errors(X, "bootstrap")
    with pytest.raises(ValueError, match="zero in every row"):
        model.standard_errors(X, sample_weight=np.zeros(600))
    with pytest.raises(ValueError, match="row 600, column 1"):
        model.standard_errors(np.r_[X, [[0, np.inf]]])
    with pytest.raises(ValueError, match="Raise memory_limit"):
        model.set_params(memory_limit="10kB").standard_errors(X)
    with pytest.raises(ValueError, match='no standard errors for covariance_type="VEV"'):
        gaussian(X, covariance_type="VEV").table(X)
    wide = fastem.MultinomialMixture().fit(np.ones((2, 5002)))
    with pytest.raises(ValueError, match="5,001 parameters"):
        wide.standard_errors("never read.csv")


def test_the_default_prior_adds_one_row_of_exposure():
    counts = np.arange(10)[:, None]
    model = fastem.Mixture(poisson=[0], prior="default").fit(counts)
    errors = model.standard_errors(counts, "hessian")
    np.testing.assert_allclose(errors["rates_"], np.sqrt(model.rates_ / 11))


def test_huge_counts_keep_their_digits():
    X = np.random.default_rng(0).multinomial(10**12, [0.2, 0.3, 0.5], 50)
    errors = fastem.MultinomialMixture().fit(X).standard_errors(X)
    np.testing.assert_allclose(errors["probabilities_"][0], X.std(axis=0) / 1e12 / 50**0.5, 1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_saddle_point_has_no_errors():
    X = blobs()[:, :1]
    starts = {"weights_init": [0.5, 0.5], "precisions_init": [[[1 / X.var()]]] * 2}
    model = gaussian(X, means_init=X.mean() + np.array([[-0.1], [0.1]]), **starts, max_iter=0)
    found = set(reasons(model, X).values())
    assert "not at a maximum" in found and None not in found


@pytest.mark.parametrize("method", ["sandwich", "hessian", "opg"])
def test_known_labels_make_the_errors_those_of_separate_groups(method, tmp_path):
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=20_000)
    table = pd.DataFrame({"x": rng.normal(1.5 * group), "group": group})
    fastem.GaussianMixture(2).fit(table, labels="group").save(tmp_path / "model.npz")
    model, by_group = fastem.load(tmp_path / "model.npz"), table.groupby("group")["x"]
    errors = model.standard_errors(table, method, labels="group")
    assert errors["means_"][:, 0] == pytest.approx(by_group.sem(ddof=0).to_numpy(), rel=1e-3)
    assert errors["weights_"] == pytest.approx([group.std() / 20_000**0.5] * 2, rel=1e-3)
    for call in model.standard_errors, model.table:
        for labels in None, np.full(20_000, -1):
            with pytest.raises(ValueError, match="labels"):
                call(table, labels=labels)


def test_some_known_labels_match_the_curvature_of_their_likelihood():
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=2000)
    x, labels = rng.normal(1.5 * group), np.where(rng.random(2000) < 0.2, group, -1)
    held = {"weights_init": [0.5, 0.5], "precisions_init": np.ones((2, 1, 1))}
    model = fastem.GaussianMixture(2, fixed=["weights", "covariances"], **held)
    errors = model.fit(x[:, None], labels=labels).standard_errors(
        x[:, None], "hessian", labels=labels
    )
    allowed, step = (labels[:, None] < 0) | (labels[:, None] == [0, 1]), 1e-3 * np.eye(2)

    def f(move):
        densities = np.exp(-np.square(x[:, None] - model.means_[:, 0] - move) / 2)
        return np.log((densities * allowed).sum(axis=1)).sum()

    curvature = [[(f(a - b) + f(b - a) - f(a + b) - f(-a - b)) / 4e-6 for a in step] for b in step]
    expected = np.linalg.inv(curvature).diagonal() ** 0.5
    assert errors["means_"][:, 0] == pytest.approx(expected, rel=1e-4)


def test_there_are_no_errors_after_a_hard_fit():
    X = np.random.default_rng(0).normal(size=(200, 1))
    model = fastem.GaussianMixture(2, algorithm="hard").fit(X).set_params(algorithm="auto")
    with pytest.raises(ValueError, match="hard"):
        model.standard_errors(X)
