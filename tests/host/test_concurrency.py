"""Threads, forks and new processes, on each of Numba's threading layers."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.host import busy_host
from tests.support import bits, problem, run_python

# The tbb wheel puts its library where the loader does not look.
LIBRARIES = os.pathsep.join(filter(None, [f"{sys.prefix}/lib", os.environ.get("LD_LIBRARY_PATH")]))


def skip_unless_installed(layer):
    program = f"import numba.np.ufunc.{'workqueue' if layer == 'workqueue' else layer + 'pool'}"
    try:
        run_python(program, LD_LIBRARY_PATH=LIBRARIES)
    except AssertionError:
        pytest.skip(f"the {layer} layer is not installed")


@pytest.mark.parametrize("layer", ["workqueue", "omp", "tbb"])
def test_the_same_bits_everywhere_and_the_host_untouched(layer):
    skip_unless_installed(layer)
    busy_host.fit()  # so that the children find the kernels compiled
    out, _ = run_python(
        "from tests.host.busy_host import main; main()",
        NUMBA_THREADING_LAYER=layer,
        LD_LIBRARY_PATH=LIBRARIES,
    )
    report = json.loads(out)
    assert report["layer"] == layer
    assert report["different"] == []
    assert report["grid search"][0] == report["grid search"][1]
    assert report["changed"] == []


@pytest.mark.parametrize("family", ["full", "categorical"])
def test_one_model_answers_single_rows_from_many_threads(family):
    case = problem(family, 600, missing=0.1)
    model = case.started(max_iter=0).fit(case.X)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(model.predict_proba, case.X[:, None]))
    assert bits([row for (row,) in answers]) == bits(list(model.predict_proba(case.X)))
