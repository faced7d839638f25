"""The same rows give the same bits, wherever they are and however they are read."""

import functools
import gc
import os

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv, feather

import fastem
from tests.support import bits, problem

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
N = 70_001
CASES = {
    "full": ("full", np.float64, 0, False),
    "float32": ("full", np.float32, 0, False),
    "tied, weights": ("tied", np.float64, 0, True),
    "diag, gaps": ("diag", np.float64, 0.1, False),
    "full, gaps, weights": ("full", np.float64, 0.1, True),
    "categorical, gaps": ("categorical", np.float64, 0.1, False),
    "categorical, weights": ("categorical", np.float64, 0, True),
    "multinomial, weights": ("multinomial", np.float64, 0, True),
    "mixed, gaps, weights": ("mixed", np.float64, 0.1, True),
}


def table_of(X):
    return pa.table({f"c{j}": pa.array(column, from_pandas=True) for j, column in enumerate(X.T)})


def pieces(X):
    return np.split(X, [1, 1, 4097, 30_000, 65_537])


def npy(X, folder):
    np.save(folder / "rows.npy", X)
    return folder / "rows.npy"


def parquet_files(X, folder):
    for i, piece in enumerate(pieces(X)):
        pq.write_table(table_of(piece), folder / f"{i}.parquet", row_group_size=999 * (i + 1))
    return str(folder / "*.parquet")


def written(write, name):
    def make(X, folder):
        write(table_of(X), folder / name)
        return folder / name

    return make


SOURCES = {
    "fortran": lambda X, _: np.asfortranarray(X),
    "pandas": lambda X, _: pd.DataFrame(X),
    "polars": lambda X, _: pl.from_arrow(table_of(X)),
    "chunks": lambda X, _: lambda: iter(pieces(X)),
    "npy": npy,
    "memory map": lambda X, folder: np.load(npy(X, folder), mmap_mode="r"),
    "parquet": written(pq.write_table, "rows.parquet"),
    "parquet files": parquet_files,
    "arrow": written(feather.write_feather, "rows.arrow"),
    "csv": written(csv.write_csv, "rows.csv"),
}
SETTINGS = [{"n_threads": 1, "memory_limit": "3MB"}, {"n_threads": 2, "memory_limit": "21MB"}, {}]


@functools.cache
def rows_for(name):
    family, dtype, missing, weighted = CASES[name]
    case = problem(family, N, 2 if family == "mixed" else 5, 2, missing)
    rng = np.random.default_rng(1)
    weights = rng.random(N) * (rng.random(N) > 0.1) if weighted else None
    return case, case.X.astype(dtype), weights


def outcome(name, data, **settings):
    case, _, weights = rows_for(name)
    model = case.unstarted(random_state=0, max_iter=4, **settings).fit(data, sample_weight=weights)
    result = bits(model) | {"scores": bits(model.score_samples(data))}
    result |= {"score": bits(model.score(data, sample_weight=weights))}
    result.pop("feature_names_in_", None)
    return result


@functools.cache
def in_memory(name):
    return outcome(name, rows_for(name)[1])


def differences(name, result):
    return [key for key, value in in_memory(name).items() if result[key] != value]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("source", SOURCES)
def test_every_source(name, source, tmp_path):
    X = rows_for(name)[1]
    X = X.astype(float) if (name, source) == ("float32", "csv") else X
    settings = SETTINGS[(list(SOURCES).index(source) + list(CASES).index(name)) % 3]
    result = outcome(name, SOURCES[source](X, tmp_path), **settings)
    if (name, source) == ("float32", "csv"):  # text is read as float64
        assert result == outcome(name, X)
    else:
        assert not differences(name, result)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("settings", SETTINGS[:2], ids=str)
def test_threads_and_memory_limits(name, settings):
    assert not differences(name, outcome(name, rows_for(name)[1], **settings))


@pytest.mark.parametrize("kind", [fastem.GaussianStats, fastem.CategoricalStats])
@pytest.mark.parametrize("source", ["chunks", "npy", "parquet files"])
def test_single_distributions(kind, source, tmp_path):
    _, X, weights = rows_for("categorical, weights")
    whole = kind().update(X, weights)
    read = kind(**SETTINGS[0]).update(SOURCES[source](X, tmp_path), weights)
    np.testing.assert_allclose(
        np.hstack(read.standard_error), np.hstack(whole.standard_error), 1e-12
    )


def test_a_limit_too_small_for_a_block_is_an_error():
    with pytest.raises(ValueError, match="memory_limit"):
        fastem.GaussianMixture(2, memory_limit="20kB").fit(rows_for("full")[1])


def test_rows_sorted_by_cluster_fit_as_well_as_shuffled_ones(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(np.repeat([0, 6, 12, 18], [150_000, 30_000, 15_000, 5000]))[:, None]
    model = fastem.GaussianMixture(4, random_state=0, memory_limit="3MB")
    shuffled = model.fit(rng.permutation(X)).score(X)
    assert model.fit(npy(X, tmp_path)).score(X) == pytest.approx(shuffled, abs=1e-5)
    np.testing.assert_allclose(model.means_.ravel(), [0, 6, 12, 18], atol=0.05)


@pytest.mark.parametrize("change", ["rewritten", "truncated", "replaced"])
def test_a_file_that_changes_between_passes_is_an_error(change, tmp_path, after_passes):
    case, X, _ = rows_for("full")
    path, model = npy(X, tmp_path), case.stepped(5, memory_limit="3MB")

    def spoil():
        if change == "truncated":
            os.truncate(path, 100_000)
        elif change == "rewritten":
            np.save(path, X + 1)
        else:
            np.save(tmp_path / "new.npy", X + 1)
            os.replace(tmp_path / "new.npy", path)

    after_passes(2, spoil)
    with pytest.raises(ValueError, match=r"rows\.npy.* changed"):
        model.fit(path)
    assert not hasattr(model, "weights_")


def test_spilled_rows_leave_no_file_behind(tmp_path, monkeypatch, after_passes):
    case, X, _ = rows_for("full")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr("tempfile.tempdir", None)
    gc.collect()  # so that files left open by other tests do not close during this one
    n_open = psutil.Process().num_fds()
    after_passes(2, lambda: listings.append(os.listdir(scratch)))
    listings = []
    case.stepped(3, memory_limit="3MB").fit(lambda: iter(pieces(X)))
    assert listings == [[]]
    assert psutil.Process().num_fds() == n_open


def test_a_chunk_function_keeps_its_own_floating_point_settings():
    def chunks():
        yield np.log([[1.0], [np.e], [-1.0]])  # the last is NaN, and so missing

    with np.errstate(invalid="ignore"):
        assert fastem.GaussianMixture().fit(chunks).means_.item() == pytest.approx(0.5, abs=1e-6)
