"""Ctrl-C. Python sees it only between kernel calls, so each call's work must be bounded."""

import signal
import threading

import numpy as np
import pytest

from fastem import GaussianMixture, GaussianStats
from fastem._kernels import driver
from fastem._kernels.runtime.threads import usable_cores
from tests.support import ONE_OF_EACH, bits, problem

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def default_handler():
    """A job started in the background inherits a SIGINT that is ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def ctrl_c_at(monkeypatch):
    """Send a real SIGINT at the nth call of the tile driver. Returns each thread's rows in each."""
    each = driver.BlockSums.__iter__, driver.prediction

    def arrange(n):
        calls = []

        def note(n_rows):
            calls.append(n_rows / usable_cores())
            if len(calls) == n:
                signal.raise_signal(signal.SIGINT)

        def summing(bound):
            for blocks, n_rows in each[0](bound):
                note(n_rows)
                yield blocks, n_rows

        def predicting(space, steps, constants, base, soft, scores, *rest):
            note(len(scores))
            return each[1](space, steps, constants, base, soft, scores, *rest)

        monkeypatch.setattr(driver.BlockSums, "__iter__", summing)
        monkeypatch.setattr(driver, "prediction", predicting)
        return calls

    return arrange


@pytest.mark.parametrize("family", ONE_OF_EACH)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_estimator_stays_as_it_was(family, method, ctrl_c_at):
    case = problem(family, 3000)
    model, untouched = (
        getattr(case.unstarted(max_iter=3, random_state=0), method)(case.X[:2000]) for _ in "ab"
    )
    calls = ctrl_c_at(0)
    before = bits(model)
    getattr(untouched, method)(case.X)
    for n in (1, len(calls) // 2 + 1, len(calls)):
        later = ctrl_c_at(n)
        with pytest.raises(KeyboardInterrupt):
            getattr(model, method)(case.X)
        assert len(later) == n
        assert bits(model) == before
    ctrl_c_at(0)
    assert bits(getattr(model, method)(case.X)) == bits(untouched)


def test_an_interrupted_read_leaves_no_thread_and_no_output(tmp_path, ctrl_c_at):
    case, n_threads = problem("full", 100_000), threading.active_count()
    np.save(tmp_path / "rows.npy", case.X)
    model, stats = (
        case.stepped(1, memory_limit="3MB").fit(case.X),
        GaussianStats(memory_limit="3MB"),
    )
    for call in (
        lambda path: model.predict_to(path, tmp_path / "out.csv"),
        model.fit,
        stats.update,
    ):
        ctrl_c_at(2)
        with pytest.raises(KeyboardInterrupt):
            call(tmp_path / "rows.npy")
    assert stats.count == 0
    assert [path.name for path in tmp_path.iterdir()] == ["rows.npy"]
    for thread in threading.enumerate()[n_threads:]:
        thread.join(60)
    assert threading.active_count() <= n_threads


@pytest.mark.parametrize("method", ["fit", "predict", "impute"])
def test_a_costly_model_works_in_short_calls(method, ctrl_c_at):
    """A core does 1e10 operations in well under a second."""
    k, d, rng = 64, 96, np.random.default_rng(0)
    starts = {"weights_init": np.full(k, 1 / k), "means_init": rng.normal(size=(k, d))}
    X = rng.normal(size=(60_000, d))
    model = GaussianMixture(k, precisions_init=[np.eye(d)] * k, max_iter=0, **starts).fit(X[:9])
    X[:, 0] = np.nan if method == "impute" else X[:, 0]
    calls = ctrl_c_at(1)
    with pytest.raises(KeyboardInterrupt):
        getattr(model.set_params(max_iter=1), method)(X)
    assert calls[0] * 2 * d * (d + 3) * k < 1e10
