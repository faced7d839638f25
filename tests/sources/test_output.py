import datetime
import errno
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fastem import GaussianMixture
from fastem._sources import atomic, write_table

TABLE = pa.table({"id": ["007", 'a,"b"'], "score": [0.1, -1e-300]})


@pytest.mark.parametrize("name", ["x.parquet", "x.csv", "x.tsv", "x.csv.gz"])
def test_round_trip(read, tmp_path, name):
    write_table(tmp_path / name, iter([TABLE, TABLE]))
    got = read(tmp_path / name, numbers=[1], categories=[0])
    assert got.categories == [TABLE["id"].to_pylist() * 2]
    assert got.numbers[:, 0].tolist() == TABLE["score"].to_pylist() * 2
    (tmp_path / "usual").touch()
    assert (tmp_path / name).stat().st_mode == (tmp_path / "usual").stat().st_mode


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")])
def test_a_failure_leaves_the_old_file(tmp_path, error):
    def tables():
        yield TABLE
        raise error

    path = tmp_path / "x.parquet"
    path.write_text("old")
    with pytest.raises(type(error), match="disk space" if error.args else None):
        write_table(path, tables())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_inputs_are_never_replaced(tmp_path):
    source = tmp_path / "in.csv"
    source.write_text("data")
    (tmp_path / "soft.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="would replace the input"), atomic(path, [source]):
            pass


def test_a_bad_target_is_refused_before_reading(tmp_path):
    tables = iter([TABLE])
    with pytest.raises(ValueError, match=r"\.parquet"):
        write_table(tmp_path / "x.xlsx", tables)
    with pytest.raises(FileNotFoundError, match="folder"):
        write_table(tmp_path / "absent" / "x.csv", tables)
    assert list(tables) == [TABLE]


def test_types_are_unified_only_without_loss(read, tmp_path):
    path, first = tmp_path / "x.parquet", pa.table({"id": [1]})
    write_table(path, [first, pa.table({"id": [2.0, None]})])
    assert read(path, categories=[0]).categories == [[1, 2, None]]
    for later in (["007"], [1.5], [[1]]):
        with pytest.raises(ValueError, match='"id" changes from int64'):
            write_table(path, [first, pa.table({"id": later})])


def test_text_that_a_spreadsheet_would_run_stays_text(tmp_path):
    notes = ["=1+1", "@SUM(A1)", "-2+3", "+cmd", "-2.5", "+1e3", "a=b", None]
    frame = pd.DataFrame({"x": -np.arange(8.0), "=note": notes})
    model, guarded = GaussianMixture().fit(frame[["x"]]), [f"'{note}" for note in notes[:4]]
    with pytest.warns(UserWarning, match="5 cells.*exact_text=True") as caught:
        model.predict_to(frame, tmp_path / "out.csv", keep=["x", "=note"])
    assert len(caught) == 1
    out = pd.read_csv(tmp_path / "out.csv")
    assert out["'=note"][:7].tolist() == guarded + notes[4:7]
    assert out["x"].tolist() == frame["x"].tolist()
    model.predict_to(frame, tmp_path / "out.csv", keep="=note", exact_text=True)
    model.predict_to(frame, tmp_path / "out.parquet", keep="=note")
    for out in pd.read_csv(tmp_path / "out.csv"), pd.read_parquet(tmp_path / "out.parquet"):
        assert out["=note"][:7].tolist() == notes[:7]


def test_uuids_and_durations_are_spelt_out_in_csv(tmp_path):
    table = pa.table({"id": [uuid.UUID(int=1), None], "wait": [None, datetime.timedelta(hours=2)]})
    write_table(tmp_path / "x.csv", [table])
    assert (tmp_path / "x.csv").read_text().split()[1:] == [f'"{uuid.UUID(int=1)}",', ',"2:00:00"']
