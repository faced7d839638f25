"""The cache of compiled kernels, when it is shared, damaged, stale or cannot be written."""

import json
import shutil
import stat

import pytest

from tests.support import ROOT, finish, run_python, start_python

# One small kernel, which calls a helper and is reached by address, as the large ones are.
SMALL = """
    import json
    import numpy as np
    from numba.core import event

    with event.install_recorder("numba:compile") as recorder:
        from fastem._kernels.gaussian.linalg import precision_factors

        factor = precision_factors(np.array([[4.0, 2.0], [2.0, 2.0]]))
    print(json.dumps({"factor": factor.tolist(), "compiled": bool(recorder.buffer)}))
"""
COLD = {"factor": [[0.5, -0.5], [0, 1]], "compiled": True}
WARM = COLD | {"compiled": False}


def outcome(*arguments, **options):
    return json.loads(run_python(*arguments, **options)[0])


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """A cache that eight processes filled at once, and what they printed."""
    folder = tmp_path_factory.mktemp("cache")
    processes = [start_python(SMALL, NUMBA_CACHE_DIR=folder) for _ in range(8)]
    return folder, [finish(process) for process in processes]


@pytest.fixture
def cache(crowded, tmp_path):
    return shutil.copytree(crowded[0], tmp_path / "cache")


@pytest.fixture
def install(tmp_path):
    skipped = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(ROOT / "fastem", tmp_path / "site" / "fastem", ignore=skipped)


def test_eight_processes_on_an_empty_cache(crowded, cache):
    for out, err in crowded[1]:
        assert json.loads(out)["factor"] == COLD["factor"]
        assert err.count("compiling") == json.loads(out)["compiled"]
    assert any("compiling" in err for _, err in crowded[1])
    assert {path.suffix for path in cache.glob("*/*")} == {".kernel"}
    assert outcome(SMALL, NUMBA_CACHE_DIR=cache) == WARM


def test_a_damaged_cache_mends_itself(cache):
    entries = sorted(cache.rglob("*.kernel"))
    damages = [lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:], lambda b: b[:999], lambda b: b""]
    assert len(entries) >= len(damages)
    for i, path in enumerate(entries):
        path.write_bytes(damages[i % len(damages)](path.read_bytes()))
    assert outcome(SMALL, NUMBA_CACHE_DIR=cache) == COLD
    assert outcome(SMALL, NUMBA_CACHE_DIR=cache) == WARM


def test_a_changed_helper_is_compiled_again(cache, install):
    assert outcome(SMALL, cwd=install.parent, NUMBA_CACHE_DIR=cache) == WARM
    helper = install / "_kernels" / "simd" / "memory.py"  # not the kernel's own file
    source, marker = helper.read_text(), 'print("new helper", file=__import__("sys").stderr)'
    assert "builder.store(" in source
    helper.write_text(source.replace("builder.store(", f"{marker} or builder.store("))
    out, err = run_python(SMALL, cwd=install.parent, NUMBA_CACHE_DIR=cache)
    assert json.loads(out) == COLD
    assert "new helper" in err


def test_nowhere_to_write(install, tmp_path):
    """Root ignores permissions, so files also stand where the cache's folders would go."""
    (home := tmp_path / "home").mkdir()
    for obstacle in (install / "_kernels" / "__pycache__", home / ".cache", home / "Library"):
        obstacle.touch()
    folders = [home, *(path for path in install.parent.rglob("*") if path.is_dir())]
    for folder in folders:
        folder.chmod(stat.S_IRUSR | stat.S_IXUSR)
    try:
        places = {"HOME": home, "XDG_CACHE_HOME": home / ".cache", "NUMBA_CACHE_DIR": ""}
        assert outcome(SMALL, cwd=install.parent, **places) == COLD
        assert not list(tmp_path.rglob("*.kernel"))
    finally:
        for folder in folders:
            folder.chmod(stat.S_IRWXU)


def test_a_second_process_compiles_nothing():
    program = """
        from numba.core import event
        from tests.support import FAMILIES, problem

        with event.install_recorder("numba:compile") as recorder:
            for family in FAMILIES:
                for missing, dtype in ((0, "float32"), (0.1, "float64")):
                    case = problem(family, 16_400, 5, 2, missing)
                    X = case.X.astype(dtype)
                    model = case.unstarted(max_iter=2, random_state=0).fit(X)
                    model.predict(X), model.impute(X), model.sample()
        print(sorted({e.data["dispatcher"].py_func.__qualname__ for _, e in recorder.buffer}))
    """
    run_python(program, PYTHONHASHSEED=1)
    out, err = run_python(program, PYTHONHASHSEED=2)
    assert out.strip() == "[]"
    assert "compiling" not in err


def test_after_the_compile_command_nothing_compiles(tmp_path):
    program = """
        import warnings
        from fastem import GaussianStats, select
        from tests.support import FAMILIES, problem

        warnings.simplefilter("ignore")
        shapes = {(90, 1, 2): "f8", (17_000, 6, 13): "f4", (2500, 3, 4, 0.1): "f8"}
        for family in FAMILIES:
            for shape, dtype in shapes.items():
                case = problem(family, *shape)
                X = case.X.astype(dtype)
                model = case.unstarted(random_state=0, max_iter=3).fit(X).partial_fit(X)
                model.predict_proba(X), model.impute(X), model.sample(), model.bic(X)
        select(problem("full").unstarted(), problem("full").X, covariance_type=["full", "EVE"])
        GaussianStats().update(problem("full").X.astype("f4"))
    """
    command = "import sys; from fastem._cli import main; sys.argv[1:] = ['compile']; main()"
    assert "compiling" in run_python(command, NUMBA_CACHE_DIR=tmp_path)[1]
    assert "compiling" not in run_python(program, NUMBA_CACHE_DIR=tmp_path)[1]


def test_an_upgrade_after_import_leaves_no_old_code_under_the_new_name(install, tmp_path):
    upgrading = """
        import pathlib
        import numpy as np
        from fastem._kernels.gaussian import linalg

        source = pathlib.Path(linalg.__file__)
        source.write_text(source.read_text().replace("= work[j, d + i]", "= 2 * work[j, d + i]"))
        linalg.precision_factors(np.eye(2))
    """
    places = {"cwd": install.parent, "NUMBA_CACHE_DIR": tmp_path / "cache"}
    run_python(upgrading, **places)
    assert outcome(SMALL, **places)["factor"] == [[1, -1], [0, 2]]
