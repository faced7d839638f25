import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_array_max_ulp

from fastem._sources import open_source, scan

ROWS = "1.5,2000\n-2.25,\n3,4500\n"
CLEAN = "a,b\n" + ROWS
EXPECTED = [[1.5, 2000], [-2.25, np.nan], [3, 4500]]


@pytest.fixture
def saved(tmp_path):
    def save(text, /, **options):
        path = tmp_path / "x.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return scan(path, **options)

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN + ",\n,\n",
        *(CLEAN.replace(",", mark) for mark in (";", "\t", "|", ", ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n  \n", ",\n")),
        "\ufeff" + CLEAN,
        CLEAN.replace(",\n", ",NA\n"),
        CLEAN.replace("-", "\u2212"),
        '"a","b"\n"1.5","2000"\n"-2.25",""\n"3","4500"\n',
        "Trips\n" + CLEAN,
        "Trips,\n,\n" + CLEAN,
        "# made by hand, today\n" + CLEAN,
        "Trips, by day\n\n" + CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        ",a,b\n0,1.5,2000\n1,-2.25,\n2,3,4500\n",
        '"a","b"\n"1",1.5,2000\n"2",-2.25,NA\n"3",3,4500\n',
    ],
)
def test_as_people_save_it(read, saved, text):
    got = read(saved(text))
    assert_array_equal(got.numbers, EXPECTED)
    assert [got.table.names[c] for c in got.table.default_columns()] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (ROWS, None),
        (",0,1\n0,1.5,2000\n1,-2.25,\n2,3,4500\n", ("column_0", "0", "1")),
        ("0,1\n" + ROWS, ("0", "1")),
    ],
)
def test_no_names(read, saved, text, names):
    got = read(saved(text))
    assert_array_equal(got.numbers, EXPECTED)
    assert got.table.names == names


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a;b\n1,5;2000\n-2,25;\n3;4500\n", {"decimal": ","}),
        ("1,5;2000\n-2,25;\n3;4500\n", {"decimal": ","}),
        ('a,b\n1.5,"2,000"\n-2.25,\n3,"4,500"\n', {"thousands": ","}),
        ("a;b\n1,5;2.000\n-2,25;\n3;4.500\n", {"thousands": "."}),
        ("a,b\n1.5,2 000\n-2.25,\n3,4\u00a0500\n", {"thousands": " "}),
        ("a,b\nkm,g\n" + ROWS, {"skip_after_header": 1}),
        (CLEAN + "Total,6500\n", {"skip_footer": 1}),
        (CLEAN + "\nSource: a survey\n\n", {"skip_footer": 1}),
        ("Year,2024\n" + CLEAN, {"skip_rows": 1}),
        ("2019,2020\n" + ROWS, {"header": True}),
        (CLEAN.replace(",\n", ",?\n"), {"missing": "?"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.replace("a", "é").encode("cp1252"), {"encoding": "cp1252"}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, saved, text, options):
    with pytest.raises(ValueError, match=f"x.csv.*{next(iter(options))}="):
        read(saved(text))
    assert_array_equal(read(saved(text, **options)).numbers, EXPECTED)


def test_one_column_with_decimal_commas(read, saved):
    with pytest.raises(ValueError, match='decimal=","'):
        read(saved("a\n1,5\n2,5\n7,25\n"))
    assert read(saved("a\n1,5\n2,5\n7,25\n", decimal=",")).numbers.tolist() == [
        [1.5],
        [2.5],
        [7.25],
    ]


@pytest.mark.parametrize("label", ["Total", ""])
def test_totals_under_a_column_that_is_not_read(read, saved, label):
    text = "who,a\n" + "".join(f"p{n},{n}\n" for n in range(10)) + f"{label},45\n"
    with pytest.raises(ValueError, match="skip_footer=1"):
        read(saved(text, columns="a"))
    assert len(read(saved(text, columns="a", skip_footer=0)).numbers) == 11


@pytest.mark.parametrize("before", [0, 2, 30_000])
@pytest.mark.parametrize("field", ["numbers", "categories"])
def test_one_stray_word(read, saved, before, field):
    data = saved("a,km\n" + "1,2\n" * before + "1,n.a\n" + "1,3\n" * 5)
    assert open_source(data).numeric(1)
    with pytest.raises(ValueError, match=f'x.csv, row {before + 1:,}, column "km": "n.a" is not'):
        read(data, 1 << 14, **{field: [1]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "1,2,3\n", "row 4: expected 2 cells but found 3"),
        (CLEAN + "1", "row 4: expected 2 cells but found 1.*truncated"),
        ("1\n" + ROWS, "row 1: expected 2 cells"),
        (CLEAN + "#1,2\n", 'row 4, column "a": "#1"'),
        (CLEAN + '1,"2\n3,4\n', "never closed"),
        ("oops,7\n" + ROWS, "header=True or header=False"),
        ("a,b\n", "no rows"),
        ("a,a\n" + ROWS, '2 columns named "a"'),
    ],
)
def test_no_row_is_dropped_silently(read, saved, text, message):
    with pytest.raises(ValueError, match=message):
        read(saved(text))


def test_levels_and_keys(read, saved):
    text = "id,n,ok,land\n007,1,TRUE,NA\n1.50,2.0,false, DE\nNA,NA,,\n"
    got = read(saved(text), categories=range(4), keep=[0, 1])
    assert got.categories == [
        ["007", "1.50", None],
        [1, 2, None],
        [True, False, None],
        [None, "DE", None],
    ]
    assert got.chunks[0].kept.to_pydict() == {"id": ["007", "1.50", "NA"], "n": ["1", "2.0", "NA"]}
    assert read(saved(text, text="land"), categories=[3]).categories == [["NA", "DE", None]]


def test_text_with_no_header(read, saved):
    got = read(saved("yes,no\nno,no\nyes,yes\n"), categories=[0])
    assert got.categories == [["yes", "no", "yes"]]


def test_quoted_line_breaks_across_chunks(read, saved):
    notes = [f'line\n"{n}", more; text\n' * (n % 3) + "x" for n in range(2000)]
    text = pd.DataFrame({"n": range(2000), "note": notes}).to_csv(index=False)
    got = read(saved(text), 1, numbers=[0], categories=[1])
    assert_array_equal(got.numbers[:, 0], np.arange(2000))
    assert got.categories == [notes]


def test_real_files_match_pandas(read, shared):
    paths = sorted((shared / "csv").glob("*.csv"))
    assert paths
    for path in paths:
        expected = pd.read_csv(path).select_dtypes("number")
        table = open_source(path)
        numeric = [c for c in table.default_columns() if table.numeric(c)]
        assert [table.names[c] for c in numeric] == list(expected)
        assert_array_max_ulp(read(table, numbers=numeric).numbers, expected.to_numpy(float))


def test_rows_that_are_wholly_missing_stay(read, saved):
    gappy = saved(CLEAN + ",\n1,2\n,\n")
    assert np.isnan(read(gappy, numbers=[0, 1], every_row=True).numbers[[3, 5]]).all()
    assert len(read(gappy).numbers) == 5
    assert len(read(saved(CLEAN + ",\n", skip_footer=0)).numbers) == 4
