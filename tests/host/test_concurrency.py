"""Threads, forks and new processes, on each of Numba's threading layers."""

import importlib.metadata
import json
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from fastem import GaussianMixture
from fastem._fitting.optimisers import Optimiser
from fastem._kernels.runtime.threads import usable_cores
from tests.host import busy_host
from tests.support import bits, problem, run_python

HAS_TBB = any(importlib.metadata.distributions(name="tbb"))
FIT = """
    import multiprocessing, os, numba, numpy as np, psutil, fastem

    def fit(**arguments):
        X = np.random.default_rng(0).normal(size=(100_000, 6))
        return fastem.GaussianMixture(3, n_init=1, tol=1e-2, random_state=0, **arguments).fit(X)

    def layer():
        try:
            return numba.threading_layer()
        except ValueError:
            return None
"""
WITHOUT_TBB = "\n    import sys; sys.modules['numba.np.ufunc.tbbpool'] = None"


@pytest.mark.parametrize("layer", ["workqueue", "omp", "tbb"])
def test_the_same_bits_everywhere_and_the_host_untouched(layer):
    if not (HAS_TBB if layer == "tbb" else layer == "workqueue" or sys.platform == "linux"):
        pytest.skip(f"the {layer} layer is not installed")
    busy_host.fit()  # so that the children find the kernels compiled
    out, _ = run_python(
        "from tests.host.busy_host import main; main()", NUMBA_THREADING_LAYER=layer
    )
    report = json.loads(out)
    assert report["layer"] == layer
    assert report["different"] == []
    assert report["grid search"][0] == report["grid search"][1]
    assert report["changed"] == []


@pytest.mark.parametrize("setup", ["", WITHOUT_TBB], ids=["as installed", "without TBB"])
def test_we_start_no_layer_but_tbb_so_the_host_can_fork_its_own_kernels(setup):
    use = """
    fit()
    print(layer())

    @numba.njit(parallel=True)
    def total(n):
        return np.arange(n).sum()

    if not (child := os.fork()):
        os._exit(total(10))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    shared = HAS_TBB and not setup and usable_cores() > 1
    assert run_python(setup + FIT + use)[0].split() == ["tbb" if shared else "None", "45"]


@pytest.mark.parametrize("setup", ["", WITHOUT_TBB], ids=["as installed", "without TBB"])
def test_n_threads_limits_the_team(setup):
    """As in a container that has 2 cores of a 32-core machine."""
    use = """
    from fastem._kernels.runtime import threads

    threads.joblib.cpu_count = lambda: 32
    fit(n_threads=1)
    before = psutil.Process().num_threads()
    fit(n_threads=2)
    print(psutil.Process().num_threads() - before, numba.get_num_threads())
    """
    started, hosts = run_python(setup + FIT + use, NUMBA_NUM_THREADS=32)[0].split()
    assert int(started) <= 1
    assert hosts == "32"


def test_helpers_share_every_task_among_many_callers():
    program = (
        WITHOUT_TBB
        + """
    from concurrent.futures import ThreadPoolExecutor
    from fastem._kernels.runtime import threads
    from tests.support import bits, problem

    threads.joblib.cpu_count = lambda: 9
    case = problem("full", 60_000)
    with ThreadPoolExecutor(4) as pool:
        fits = pool.map(lambda n: bits(case.stepped(20, n_threads=n).fit(case.X)), range(1, 10))
        print(len(set(map(repr, fits))))
    """
    )
    assert run_python(program, NUMBA_NUM_THREADS=9)[0].strip() == "1"


@pytest.mark.parametrize("kind", ["VEV", "full"])
def test_bits_do_not_depend_on_the_threads_of_blas(kind):
    rng = np.random.default_rng(0)
    X, results = rng.normal(size=(1500, 310)) @ rng.normal(size=(310, 310)), []
    X[:, 1] = X[:, 0]  # so that an eigenvalue is lifted
    for n_threads in 1, 2:
        with threadpool_limits(n_threads), warnings.catch_warnings(action="ignore"):
            model = GaussianMixture(2, covariance_type=kind, n_init=1, max_iter=2, random_state=0)
            results.append(bits([model.fit(X), model.sample(3)]))
    assert results[0] == results[1]


def test_floating_point_flags_are_no_reason_to_refuse(monkeypatch):
    case, advance = problem("full"), Optimiser.step
    expected = case.stepped(3).fit(case.X)
    monkeypatch.setattr(
        Optimiser, "step", lambda run, evaluation: (np.zeros(1) / 0, advance(run, evaluation))
    )
    assert bits(case.stepped(3).fit(case.X)) == bits(expected)


@pytest.mark.parametrize("family", ["full", "categorical"])
def test_one_model_answers_single_rows_from_many_threads(family):
    case = problem(family, 600, missing=0.1)
    model = case.started(max_iter=0).fit(case.X)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(model.predict_proba, case.X[:, None]))
    assert bits([row for (row,) in answers]) == bits(list(model.predict_proba(case.X)))
