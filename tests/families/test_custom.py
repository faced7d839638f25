"""Families in plain NumPy, and the manual's own example of one."""

import copy
import json
import pickle
import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy.special import gammaln

import fastem
from fastem import Mixture, families
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EXAMPLE = re.findall(r"```python\n(.*?)```", (ROOT / "docs/families.md").read_text("utf-8"), re.S)[
    1
]
exec(EXAMPLE.partition("\nlines =")[0], MANUAL := {})
Regression = MANUAL["Regression"]


class PlainPoisson(families.Family):
    def log_density(self, X, params):
        rates = params["rates"]
        return X @ np.log(rates).T - rates.sum(axis=1) - gammaln(X + 1).sum(axis=1)[:, None]

    def statistics(self, X, resp, params):
        return {"events": resp.T @ X}

    def maximise(self, stats, counts):
        return {"rates": stats["events"] / counts[:, None]}

    def n_parameters(self, k, n_columns):
        return k * n_columns


class ZeroInflated(PlainPoisson):
    """Of one column."""

    def log_density(self, X, params):
        counted = np.log1p(-params["zeros"]) + super().log_density(X, params)
        return np.where(X == 0, np.logaddexp(np.log(params["zeros"]), counted), counted)

    def statistics(self, X, resp, params):
        structural = 0.5
        if params is not None:
            structural = params["zeros"] / np.exp(self.log_density(np.zeros((1, 1)), params))
        return {"events": resp.T @ X, "zeros": (resp * (X == 0) * structural).sum(axis=0)}

    def maximise(self, stats, counts):
        return super().maximise(stats, counts - stats["zeros"]) | {"zeros": stats["zeros"] / counts}

    def n_parameters(self, k, n_columns):
        return 2 * k


def simulated(n=3000):
    rng = np.random.default_rng(0)
    second, x = rng.random(n) < 0.3, rng.normal(size=n)
    y = np.where(second, 1 - 2 * x, 3 * x) + rng.normal(0, np.where(second, 0.2, 1))
    a, b = rng.poisson([1 + 4 * second, 6 - 3 * second])
    return pd.DataFrame(
        {"y": y, "x": x, "a": a, "b": b, "second": second, "w": 1 + np.arange(n) % 3}
    )


FRAME = simulated()


def lines(k=2, columns=("y", "x"), **arguments):
    return Mixture(k, families=[("line", Regression(), columns)], **{"random_state": 0} | arguments)


def counts(family, **arguments):
    return Mixture(2, families=[("n", family, ["a", "b"])], **{"random_state": 0} | arguments)


def test_the_manuals_example_is_short_and_finds_the_lines():
    assert len(EXAMPLE.splitlines()) < 40
    model = lines().fit(FRAME)
    assert_allclose(model.params_["line"]["coefficients"], [[0, 3], [1, -2]], atol=0.05)
    assert_allclose(model.params_["line"]["variances"], [1, 0.04], rtol=0.1)
    assert model.n_parameters_ == 7
    assert model.score(FRAME) * len(FRAME) == approx(model.log_likelihood_)
    assert re.search(r"line +coefficients 1 +3\.0", model.summary())
    assert len(model.plot().axes) == 4


@pytest.mark.parametrize("seed", range(3))
def test_records(shared, seed):
    records = json.loads((shared / "more-answers.json").read_text())
    for record in (r for r in records["regression"] if r["family"] == "gaussian"):
        model = lines(record["k"], record["columns"], random_state=seed).fit(
            shared / record["file"]
        )
        assert model.log_likelihood_ > min(record["loglik"] - 1e-3, 141.198)
        assert model.n_parameters_ == record["npar"]
    (record,) = (r for r in records["counts"] if r["family"] == "zero_inflated_poisson")
    model = Mixture(families=[("n", ZeroInflated(), "art")]).fit(shared / record["file"])
    assert model.log_likelihood_ == approx(record["loglik"], abs=1e-4)


@pytest.mark.parametrize("algorithm", ["auto", "em", "hard"])
@pytest.mark.parametrize("extra", ["none", "weights", "labels", "gaussian"])
def test_it_agrees_with_the_compiled_family(algorithm, extra):
    labels = np.where(np.arange(len(FRAME)) % 5, -1, FRAME["second"])
    given = {"weights": {"sample_weight": "w"}, "labels": {"labels": labels}}.get(extra, {})
    settings = {"algorithm": algorithm, "tol": 1e-12, "gaussian": ["y"] * (extra == "gaussian")}
    theirs = counts(families.Poisson(), alpha=0, **settings).fit(FRAME, **given)
    ours = counts(PlainPoisson(), **settings).fit(FRAME, **given)
    if algorithm == "hard":  # which has many fixed points, so try ours on the compiled family
        theirs.weights_, theirs.params_["n"]["rates"] = (
            ours.weights_,
            ours.params_["n"]["rates"].copy(),
        )
        vars(theirs).update(
            {n: v for n, v in vars(ours).items() if re.match("means_|covariances_|precisions_", n)}
        )
        theirs.set_params(warm_start=True).fit(FRAME, **given)
    assert_allclose(ours.params_["n"]["rates"], theirs.params_["n"]["rates"], rtol=1e-4)
    assert_allclose(ours.predict_proba(FRAME), theirs.predict_proba(FRAME), atol=1e-4)


def test_files_threads_and_dask_give_the_same_fit(tmp_path):
    frame = simulated(100_000)
    frame.to_parquet(tmp_path / "x.parquet")
    expected = lines(tol=1e-10, n_threads=1).fit(frame).params_["line"]
    from_file = lines(tol=1e-10, memory_limit="8MB").fit(tmp_path / "x.parquet").params_["line"]
    on_dask = lines(tol=1e-10).fit(dd.from_pandas(frame, npartitions=3)).params_["line"]
    for key, values in expected.items():
        assert from_file[key].tobytes() == values.tobytes()
        assert_allclose(on_dask[key], values, atol=1e-6)


def test_select():
    assert fastem.select(lines(), FRAME, n_components=range(1, 5)).best_.n_components == 2


def test_it_pickles_but_is_not_saved(tmp_path):
    model = counts(PlainPoisson()).fit(FRAME)
    assert pickle.loads(pickle.dumps(model)).score(FRAME) == model.score(FRAME)
    with pytest.raises(TypeError, match=r"PlainPoisson.*pickle"):
        model.save(tmp_path / "model.npz")
    assert not list(tmp_path.iterdir())
    for call in model.sample, lambda: model.impute(FRAME), lambda: model.standard_errors(FRAME):
        with pytest.raises(NotImplementedError, match="PlainPoisson cannot"):
            call()


def test_warm_starts_and_streams():
    best = lines().fit(FRAME).score(FRAME)
    model = lines(max_iter=1, n_init=1, warm_start=True)
    while not model.fit(FRAME).converged_:
        pass
    assert model.score(FRAME) == approx(best, abs=1e-5)
    model = lines().partial_fit(FRAME[at : at + 500] for at in range(0, len(FRAME), 500))
    assert model.score(FRAME) == approx(best, abs=2e-3)
    model = copy.deepcopy(lines().fit(FRAME))  # by way of its pickled state
    assert model._stream.model.groups[0].examples is None  # they would give rows away
    assert model.partial_fit(FRAME[:50]).score(FRAME) == approx(best, abs=2e-3)
    assert model.n_samples_ == approx(len(FRAME) + 50)


def spoilt(method, change, after=0):
    """A Poisson family whose `method` has its result changed, from its call number `after`."""
    calls = iter(range(10**9))

    def wrong(self, *arguments):
        result = getattr(PlainPoisson, method)(self, *arguments)
        if next(calls) < after:
            return result
        return (
            {n: change(a) for n, a in result.items()}
            if isinstance(result, dict)
            else change(result)
        )

    return type("Spoilt", (PlainPoisson,), {method: wrong})()


METHODS = ["log_density", "statistics", "maximise"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("change", [np.transpose, lambda a: a[:1], lambda a: None])
def test_a_wrong_shape_names_the_method(method, change):
    with pytest.raises(ValueError, match=rf"Spoilt\.{method} must"):
        counts(spoilt(method, change)).fit(FRAME)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("after", [0, 8])
@pytest.mark.parametrize("settings", [{}, {"n_init": 1, "algorithm": "em", "tol": 0}], ids=str)
def test_nan_names_the_method(method, after, settings):
    with pytest.raises(ValueError, match=rf"Spoilt\.(maximise, or the )?{method}.* gave NaN"):
        counts(spoilt(method, lambda a: a * np.nan, after), **settings).fit(FRAME)


@pytest.mark.parametrize("settings", [{}, {"n_init": 1, "algorithm": "em"}], ids=str)
def test_an_m_step_that_lowers_the_objective_is_named(settings):
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match=r"Spoilt\.maximise lowered"):
        counts(spoilt("maximise", lambda a: a * rng.uniform(0.5, 2)), **settings).fit(FRAME)


def test_starts_and_trials_that_fail_are_rejected():
    failures = []

    def fussy(rates):
        alike = len(rates) == 2 and abs(rates[0, 0] - rates[1, 0]) < 0.3
        failures.append(alike)
        return rates * np.nan if alike else rates

    model = counts(spoilt("maximise", fussy)).fit(FRAME)
    assert any(failures)
    assert model.score(FRAME) == approx(counts(PlainPoisson()).fit(FRAME).score(FRAME), abs=1e-6)


@pytest.mark.parametrize("error", [ZeroDivisionError, IndexError, KeyboardInterrupt])
def test_the_users_own_exception_gets_through(error):
    def fail(_):
        raise error("mine")

    with pytest.raises(error, match="mine"):
        counts(spoilt("log_density", fail, after=3)).fit(simulated(50_000))


def test_cells_that_a_family_cannot_take():
    model = lines().fit(FRAME)
    for call in model.predict, lines().fit:
        with pytest.raises(ValueError, match=r"Regression\.\w+ gave NaN.*missing cells"):
            call(FRAME.assign(x=FRAME["x"].mask(FRAME.index == 7)))
        with pytest.raises(ValueError, match=r'row 7, column "x": the value is inf'):
            call(FRAME.assign(x=FRAME["x"].mask(FRAME.index == 7, np.inf)))


def test_a_predictor_too_rare_for_the_sample():
    frame = simulated(200_000).assign(rare=lambda frame: 1.0 * (frame.index % 50_000 == 7))
    model = lines(columns=["y", "x", "rare"]).fit(frame)
    assert_allclose(model.params_["line"]["coefficients"][:, :2], [[0, 3], [1, -2]], atol=0.02)
