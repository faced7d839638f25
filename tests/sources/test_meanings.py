"""A cell means the same, whatever it is stored in."""

import datetime
import uuid

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
import xarray
from numpy.testing import assert_array_equal
from pytest import approx
from scipy import sparse

import fastem
from fastem import CategoricalMixture, CategoricalStats, GaussianMixture, GaussianStats, scan
from tests.support import assert_close, problem

LIKERT = ["Never", "Rarely", "Often", "Always"]
IDS = [uuid.UUID(int=n) for n in (1, 2)]


def levels(data):
    return [column.tolist() for column in CategoricalStats().update(data).categories]


def stored(frame, form, folder):
    if form in ("csv", "parquet", "feather"):
        getattr(frame, f"to_{form}")(folder / f"table.{form}")
        return folder / f"table.{form}"
    return {"frame": lambda: frame, "lazy": lambda: pl.from_pandas(frame).lazy()}[form]()


@pytest.mark.parametrize("form", ["csv", "parquet", "feather", "frame", "lazy"])
def test_declared_missing_values(read, form, tmp_path):
    columns = {"g": np.float32([1.5, 99, -9.9]), "n": [1, 99, 2], "t": ["a", "99.0", "?"]}
    frame = pd.DataFrame(columns | {"s": ["4", "?", "99"], "c": pd.Categorical(["x", "?", "y"])})
    frame = pd.concat([frame] * 2, ignore_index=True)
    data = scan(stored(frame, form, tmp_path), list("gns"), missing=["?", 99, "-9.9"], text="t")
    assert_array_equal(read(data).numbers[:3], [[1.5, 1, 4], [np.nan] * 3, [np.nan, 2, np.nan]])
    data = scan(data.source.paths if data.paths else data.source, list("ntc"), missing=["?", "99"])
    assert levels(data) == [[1, 2], ["a"], ["x", "y"]]


def test_declared_missing_values_in_an_array_file(tmp_path):
    np.save(tmp_path / "x.npy", [[1.0], [-999], [3]])
    assert GaussianMixture().fit(scan(tmp_path / "x.npy", missing=-999)).means_.item() == approx(2)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_empty_text_is_missing(dtype):
    assert levels(pd.DataFrame({"q": ["No", "", " ", "Yes"]}, dtype=dtype)) == [["No", "Yes"]]


@pytest.mark.parametrize(
    "pair",
    [
        ["NA", "US"],
        ["3.1", "3.10"],
        ["true", "false"],
        [" a", "a"],
        ["1", "01"],
        np.float32([0.1, 0.7]),
    ],
    ids=repr,
)
def test_a_model_reads_a_file_by_its_own_levels(pair, tmp_path):
    frame = pd.DataFrame({"c": np.repeat(pair, [30, 10]), "n": 1})
    model = CategoricalMixture().fit(frame)
    assert_array_equal(
        model.score_samples(stored(frame, "csv", tmp_path)), model.score_samples(frame)
    )


def test_a_word_among_a_models_numbers_is_an_unknown_level(tmp_path):
    model = CategoricalMixture(handle_unknown="missing").fit(pd.DataFrame({"q": [1.5, 2, 2, 2]}))
    (tmp_path / "x.csv").write_text("q\n2\nrefused\n1.50\n")
    assert np.exp(model.score_samples(tmp_path / "x.csv")) == approx([0.75, 1, 0.25])


@pytest.mark.parametrize("form", ["frame", "parquet", "feather", "lazy"])
def test_an_ordered_categorical_keeps_its_order(form, tmp_path):
    answers = pd.Categorical(np.repeat(LIKERT, [1, 0, 3, 4])[::-1], LIKERT, ordered=True)
    data = stored(pd.DataFrame({"q": answers}), form, tmp_path)
    data = data.cast(pl.Enum(LIKERT)) if form == "lazy" else data
    model, used = CategoricalMixture().fit(data), ["Never", "Often", "Always"]
    assert model.categories_[0].tolist() == levels(data)[0] == used
    assert model.probabilities_[0][0] == approx([1 / 8, 3 / 8, 4 / 8])
    assert sorted(used, key=model.summary().index) == used
    model.save(tmp_path / "model.npz")
    more = pd.DataFrame({"q": pd.Categorical(["Rarely"] * 8, LIKERT, ordered=True)})
    model = fastem.load(tmp_path / "model.npz").partial_fit(more)
    assert model.categories_[0].tolist() == LIKERT
    assert model.probabilities_[0][0] == approx(np.array([1, 8, 3, 4]) / 16)


def test_orders_of_numbers_and_orders_that_disagree():
    def ordered(values):
        return pd.DataFrame({"q": pd.Categorical(values, values, ordered=True)})

    assert levels(ordered([3, 1, 2])) == [[3, 1, 2]]
    with pytest.raises(ValueError, match="disagree"):
        levels(lambda: [ordered(["a", "b"]), ordered(["b", "a"])])


def test_names_in_another_letter_case(tmp_path):
    frame = pd.DataFrame({"Km": [1.0, 3], "x": [5.0, 6], "X": [7.0, 9]})
    frame.to_csv(tmp_path / "1.csv")
    frame.rename(columns={"Km": "KM"}).to_csv(tmp_path / "2.csv")
    assert GaussianStats().update(scan(tmp_path, ["km", "X"])).mean == approx([2, 8])
    model = GaussianMixture().fit(frame[["Km"]])
    assert model.score(tmp_path / "2.csv") == model.score(frame)
    with pytest.raises(ValueError, match='no column "kM"'):
        GaussianStats().update(scan(frame.assign(KM=0), "kM"))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (
            pd.Categorical(pd.to_datetime(["2020-01-01", "2020-01-02"])),
            ["2020-01-01", "2020-01-02"],
        ),
        ([datetime.date(2020, 1, 1)] * 2, ["2020-01-01"]),
        (pd.to_timedelta([1, 25], "h"), ["1 day, 1:00:00", "1:00:00"]),
        (IDS, list(map(str, IDS))),
    ],
)
def test_odd_levels_are_the_same_from_a_file(values, expected, tmp_path):
    frame = pd.DataFrame({"v": values})
    assert levels(frame) == levels(stored(frame, "parquet", tmp_path)) == [expected]


def test_periods_and_polars_objects(tmp_path):
    frame = pd.DataFrame({"month": pd.period_range("2020-01", periods=2, freq="M"), "x": [1.0, 3]})
    objects = pl.DataFrame({"id": pl.Series(IDS, dtype=pl.Object), "x": [1.0, 3]})
    assert levels(frame)[0] == ["2020-01", "2020-02"]
    assert levels(objects)[0] == list(map(str, IDS))
    for data in stored(frame, "parquet", tmp_path), objects.lazy():
        with pytest.raises(ValueError, match=r'column "(month|id)".*Convert the column to text'):
            levels(data)
        assert GaussianStats().update(scan(data, "x")).mean == [2]


def test_an_odd_column_that_is_not_in_use_never_matters(tmp_path):
    odd = {
        "ragged": [[1], [1, 2]],
        "tags": [["a"], []],
        "struct": [{"a": 1}, None],
        "none": [None] * 2,
    }
    table = pa.table(odd | {"x": [1.0, 3], "map": pa.array([[("a", 1)], []], pa.map_("str", "i4"))})
    pa.parquet.write_table(table, tmp_path / "x.parquet")
    for data in table, table.to_pandas(), table.to_reader(), tmp_path / "x.parquet":
        assert GaussianStats().update(scan(data, "x")).mean == [2]


def test_xarray_and_sparse_dask_blocks():
    case = problem("full")
    for X in xarray.DataArray(case.X), xarray.DataArray(case.X).chunk(100):
        assert_close(case.stepped(2).fit(X), case.stepped(2).fit(case.X))
    case, weights = problem("multinomial"), 1 + np.arange(300) % 2
    blocks = da.from_array(case.X, (100, -1)).map_blocks(sparse.csr_matrix)
    fits = (case.stepped(2).fit(X, sample_weight=weights) for X in (blocks, case.X))
    assert_close(*fits)


@pytest.mark.parametrize("wrap", [xarray.DataArray, np.ndarray.tolist, pd.DataFrame, "records"])
def test_scan_takes_any_rows_in_memory(wrap):
    X = np.array([[1.0, 2], [3, -999], [5, 6]])
    data = np.rec.fromarrays(X.T) if wrap == "records" else wrap(X)
    model = GaussianMixture(covariance_type="diag", tol=1e-12).fit(scan(data, missing=-999))
    assert model.means_[0] == approx([3, 4])


@pytest.mark.parametrize(
    "pair", [[2**60, 2**60 + 1], [datetime.time(1, 2), datetime.time(3, 4, 5, 6)]]
)
def test_large_integers_and_times_survive_csv(tmp_path, pair):
    frame = pl.DataFrame({"q": [*pair, pair[0]] * 10, "r": ["u", "v"] * 15})
    frame.write_csv(tmp_path / "x.csv")
    model = CategoricalMixture().fit(frame)
    assert_array_equal(model.score_samples(tmp_path / "x.csv"), model.score_samples(frame))


def test_a_date_may_mean_missing():
    frame = pd.DataFrame({"day": pd.to_datetime(["1900-01-01", "2020-01-01", None])})
    assert CategoricalStats().update(scan(frame, missing="1900-01-01")).categories == [
        ["2020-01-01"]
    ]
