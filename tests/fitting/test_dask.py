"""Dask collections, on a real cluster of processes and on the local schedulers."""

import os
import platform
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastem
from benchmarks.quality.scoring import recovered
from fastem._fitting.optimisers import Optimiser
from tests.support import ONE_OF_EACH, assert_close, problem, run_python, scattered_clusters

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
N = 9001


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    web = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, processes=True, scheduler_kwargs=web, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(params=["cluster", "threads"])
def scheduler(request):
    chosen = request.getfixturevalue("client") if request.param == "cluster" else "threads"
    with dask.config.set(scheduler=chosen):
        yield


def partitioned(X):
    """More partitions than are merged at once, one of them empty, and columns cut too."""
    return da.from_array(X, chunks=((1, 0, *[1000] * 9), 2))


@pytest.mark.parametrize("family", ONE_OF_EACH)
def test_em_matches_the_local_fit(scheduler, family):
    case, weights = problem(family, N, missing=0.1), np.random.default_rng(0).integers(0, 4, N)
    local = case.stepped(3).fit(case.X, sample_weight=weights)
    remote = case.stepped(3).fit(partitioned(case.X), sample_weight=da.from_array(weights, 700))
    assert_close(remote, local, 1e-9)
    assert_allclose(remote.log_likelihood_, local.log_likelihood_, rtol=1e-12)


@pytest.mark.parametrize("options", [{"algorithm": "em", "n_init": 1}, {}], ids=["em", "default"])
def test_a_seed_gives_the_local_start(scheduler, options):
    case = problem("full", N)
    model = case.unstarted(random_state=0, max_iter=3, **options)
    assert_close(clone(model).fit(partitioned(case.X)), model.fit(case.X), 1e-9)


def test_a_data_frame_with_text_and_weights(scheduler, tmp_path):
    X = problem("mixed", N, d=1, missing=0.1).X
    frame = pd.DataFrame(X, columns=["x", "level", "n"]).assign(w=1 + np.arange(N) % 3)
    frame["level"] = frame["level"].map("l{:g}".format, na_action="ignore")
    frame.loc[N - 1, "level"] = "last"
    remote = dd.from_pandas(frame, npartitions=3)
    columns = {"gaussian": ["x"], "categorical": ["level"], "poisson": ["n"]}
    local, model = (
        fastem.Mixture(2, algorithm="em", n_init=1, max_iter=3, random_state=0, **columns).fit(
            data, sample_weight="w"
        )
        for data in (frame, remote)
    )
    assert_close(model, local, 1e-9)
    assert_array_equal(model.predict(remote).compute(), model.predict(frame))
    assert_array_equal(model.impute(remote).compute(), model.impute(frame))
    model.predict_to(remote, tmp_path / "out.parquet", keep=["w"])
    out = pd.read_parquet(tmp_path / "out.parquet")
    assert_array_equal(out[["w", "label"]].T, [frame["w"], model.predict(frame)])


def test_single_distributions(scheduler):
    X = problem("categorical", N).X
    assert_allclose(fastem.GaussianStats().update(partitioned(X)).covariance(1), np.cov(X.T), 1e-10)
    counts = fastem.CategoricalStats().update(partitioned(X)).counts
    assert_array_equal(counts[0], np.bincount(X[:, 0].astype(int)))


@pytest.mark.parametrize("method", ["predict", "predict_proba", "score_samples", "impute"])
def test_predictions_are_lazy(scheduler, method):
    case = problem("full", N, missing=0.1)
    predict = getattr(case.started(max_iter=0).fit(case.X), method)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("it computed")):
        lazy = predict(partitioned(case.X))
    expected = predict(case.X)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert_allclose(lazy.compute(), expected, rtol=1e-12)


def test_an_error_names_the_partition_and_the_cell(scheduler):
    X = problem("full", N).X
    X[2008, 1] = np.inf
    with pytest.raises(ValueError, match="partition 4, row 7, column 1"):
        fastem.GaussianMixture().fit(partitioned(X))


def test_a_worker_killed_in_the_middle_of_a_fit(client, monkeypatch):
    case = problem("full", N)
    local, advance, killed = case.stepped(5).fit(case.X), Optimiser.step, []

    def kill_the_busiest_worker(*arguments):
        if not killed:
            held = client.has_what()
            worker = max(held, key=lambda address: len(held[address]))
            assert held[worker]
            killed.append(client.run(os.getpid)[worker])
            os.kill(killed[0], signal.SIGKILL)
        return advance(*arguments)

    for nanny in client.cluster.workers.values():
        nanny.close_gracefully()  # the worker stays dead, so no restart races the teardown
    monkeypatch.setattr(Optimiser, "step", kill_the_busiest_worker)
    with dask.config.set(scheduler=client):
        assert_close(case.stepped(5).fit(partitioned(case.X)), local, 1e-9)
    assert killed


OTHER_PROCESSOR = """
    import distributed, dask.array as da
    from tests.support import assert_close, problem

    older = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse,+sse2"}
    local = {"host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(n_workers=1, threads_per_worker=1, env=older, **local) as client:
        processor = client.submit(lambda: __import__("os").environ["NUMBA_CPU_NAME"]).result()
        for family in "tied", "mixed":
            case = problem(family, 3000, d=5, k=5)
            there = case.stepped(2).fit(da.from_array(case.X, (1000, -1)))
            assert_close(there, case.stepped(2).fit(case.X), 1e-9)
    print(processor)
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs SSE")
def test_workers_with_another_kind_of_processor():
    assert run_python(OTHER_PROCESSOR)[0].strip() == "x86-64"


@pytest.mark.parametrize(("offset", "dtype"), [(1e9, "f8"), (1e4, "f4")])
@pytest.mark.parametrize("family", ["full", "tied", "diag"])
def test_a_pass_that_rounding_spoils_is_repeated(family, offset, dtype):
    case = problem(family, 17_000, k=1)
    X = (case.X + offset).astype(dtype)
    assert_close(case.stepped(1).fit(da.from_array(X, (5000, -1))), case.stepped(1).fit(X), 1e-9)


SHUFFLES = {
    "set_index": lambda frame: frame.set_index("key"),
    "sort_values": lambda frame: frame.sort_values("key"),
    "merge": lambda frame: frame.merge(dd.from_dict({"key": range(50)}, 7), on="key"),
}


def keyed_rows():
    rng, late = np.random.default_rng(0), np.arange(4000) // 2000
    columns = {"key": rng.integers(50, size=4000), "x": rng.normal(late), "w": 1 + 8 * late}
    return pd.DataFrame(columns | {"group": late})


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_series_stay_with_their_rows_through_a_shuffle(scheduler, shuffle):
    table = keyed_rows()
    frame = SHUFFLES[shuffle](dd.from_pandas(table, npartitions=8))
    model = fastem.GaussianMixture(2, max_iter=2)
    model.fit(frame[["x"]], sample_weight=frame["w"], labels=frame["group"])
    assert_allclose(model.weights_, [0.1, 0.9])
    assert_allclose(model.means_[:, 0], table.groupby("group")["x"].mean())


def test_weights_that_cannot_follow_a_shuffle_are_refused():
    frame = dd.from_pandas(keyed_rows(), npartitions=8).set_index("key")
    array = frame[["x"]].to_dask_array()
    for rows, weights in (frame[["x"]], np.ones(4000)), (array, frame["w"]):
        with pytest.raises(ValueError, match=r"shuffle.*column's name"):
            fastem.GaussianMixture().fit(rows, sample_weight=weights)


def test_shuffled_weights_are_refused_for_rows_in_memory():
    frame = dd.from_pandas(keyed_rows(), npartitions=8).set_index("key")
    with pytest.raises(ValueError, match=r"sample_weight.*shuffle"):
        fastem.GaussianMixture().fit(frame[["x"]].compute(), sample_weight=frame["w"])


@pytest.mark.parametrize("d", [2, 12], ids=["lists for tiles", "lists for rows"])
def test_a_large_mixture_grows_and_converges_on_shortlists(scheduler, d, anchors):
    X, groups = scattered_clusters(60_000, d, 32)
    model = fastem.GaussianMixture(32, random_state=0)
    remote = clone(model).fit(da.from_array(X, chunks=((1, 0, 19_999, 40_000), d)))
    assert anchors[-1] is None
    assert any(anchors)
    assert remote.converged_
    assert recovered(groups, remote.predict(X))
    assert_allclose(remote.log_likelihood_, model.fit(X).log_likelihood_, rtol=1e-7)
