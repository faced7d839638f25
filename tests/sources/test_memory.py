import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastem._sources import Budget, Request, open_source

X = np.random.default_rng(0).integers(0, 9, (1000, 3)).astype(float)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
KINDS = {
    "array": X,
    "fortran": np.asfortranarray(X),
    "strided": np.repeat(X, 2, axis=1)[:, ::2],
    "big-endian": X.astype(">f8"),
    "uint8": X.astype(np.uint8),
    "float16": X.astype(np.float16),
    "object": X.astype(object),
    "masked": np.ma.array(X),
    "structured": FRAME.to_records(index=False),
    "lists": X.tolist(),
    "pandas": FRAME,
    "mixed": FRAME.astype({"b": "int16"}),
    "nullable": FRAME.astype("Int64"),
    "categorical": FRAME.astype("category"),
    "polars": pl.from_pandas(FRAME),
    "arrow": pa.concat_tables([pa.table(FRAME[:7]), pa.table(FRAME[7:])]),
    "function": lambda: iter([FRAME[:7], [], FRAME[:0], FRAME[7:][["c", "a", "b"]]]),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("chunk_bytes", [1 << 12, 1 << 20])
def test_every_kind_gives_the_same_rows(read, kind, chunk_bytes):
    fields = {"numbers": [2, 0], "categories": [1], "counts": [0, 1], "weights": 2, "labels": 0}
    got = read(KINDS[kind], chunk_bytes, keep=[1], **fields)
    assert all(chunk.numbers.flags.c_contiguous for chunk in got.chunks)
    assert_array_equal(got.numbers, X[:, [2, 0]], strict=True)
    assert_array_equal(got.weights, X[:, 2], strict=True)
    assert_array_equal(got.labels, X[:, 0].astype(np.int64), strict=True)
    assert_array_equal(sparse.vstack([c.counts for c in got.chunks]).toarray(), X[:, :2])
    assert got.categories == [X[:, 1].tolist()]
    assert type(got.categories[0][0]) is int
    assert [cell for c in got.chunks for cell in c.kept[0].to_pylist()] == X[:, 1].tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_ready_array_is_one_chunk_and_no_copy(read, dtype):
    rows = X.astype(dtype)
    got = read(rows, 64, numbers=[0, 1, 2], weights=X[:, 0])
    assert got.table.direct
    assert len(got.chunks) == 1
    assert np.shares_memory(got.chunks[0].numbers, rows)


def test_float32_only_if_every_column_is(read):
    frame = FRAME.astype({"a": "float32", "b": "Float32", "c": "int8"})
    assert read(frame, numbers=[0, 1]).numbers.dtype == np.float32
    assert read(frame).numbers.dtype == np.float64
    with pytest.raises(ValueError, match="same dtype"):
        read(lambda: [X.astype(np.float32), X])


@pytest.mark.parametrize(
    "data",
    [
        [[1], [None]],
        np.ma.array([[1], [2]], mask=[[0], [1]]),
        np.array([[1], [pd.NA]], dtype=object),
        pd.DataFrame({"a": [1, None]}),
        pd.DataFrame({"a": [1, None]}, dtype="Int8"),
        pl.DataFrame({"a": [1, None]}),
    ],
)
def test_missing_cells(read, data):
    got = read(data, numbers=[0], categories=[0])
    assert_array_equal(got.numbers, [[1], [np.nan]])
    assert got.categories == [[1, None]]
    assert got.chunks[0].categories.levels[0].dtype == np.int64


@pytest.mark.parametrize(
    "values",
    [
        np.array([-128, 127, 0], np.int8),
        np.array([0, 255, 7], np.uint8),
        np.array([-(2**63), 2**63 - 1, 2**60 + 1]),
        np.array([2050, 2052, 2304], np.float16),
        np.array([0.5, -0.0, 0.0, 1e300]),
        np.array([True, False]),
        np.array(["w", "long word", "é"]),
        np.array(["b", None, "a"], dtype=object),
        np.arange(40_000) * 7919,
        np.arange(5000).astype(str),
    ],
)
def test_levels_decode_to_the_cells(read, values):
    column = np.random.default_rng(0).permutation(np.tile(values, 3))
    assert read(column[:, None], categories=[0]).categories == [column.tolist()]


def test_text_levels_in_frames(read):
    cells = ["b", None, "a", "b"]
    frames = [pd.DataFrame({"x": cells}, dtype=dtype) for dtype in (object, "string", "category")]
    frames += [pl.DataFrame({"x": cells}, {"x": kind}) for kind in (pl.String, pl.Categorical)]
    for frame in frames:
        assert read(frame, categories=[0]).categories == [cells]
        assert not open_source(frame).numeric(0)
    assert read([[1.5, "a"], [2, np.nan]], categories=[0, 1]).categories == [[1.5, 2], ["a", None]]


def test_sparse_counts_are_canonical_and_the_input_untouched(read):
    matrix = sparse.csr_array(([1, 2, 0, 4], [2, 2, 0, 1], [0, 3, 4]), shape=(2, 3))
    counts = read(matrix, counts=range(3)).chunks[0].counts
    assert (counts.data.tolist(), counts.indices.tolist()) == ([3, 4], [2, 1])
    assert matrix.data.tolist() == [1, 2, 0, 4]
    for field in ("numbers", "categories"):
        with pytest.raises(TypeError, match="sparse"):
            read(matrix, **{field: [0]})


@pytest.mark.parametrize(
    ("data", "fields", "message"),
    [
        (np.ones(3), {}, "Reshape your data"),
        (np.ones((2, 2, 2)), {}, "3-D"),
        ([], {}, "no rows"),
        (np.ones((12, 0)), {}, r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is"),
        (X + 1j, {}, "Complex data not supported"),
        (FRAME + 1j, {}, 'column "a".*Complex data not supported'),
        ([[1, 2], [3]], {}, "row 1 has 1 values"),
        ([[1, 2], [3, "n.a"]], {}, 'row 1, column 1: "n.a" is not a number'),
        (pl.DataFrame({"km": ["1"] * 900 + ["x"]}), {}, 'row 900, column "km": "x"'),
        (pd.DataFrame({"t": pd.to_datetime(["2020-01-01"])}), {}, 'column "t".*datetime'),
        (FRAME[["a", "a"]], {}, '2 columns named "a"'),
        ([[0, 1], [0, -1]], {"counts": [1]}, "row 1, column 1: -1.0 is not a count"),
        (sparse.csr_array([[0, 0], [0, 1.5]]), {"counts": [0, 1]}, "row 1, column 1: 1.5"),
        ([[np.inf]], {"counts": [0]}, "inf is not a count"),
        ([[1], [np.inf]], {"categories": [0]}, "row 1, column 0: inf is infinite"),
        ([[1], ["a"]], {"categories": [0]}, 'row 1, column 0: "a" is text'),
        (lambda: [[[1]], [["a"]]], {"categories": [0]}, 'row 1, column 0: "a" is text'),
        (X[:2], {"weights": [1, -2]}, r"sample_weight\[1\]: -2.0"),
        ([[1], [None]], {"weights": 0}, "row 1, column 0: nan is not a valid weight"),
        (X, {"weights": [1, 2]}, "2 values, but there are 1,000 rows"),
        (lambda: [X], {"weights": [1, 2]}, "2 values, but there are at least"),
        (lambda: [X[:1]], {"weights": [1, 2]}, "2 values, but there are 1 rows"),
        (X, {"weights": X}, r"shape \(1000, 3\)"),
        (X[:2], {"labels": [0, -2]}, r"labels\[1\]: -2"),
        (X[:2], {"labels": [0, 0.5]}, r"labels\[1\]: 0.5"),
        (lambda: [X, X[:, :2]], {}, "chunk at row 1,000 has 2 columns"),
        (iter([X]), {}, "function that returns a fresh iterator"),
    ],
)
def test_bad_input_is_named(read, data, fields, message):
    with pytest.raises(ValueError, match=message):
        read(data, 1 << 10, **fields)


@pytest.mark.parametrize("field", ["numbers", "categories"])
def test_a_dict_is_a_type_error(read, field):
    with pytest.raises(TypeError, match=r"row 1, column 0.*argument must be .* string.* number"):
        read(np.array([[1], [{"a": 1}]], dtype=object), **{field: [0]})


def test_a_function_is_called_once_a_pass_and_may_reuse_its_buffer(read):
    calls = []

    def chunks():
        calls.append(1)
        buffer = np.empty((500, 3))
        for half in np.split(X, 2):
            buffer[:] = half
            yield buffer

    assert_array_equal(read(chunks).numbers, X)
    assert len(calls) == 1


def test_an_iterator_serves_once(read):
    table = open_source(iter([X[:3], X[3:]]), once=True)
    assert_array_equal(read(table).numbers, X)
    with pytest.raises(ValueError, match="only once"):
        read(table)
    spent = iter([X])
    table = read(lambda: spent).table
    with pytest.raises(ValueError, match="changed between passes"):
        list(table.read(Request(numbers=[0]), Budget()))


def test_columns_are_found_by_name_or_number():
    table = open_source(FRAME)
    assert [table.position(column) for column in ("B", 2, -1, np.int64(0))] == [1, 2, 2, 0]
    with pytest.raises(ValueError, match='Did you mean "b"'):
        table.position("bb")
    with pytest.raises(ValueError, match="0 to 2"):
        table.position(3)
    assert open_source(FRAME.rename(columns={"a": 0})).names is None


def test_numpy_input_imports_nothing_heavy():
    script = """
import sys, types
package = sys.modules["fastem"] = types.ModuleType("fastem")
package.__path__ = [sys.argv[1]]
from fastem._sources import Budget, Request, open_source
list(open_source([[1, "a"]]).read(Request(numbers=[0], categories=[1]), Budget()))
print(*{"pandas", "pyarrow", "duckdb", "polars"} & set(sys.modules))
"""
    folder = sys.modules["fastem"].__path__[0]
    assert not subprocess.check_output([sys.executable, "-c", script, folder]).strip()
