"""An interrupted fit resumes, and ends with the bits of one that was never interrupted."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone

from fastem import select
from fastem._fitting import checkpoint
from tests.fixtures import make_checkpoints as released
from tests.support import ONE_OF_EACH, ROOT, bits, problem, start_python

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def interrupt():
    raise KeyboardInterrupt


@pytest.fixture
def interrupted(after_passes):
    """Stop a fit in its last pass but two. Returns how many a whole one makes."""

    def run(model, X, **arguments):
        passes = after_passes(0, None)
        clone(model).set_params(checkpoint=None).fit(X, **arguments)
        n = next(passes) - 1
        after_passes(n - 2, interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, **arguments)
        assert not hasattr(model, "weights_")
        return n

    return run


@pytest.mark.parametrize("family", ONE_OF_EACH)
@pytest.mark.parametrize("algorithm", ["auto", "em", "hard"])
def test_resuming_repeats_no_finished_pass(family, algorithm, tmp_path, interrupted, after_passes):
    case = problem(family, 3000, missing=0.1)
    model = case.started(algorithm=algorithm, max_iter=30, checkpoint=tmp_path)
    interrupted(model, case.X)
    passes = after_passes(0, None)
    model.set_params(n_threads=1, memory_limit="50MB").fit(case.X)
    assert next(passes) - 1 in (2, 3)  # hard EM may end by asking the same thing twice
    assert bits(model) == bits(case.started(algorithm=algorithm, max_iter=30).fit(case.X))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill -9"])
def test_a_process_ended_by_a_signal(ending, tmp_path, after_passes):
    program = """
        import numpy, pathlib, signal, sys, time
        from fastem._kernels.merging import SumTree
        from tests.support import problem

        def total(tree, total=SumTree.total):
            saved = pathlib.Path(sys.argv[1]).glob("*/state.npz")
            if any(numpy.load(path)["0/state.0"][2] == 4 for path in saved):  # its passes
                print("ready", flush=True)
                time.sleep(600)
            return total(tree)

        SumTree.total = total
        signal.signal(signal.SIGINT, signal.default_int_handler)
        case = problem("full", 60_000)
        case.unstarted(random_state=0, tol=1e-10, checkpoint=sys.argv[1]).fit(case.X)
    """
    with start_python(program, tmp_path) as process:
        line = process.stdout.readline()
        process.send_signal(ending)
        assert line == "ready\n", process.stderr.read()
        assert process.wait() == -ending
    case, fits, n_passes = problem("full", 60_000), [], []
    for folder in (None, tmp_path):
        passes = after_passes(0, None)
        fits.append(case.unstarted(random_state=0, tol=1e-10, checkpoint=folder).fit(case.X))
        n_passes.append(next(passes))
    assert bits(fits[1]) == bits(fits[0])
    assert n_passes[1] == n_passes[0] - 4
    assert not list(tmp_path.iterdir())


def one_cell_changed(X):
    X = X.copy()
    X[1234, 1] += 1e-6
    return X


CHANGES = {
    "one cell": ({}, lambda X: {"X": one_cell_changed(X)}),
    "order": ({}, lambda X: {"X": X[::-1]}),
    "weights": ({}, lambda X: {"X": X, "sample_weight": 1 + np.arange(len(X)) % 2}),
    "labels": ({}, lambda X: {"X": X, "labels": np.r_[0, np.full(len(X) - 1, -1)]}),
    "ridge": ({"reg_covar": 0.1}, lambda X: {"X": X}),
    "algorithm": ({"algorithm": "hard"}, lambda X: {"X": X}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_state_of_other_data_or_settings_is_never_used(change, tmp_path, interrupted):
    case, (settings, data) = problem("full", 3000), CHANGES[change]
    interrupted(case.stepped(8, checkpoint=tmp_path), case.X)
    resumed = case.stepped(8, checkpoint=tmp_path, **settings).fit(**data(case.X))
    assert bits(resumed) == bits(case.stepped(8, **settings).fit(**data(case.X)))


@pytest.mark.parametrize("damage", ["emptied", "halved", "flipped"])
def test_damaged_state_is_recomputed(damage, tmp_path, interrupted):
    case, rng = problem("full", 3000), np.random.default_rng(0)
    model = case.stepped(60, checkpoint=tmp_path)
    interrupted(model, case.X)
    for path in tmp_path.glob("*/*.npz"):
        content = bytearray(path.read_bytes())
        content[rng.integers(len(content))] ^= 1 << rng.integers(8)
        path.write_bytes(content[: {"emptied": 0, "halved": len(content) // 2}.get(damage)])
    assert bits(model.fit(case.X)) == bits(case.stepped(60).fit(case.X))


def test_an_unseeded_fit_resumes_with_its_own_seed(tmp_path, after_passes):
    case = problem("full", 3000)
    model = case.unstarted(algorithm="em", n_init=1, tol=0, max_iter=200, checkpoint=tmp_path)
    after_passes(150, interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(case.X)
    passes = after_passes(0, None)
    assert model.fit(case.X).n_iter_ == 200
    assert next(passes) < 100


def test_other_files_in_the_folder_survive(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    case = problem("full")
    case.stepped(2, checkpoint=tmp_path).fit(case.X)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    with pytest.raises(OSError, match="checkpoint"):
        case.stepped(2, checkpoint=tmp_path / "notes.txt").fit(case.X)


@pytest.fixture
def upgrade(monkeypatch):
    def install(identity):
        monkeypatch.setattr(checkpoint, "CODE_IDENTITY", identity)

    return install


@pytest.mark.parametrize("family", ONE_OF_EACH)
def test_other_code_goes_on_from_the_same_iteration(family, tmp_path, after_passes, upgrade):
    case = problem(family, 3000, missing=0.1)
    model, passes = case.stepped(20, checkpoint=tmp_path), after_passes(0, None)
    whole, n = case.stepped(20).fit(case.X), next(passes)
    for identity, passes in ("a", 9), ("b", 4), ("b", 3):
        upgrade(identity)
        after_passes(passes, interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.fit(case.X)
    passes = after_passes(0, None)
    model.fit(case.X)
    assert next(passes) == n - (8 + 3 + 2)
    assert model.lower_bounds_ == whole.lower_bounds_
    assert not list(tmp_path.iterdir())


def test_other_code_finishes_an_accelerated_selection(tmp_path, after_passes, upgrade):
    case = problem("full", 3000)

    def choose(folder):
        # A resumed fit draws its starts again, so take the kind that costs the fewest passes.
        starts = {"n_init": 1, "init_params": "random_from_data", "random_state": 0}
        model = case.unstarted(checkpoint=folder, **starts)
        return select(model, case.X, criterion="icl", n_components=[2, 3])

    passes = after_passes(0, None)
    whole, n = choose(None), next(passes)
    after_passes(3 * n // 4, interrupt)
    with pytest.raises(KeyboardInterrupt):
        choose(tmp_path)
    upgrade("newer")
    passes = after_passes(0, None)
    for ours, theirs in zip(choose(tmp_path).table_, whole.table_, strict=True):
        assert ours["log_likelihood"] == pytest.approx(theirs["log_likelihood"], abs=1e-3)
    assert next(passes) < 3 * n // 4


@pytest.mark.parametrize("version", range(1, checkpoint.VERSION + 1))
@pytest.mark.parametrize("which", [0, 1], ids=["gaussian", "mixed"])
def test_a_released_checkpoint_is_resumed(which, version, tmp_path, after_passes):
    folder = shutil.copytree(ROOT / f"tests/fixtures/checkpoint-{version}", tmp_path / "state")
    model, passes = released.estimators(folder)[which], after_passes(0, None)
    clone(model).set_params(checkpoint=None).fit(released.rows())
    n, passes = next(passes), after_passes(0, None)
    history = model.fit(released.rows()).lower_bounds_
    assert history[: released.DONE] == np.loadtxt(folder / "histories.txt")[which].tolist()
    assert len(history) == released.MAX_ITER
    assert np.diff(history).min() > 0
    assert next(passes) <= n - released.DONE
    assert len(list(folder.glob("*/*"))) == 1  # the other model's


@pytest.mark.parametrize("seeds", [(None, None), (0, 0), (0, 1)], ids=str)
def test_another_run_leaves_our_state_alone(seeds, tmp_path, after_passes):
    case = problem("full", 3000)
    settings = {"algorithm": "em", "n_init": 1, "tol": 0, "max_iter": 50, "checkpoint": tmp_path}
    ours, other = (case.unstarted(random_state=seed, **settings) for seed in seeds)
    after_passes(40, interrupt)
    with pytest.raises(KeyboardInterrupt):
        ours.fit(case.X)
    saved = sorted(tmp_path.rglob("*"))
    other.fit(case.X[1:] if seeds[0] == seeds[1] else case.X)
    assert sorted(tmp_path.rglob("*")) == saved
    passes = after_passes(0, None)
    assert ours.fit(case.X).n_iter_ == 50
    assert next(passes) < 35


def test_identical_runs_can_share_a_folder(tmp_path):
    case = problem("full")
    with ThreadPoolExecutor(3) as pool:
        fits = list(pool.map(lambda _: case.stepped(4, checkpoint=tmp_path).fit(case.X), range(40)))
    assert [bits(fit) for fit in fits] == [bits(case.stepped(4).fit(case.X))] * 40
    assert not list(tmp_path.iterdir())
