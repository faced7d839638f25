"""Answers from mclust, poLCA, norm and NIST, on real data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pyarrow import csv
from pytest import approx

from fastem import CategoricalMixture, GaussianMixture, GaussianStats, Mixture
from tests.support import public_shape

USUAL = {"VVV": "full", "EEE": "tied", "VVI": "diag", "VII": "spherical"}


def rows_of(shared, record, complete=False):
    frame = csv.read_csv(shared / record["file"]).to_pandas()  # it rounds decimals correctly
    frame = frame[record.get("columns", frame.columns)]
    frame = frame.drop(index=[row - 1 for row in record.get("drop_rows_1based", [])])
    frame = frame.dropna() if complete or record.get("complete_cases_only") else frame
    assert len(frame) == record["n"]
    return frame * record.get("multiply_by", 1)


def from_mclust(record, covariance_type, **arguments):
    params = record["params"]
    return GaussianMixture(
        record["k"],
        covariance_type=covariance_type,
        weights_init=params["weights"],
        means_init=params["means"],
        precisions_init=public_shape(np.linalg.inv(params["covariances"]), covariance_type),
        **arguments,
    )


@pytest.mark.parametrize("index", range(86))
def test_mclust(shared, answers, index):
    record = answers["gaussian"][index]
    X, name = rows_of(shared, record, complete=True), record["model"]
    for covariance_type in {name, USUAL.get(name, name)}:
        model = from_mclust(record, covariance_type, max_iter=0).fit(X)
        assert model.log_likelihood_ == approx(record["loglik"], abs=1e-6)
        assert model.n_parameters_ == record["npar"]
        assert model.bic(X) == approx(record["bic"], abs=1e-5)
    model = from_mclust(record, name).fit(X)
    assert model.log_likelihood_ >= record["loglik"] - 1e-6
    if name == "VVE":  # mclust stops short of the maximum
        assert model.log_likelihood_ >= record["bfgs_check"]["loglik"] - 1e-3
    elif not record["lower_bound_only"]:  # so going higher would mean a broken constraint
        assert model.log_likelihood_ <= record["best_known_loglik"] + 1e-3


@pytest.mark.filterwarnings("ignore:The model is not identified")
@pytest.mark.parametrize("index", range(14))
def test_polca(shared, answers, index):
    record = answers["latent_class"][index]
    X = rows_of(shared, record)
    model = CategoricalMixture(record["k"], n_init=40, random_state=0).fit(X)
    assert model.log_likelihood_ == approx(record["loglik"], abs=1e-3)
    assert (model.n_parameters_, model.degrees_of_freedom_) == (record["npar"], record["resid_df"])
    assert (model.bic(X), model.aic(X)) == approx((record["bic"], record["aic"]), abs=2e-3)
    # With missing answers the fit does not make G² stationary, so it is less exactly known.
    assert model.g_squared_ == approx(record["g2"], abs=2e-3, rel=1e-5 * X.isna().any(axis=None))
    if (record["dataset"], record["k"]) == ("values", 3):
        assert not model.identified_
    else:
        assert_allclose(model.weights_, sorted(record["class_shares"], reverse=True), atol=1e-3)


@pytest.mark.parametrize("index", range(2))
def test_one_gaussian_with_missing_values(shared, answers, index):
    record = answers["gaussian_missing"][index]
    model = GaussianMixture().fit(rows_of(shared, record))
    assert_allclose(model.means_[0], record["mean"], rtol=1e-5)
    assert_allclose(model.covariances_[0], record["covariance"], rtol=1e-5)
    assert model.log_likelihood_ == approx(record["loglik"], abs=1e-6)
    assert model.n_parameters_ == record["npar"]


@pytest.mark.parametrize("index", range(5))
@pytest.mark.parametrize("chunk", [1, 2, 7, 1001])
def test_nist(shared, answers, index, chunk):
    record = answers["nist"][index]
    X, stats = rows_of(shared, record).to_numpy(), GaussianStats()
    for start in range(0, len(X), chunk):
        stats.update(X[start : start + chunk])
    variance = record["mle_variance_of_float64_values"]
    assert stats.count == record["n"]
    assert_allclose(stats.mean, record["certified_mean"], rtol=1e-12)
    assert_allclose(stats.covariance(), variance, rtol=1e-12)
    assert_allclose(GaussianMixture().fit(X).covariances_, variance, rtol=1e-12)


def test_a_mixed_model_finds_the_penguin_species(shared):
    frame = pd.read_csv(shared / "csv/penguins.csv")
    model = Mixture(3, gaussian=list(frame.columns[2:6]), categorical=["island"], random_state=0)
    table = pd.crosstab(model.fit_predict(frame), frame["species"])
    assert table.max().sum() > 0.95 * len(frame)
    assert table.idxmax().is_unique
