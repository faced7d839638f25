"""Columns of vectors, folders, globs and queries."""

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from fastem import GaussianMixture, Mixture, scan
from fastem._sources import open_source
from tests.support import bits

X = np.random.default_rng(0).normal(size=(600, 4)).astype("f4")
FRAME = pd.DataFrame(X, columns=list("abcd"))
VECTORS = {
    "list": pa.array(list(X)),
    "large list": pa.array(list(X), pa.large_list(pa.float32())),
    "fixed list": pa.array(list(X), pa.list_(pa.float32(), 4)),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(-1, 2, 2)),
}


@pytest.mark.parametrize("kind", VECTORS)
def test_a_column_of_vectors_is_that_many_features(read, kind, tmp_path):
    table, path = pa.table({"id": range(600), "e": VECTORS[kind]}), tmp_path / "x.parquet"
    pq.write_table(table, path, row_group_size=250)
    frames = [table.to_pandas(), pl.from_arrow(table), pl.scan_parquet(path)] * (kind != "tensor")
    for data in table, path, pa.dataset.dataset(path), table.to_reader(100), *frames:
        assert_array_equal(read(scan(data, "e"), 1 << 10).numbers, X, strict=True)
    model = GaussianMixture(2, random_state=0).fit(scan(path, "e"))
    assert model.feature_names_in_.tolist() == ["e[0]", "e[1]", "e[2]", "e[3]"]
    model.predict_to(path, tmp_path / "out.parquet", keep=["id", "e"])
    out = pq.read_table(tmp_path / "out.parquet")
    assert_array_equal(out["label"], model.predict(X))
    assert out["e"] == pq.read_table(path)["e"]


def test_vectors_beside_other_columns_and_on_dask():
    table = pa.table({"e": pa.array(list(X[:, :3])), "d": X[:, 3], "odd": X[:, 0] > 0})
    frame = dd.from_pandas(table.to_pandas(types_mapper=pd.ArrowDtype), npartitions=3)
    for data in table, frame:
        model = Mixture(gaussian=["e", "d"], categorical="odd").fit(data)
        assert model.means_[0] == pytest.approx(X.mean(axis=0, dtype=float))
        assert_array_equal(np.asarray(model.impute(data))[:, :4].astype("f4"), X)


@pytest.mark.parametrize("convert", [pa.table, pd.DataFrame])
def test_missing_ragged_and_other_vectors(read, convert):
    cells = [None, [1, 2], [3, None]]
    assert_array_equal(read(convert({"e": cells})).numbers, [[np.nan] * 2, [1, 2], [3, np.nan]])
    with pytest.raises(
        ValueError, match='row 300, column "e": the vector has 3 values, but the first has 2'
    ):
        read(convert({"e": [*cells * 100, [1, 2, 3]]}), 1 << 10)
    with pytest.raises(
        ValueError, match="vectors of 3 values, but the model was fitted on vectors of 2"
    ):
        GaussianMixture().fit(convert({"e": [[1, 2], [2, 5], [0, 0]]})).predict(
            convert({"e": [[1, 2, 3]]})
        )


@pytest.fixture
def folder(tmp_path):
    keys = {"year": np.repeat([9, 10], 300), "city": np.repeat(["a/b", None] * 2, 150)}
    pq.write_to_dataset(pa.table(FRAME.assign(**keys)), tmp_path, ["year", "city"])
    (tmp_path / "_temporary").mkdir()
    for junk in "_SUCCESS", ".part.crc", "_temporary/part-0.parquet":
        (tmp_path / junk).write_text("junk")
    return tmp_path


def test_a_folder_has_its_partition_keys_as_columns(read, folder):
    assert open_source(folder).names == (*"abcd", "year", "city")
    assert list(open_source(folder).default_columns()) == list(range(6))
    got = read(folder, numbers=[4, 0], categories=[5])
    expected = (
        pa.dataset.dataset(folder, partitioning="hive")
        .to_table()
        .to_pandas()
        .astype({"year": int})
        .sort_values("year", kind="stable")
    )
    assert_array_equal(got.numbers, expected[["year", "a"]])
    assert got.categories[0] == ([None] * 150 + ["a/b"] * 150) * 2


def test_a_glob_offers_keys_only_if_they_are_asked_for(read, folder):
    pattern = str(folder / "**" / "*.parquet")
    assert read(pattern).numbers.shape == (600, 4)
    assert read(scan(pattern, "year")).numbers[:, 0].tolist() == [10] * 300 + [9] * 300


def test_numbered_parts(read, tmp_path):
    for part in range(12):
        FRAME[50 * part : 50 * part + 50].to_parquet(tmp_path / f"part.{part}.parquet")
    assert_array_equal(read(tmp_path).numbers, X)
    assert_array_equal(read(tmp_path / "*").numbers[100], X[500])
    GaussianMixture().fit(tmp_path / "part.?.parquet", sample_weight=np.ones(500))
    with pytest.raises(ValueError, match=r"part.11.parquet comes before .*part.2.parquet.*folder"):
        GaussianMixture().fit(tmp_path / "*", sample_weight=np.ones(600))


QUERIES = {
    "dataset": lambda path: pa.dataset.dataset(path),
    "scanner": lambda path: pa.dataset.dataset(path).scanner(),
    "lazy frame": lambda path: pl.scan_parquet(path).filter(pl.col("a") < 99),
    "reader": lambda path: pq.read_table(path).to_reader(70),
    "duckdb": lambda path: duckdb.sql(f"select * from '{path}'"),
}


@pytest.mark.parametrize("kind", QUERIES)
def test_a_query_works_wherever_data_does(kind, tmp_path):
    FRAME.to_parquet(path := tmp_path / "x.parquet")
    model, expected = (GaussianMixture(2, random_state=0, prior="default") for _ in range(2))
    assert_array_equal(model.fit_predict(QUERIES[kind](path)), expected.fit_predict(FRAME))
    assert bits(model) == bits(expected)
    assert bits(model.standard_errors(QUERIES[kind](path))) == bits(model.standard_errors(FRAME))
    assert GaussianMixture().partial_fit(scan(QUERIES[kind](path), "b")).n_samples_ == 600


def test_a_stream_names_a_bad_cell_and_says_when_it_is_spent():
    reader = pa.table({"x": [1, 2, np.inf]}).to_reader(2)
    with pytest.raises(ValueError, match='row 2, column "x"'):
        GaussianMixture().fit(reader)
    with pytest.raises(ValueError, match="only once"):
        GaussianMixture().fit(reader)


def test_wide_parquet_is_read_in_strips(read, tmp_path):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 40))).add_prefix("c")
    wide.to_parquet(tmp_path / "x.parquet", row_group_size=300)
    assert_array_equal(read(tmp_path / "x.parquet", 1 << 14).numbers, wide)


def test_the_first_vector_may_be_late_or_empty():
    vectors = [[1.0, 2], [2.0, 5], [3.0, 2]]
    model = GaussianMixture(covariance_type="diag").fit(pa.table({"v": [None] * 1500 + vectors}))
    assert model.means_[0] == pytest.approx([2, 3])
    with pytest.raises(ValueError, match=r'row 0, column "v": the vector has 0 values'):
        model.fit(pd.DataFrame({"v": [[], *vectors]}))


def test_an_output_never_replaces_a_file_of_a_dataset(tmp_path):
    FRAME.to_parquet(path := tmp_path / "x.parquet")
    with pytest.raises(ValueError, match="would replace the input"):
        GaussianMixture().fit(FRAME).predict_to(pa.dataset.dataset(path), path)
    assert pd.read_parquet(path).equals(FRAME)
