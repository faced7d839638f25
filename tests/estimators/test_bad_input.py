"""Mistakes get an error that names the cause and the place, and change nothing."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fastem import CategoricalMixture, GaussianMixture, Mixture, MultinomialMixture
from tests.support import ONE_OF_EACH, bits, parameters, problem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = problem("full").X


def with_cell(value, rows=X):
    rows = rows.astype(object if isinstance(value, str) else float)
    rows[7, 1] = value
    return rows


@pytest.fixture
def model():
    """A fitted model, which the test must leave as it was."""
    model = GaussianMixture(3, n_init=1, random_state=0).fit(X)
    before = bits(model)
    yield model
    assert bits(model) == before


BAD_ROWS = {
    "infinity": (with_cell(np.inf), "row 7, column 1.*inf"),
    "huge": (with_cell(-1e300), "row 7, column 1"),
    "text": (with_cell("n.a"), r"row 7, column 1.*n\.a"),
    "ragged": ([[1, 2, 3], [1, 2]], "[Rr]ow 1"),
    "no rows": (X[:0], "no rows|0 sample"),
    "one dimension": (X[:, 0], "2-?D|[Rr]eshape"),
    "three dimensions": (X[None], "2-?D|dim"),
    "complex": (X + 1j, "[Cc]omplex"),
    "sparse": (sparse.csr_array(X), "[Ss]parse"),
}


@pytest.mark.parametrize("method", ["fit", "partial_fit", "predict", "score", "impute"])
@pytest.mark.parametrize("name", BAD_ROWS)
def test_bad_rows(model, name, method):
    rows, message = BAD_ROWS[name]
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(model, method)(rows)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X[:2]}, "fewer rows than components"),
        ({"X": X * [1, np.nan, 1]}, "Column 1 has no observed value"),
        ({"sample_weight": np.r_[np.nan, np.ones(299)]}, r"sample_weight\[0\]"),
        ({"sample_weight": np.r_[np.inf, np.ones(299)]}, r"sample_weight\[0\]"),
        ({"sample_weight": "w"}, "w"),
        ({"labels": np.r_[0, 3, np.zeros(298)]}, "row 1.*3"),
        ({"labels": np.r_[0, -2, np.zeros(298)]}, r"labels\[1\].*-2"),
        ({"labels": np.r_[0, 0.5, np.zeros(298)]}, r"labels\[1\].*0\.5"),
        ({"labels": [0, 1]}, "labels"),
    ],
)
def test_bad_fits(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X} | arguments)


BAD_ARGUMENTS = {
    "n_components": [0, 2.5, "3", True, 10**9],
    "covariance_type": ["fulll", None, "E"],
    "algorithm": ["fast"],
    "tol": [-1, np.nan, None],
    "max_iter": [-1, 1.5],
    "n_init": [0, "many"],
    "init_params": ["best"],
    "reg_covar": [-1, np.inf],
    "variance_floor": [-1, [1, 2], "low"],
    "weights_init": [[0.5, 0.5], [0.5, 0.6, -0.1], [1, 1, 1]],
    "means_init": [np.zeros((3, 2)), np.full((3, 3), np.nan), np.full((3, 3), 1e300)],
    "precisions_init": [np.eye(3), np.ones((3, 3, 3)), [np.tri(3)] * 3, [-np.eye(3)] * 3],
    "weight_kind": ["survey"],
    "prior": ["flat", {"strength": 1}, {"scale": -1}, {"dof": -1}],
    "fixed": [("means",), ("weights",), ("covariances",), ("mean",), 3],
    "n_threads": [0, 1.5],
    "memory_limit": ["lots", -1, "1kB"],
    "checkpoint": [3],
    "random_state": ["seed", -1],
    "warm_start": ["yes"],
    "verbose": [-1],
}


@pytest.mark.parametrize(
    ("name", "value"), [(name, v) for name, values in BAD_ARGUMENTS.items() for v in values]
)
def test_bad_arguments(model, name, value):
    with pytest.raises(ValueError, match=name):
        model.set_params(**{name: value}).fit(X)


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abc"))
    model = GaussianMixture(2, n_init=1, random_state=0).fit(frame)
    shuffled = frame[["c", "a", "b"]].assign(note="text")
    assert bits(model.score_samples(shuffled)) == bits(model.score_samples(X))
    with pytest.raises(ValueError, match='"b"'):
        model.predict(frame.rename(columns={"b": "d"}))
    with pytest.raises(ValueError, match=r"2 features.*expecting 3"):
        model.predict(X[:, :2])


@pytest.mark.parametrize("value", [-1, 1.5, np.inf])
@pytest.mark.parametrize("estimator", [MultinomialMixture(), Mixture(poisson=[0, 1, 2])])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_bad_counts(estimator, value, form):
    with pytest.raises(ValueError, match=f"row 7, column 1.*{value}"):
        estimator.fit(form(with_cell(value, np.ones((10, 3)))))


def test_an_identifier_is_not_a_category():
    frame = pd.DataFrame({"answer": np.arange(5000) % 3, "id": [f"u{i}" for i in range(5000)]})
    with pytest.raises(ValueError, match=r'"id".*u\d'):
        CategoricalMixture(2).fit(frame)


@pytest.mark.parametrize("kind", ["gaussian", "categorical", "poisson"])
def test_a_column_with_no_observed_value(kind):
    with pytest.raises(ValueError, match="1 has no observed value"):
        Mixture(**{kind: [0, 1]}).fit([[1, np.nan], [2, np.nan], [1, np.nan]])


def edits(value):
    yield from (value[:-1], value[None], value[..., :-1], value * 0 + np.inf, None, "text")
    yield np.concatenate([value, value], axis=-1)


@pytest.mark.parametrize("family", [*ONE_OF_EACH, "tied", "diag", "spherical"])
def test_attributes_of_the_wrong_shape_never_reach_a_kernel(family):
    case = problem(family)
    model = case.stepped(1).fit(case.X)
    scores = bits(model.score_samples(case.X))
    for name in {*parameters(model), "precisions_cholesky_", "categories_"} & {*vars(model)}:
        value = getattr(model, name)
        if isinstance(value, list):
            wrong = [value[:-1], value * 2, *([edit, *value[1:]] for edit in edits(value[0] * 1.0))]
        else:
            wrong = edits(value)
        for edit in wrong:
            setattr(model, name, edit)
            with pytest.raises(ValueError, match=r"\w_\b"):
                model.score_samples(case.X)
        setattr(model, name, value)
    assert bits(model.score_samples(case.X)) == scores


def test_an_edit_in_place_takes_effect():
    model = GaussianMixture(3, n_init=1, random_state=0).fit(X)
    before = model.score(X)
    model.means_ += 5
    assert model.score(X + 5) == pytest.approx(before, rel=1e-12)
