"""A program that fits in every way that has killed a Numba library. test_concurrency.py runs it."""

import json
import multiprocessing
import os
import random
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_info

X = np.random.default_rng(0).normal(np.tile([0, 2, 5], 20_000)[:, None], size=(60_000, 2))


def estimator():
    import fastem

    return fastem.GaussianMixture(3, covariance_type="diag", n_init=2, random_state=0)


def fit(_=None):
    model = estimator().fit(X)
    return [*model.means_.ravel(), *model.covariances_.ravel(), model.score(X)]


def host_state():
    return {
        "thread pools": [(pool["user_api"], pool["num_threads"]) for pool in threadpool_info()],
        "numba settings": [numba.config.NUMBA_NUM_THREADS, numba.config.THREADING_LAYER],
        "start method": multiprocessing.get_start_method(allow_none=True),
        "warning filters": repr(warnings.filters),
        "random state": hash((np.random.get_state()[1].tobytes(), random.getstate())),  # noqa: NPY002
        "floating point": [np.geterr(), 5e-324 * len("1")],
        "signal handler": repr(signal.getsignal(signal.SIGINT)),
        "environment": dict(os.environ),
        "python threads": [t.name for t in threading.enumerate() if t.name != "fastem"],
    }


def in_children(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return [pool.apply_async(fit).get(timeout=600)]


def in_a_bare_fork():
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writer, json.dumps(fit()).encode())
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    return [json.loads(os.read(reader, 1 << 16))]


@numba.njit(parallel=True)
def hosts_own_kernel(values):
    for i in numba.prange(len(values)):
        values[i] += 1


def grid_scores(n_jobs):
    search = GridSearchCV(estimator(), {"n_components": [2, 3]}, cv=2, n_jobs=n_jobs, refit=False)
    return search.fit(X).cv_results_["mean_test_score"].tolist()


def main():
    before = host_state()
    expected = fit()
    after = host_state()
    report = {"changed": [name for name in before if before[name] != after[name]]}
    numba.set_num_threads(1)
    fits = {"one numba thread": [fit()]}
    report["changed"] += ["numba threads"] * (numba.get_num_threads() != 1)
    numba.set_num_threads(numba.config.NUMBA_NUM_THREADS)
    hosts_own_kernel(np.zeros(100))
    with ThreadPoolExecutor(3) as pool:
        others = pool.map(fit, range(6))
        fits["four threads"] = [fit(), fit(), *others]
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(fit)
        fits["fork during a fit"] = [*in_a_bare_fork(), other.result()]
    fits["fork"] = in_children("fork")
    fits["spawn"] = in_children("spawn")
    report["grid search"] = [grid_scores(1), grid_scores(2)]
    report["different"] = [way for way, some in fits.items() if some != [expected] * len(some)]
    print(json.dumps(report | {"layer": numba.threading_layer()}))
