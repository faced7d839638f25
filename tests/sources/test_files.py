import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from fastem._sources import Budget, Request, open_source, scan

X = np.random.default_rng(0).normal(size=(3000, 3))
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


def write_stream(frame, path):
    table = pa.table(frame)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 700)


WRITERS = {
    "c.npy": lambda frame, path: np.save(path, np.ascontiguousarray(frame)),
    "fortran.npy": lambda frame, path: np.save(path, np.asfortranarray(frame)),
    "records.npy": lambda frame, path: np.save(path, frame.to_records(index=False)),
    "x.parquet": lambda frame, path: frame.to_parquet(path, row_group_size=700),
    "x.feather": lambda frame, path: frame.to_feather(path, chunksize=700),
    "x.arrows": write_stream,
    "x.csv": lambda frame, path: frame.to_csv(path),
    "x.tsv.gz": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_files_give_the_same_bits(read, tmp_path, name):
    WRITERS[name](FRAME[:1001], tmp_path / f"1{name}")
    WRITERS[name](FRAME[1001:], tmp_path / f"2{name}")
    got = read(str(tmp_path / "*"), 1 << 12)
    assert_array_equal(got.numbers, X, strict=True)
    assert got.table.direct == (name == "c.npy")
    assert got.table.place(1001) == f"{tmp_path / f'2{name}'}, row 1"


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "x.csv"])
def test_a_truncated_file_is_an_error(read, tmp_path, name):
    path = tmp_path / name
    WRITERS[name](FRAME, path)
    path.write_bytes(path.read_bytes()[:-999])
    with pytest.raises(ValueError, match=f"{name} is truncated"):
        read(path)


@pytest.mark.parametrize("name", ["c.npy", "x.parquet", "x.csv"])
@pytest.mark.parametrize("chunks_before", [0, 1])
def test_a_changed_file_is_an_error(tmp_path, name, chunks_before):
    path = tmp_path / name
    WRITERS[name](FRAME, path)
    chunks = open_source(path).read(Request(numbers=[1]), Budget(1 << 16))
    for _ in range(chunks_before):
        next(chunks)
    WRITERS[name](FRAME[:2000], path)
    with pytest.raises(ValueError, match="changed while it was in use"):
        list(chunks)


def test_chunks_of_a_large_file_may_be_kept(read, tmp_path):
    rows = np.tile(X, (100, 1)).astype(np.float32)
    np.save(tmp_path / "x.npy", rows)
    assert_array_equal(read(tmp_path / "x.npy").numbers, rows, strict=True)


def test_columns_are_matched_by_name_across_files(read, tmp_path):
    paths = [tmp_path / "1.parquet", tmp_path / "2.csv"]
    FRAME[:5].astype(np.float32).to_parquet(paths[0])
    FRAME[5:][["c", "a", "b"]].to_csv(paths[1])
    got = read(paths)
    assert got.numbers.dtype == np.float64
    assert_array_equal(got.numbers[5:], X[5:])


def test_disagreeing_files(read, tmp_path):
    paths = [tmp_path / "1.parquet", tmp_path / "2.parquet"]
    FRAME.to_parquet(paths[0])
    FRAME[["b", "a"]].to_parquet(paths[1])
    with pytest.raises(ValueError, match=r'1.parquet has "c", but .*2.parquet does not'):
        read(paths)
    assert read(scan(paths, ["a", "b"])).numbers.shape == (6000, 2)


def test_columns_left_out_can_still_be_found(tmp_path):
    path = tmp_path / "x.parquet"
    FRAME.set_axis(np.arange(3000) ** 2).to_parquet(path)
    assert list(open_source(path).default_columns()) == [0, 1, 2]
    table = open_source(scan(path, ["c", "a"]))
    assert (list(table.default_columns()), table.position("b")) == ([2, 0], 1)
    assert table.paths == (path,)


def test_bad_paths(tmp_path):
    (tmp_path / "x.xlsx").write_text("a")
    (tmp_path / "x.csv").touch()
    for name, error, message in [
        ("*.npy", FileNotFoundError, "No file matches"),
        ("y.npy", FileNotFoundError, "no file"),
        ("", ValueError, "several kinds"),
        ("x.xlsx", ValueError, r"pandas.read_excel\(.*x.xlsx"),
        ("x.csv", ValueError, "empty"),
    ]:
        with pytest.raises(error, match=message):
            open_source(tmp_path / name)


def test_flights_match_pandas(read, shared):
    path = shared / "large" / "flights.parquet"
    frame, position = pd.read_parquet(path), open_source(path).position
    got = read(path, numbers=[position("arr_delay")], categories=[position("tailnum")])
    assert_array_equal(got.numbers[:, 0], frame["arr_delay"])
    assert got.categories[0] == frame["tailnum"].to_numpy(object, na_value=None).tolist()


@pytest.mark.parametrize("name", ["records.npy", "x.parquet", "x.csv"])
def test_a_day_is_the_same_level_in_every_format(read, tmp_path, name):
    frame = pd.DataFrame({"day": pd.to_datetime(["2020-01-02", None]), "n": [1, 2]})
    WRITERS[name](frame, tmp_path / name)
    table = open_source(tmp_path / name)
    assert read(table, categories=[table.position("day")]).categories == [["2020-01-02", None]]
