"""A text file gives exactly its rows, or an error that names the option that would."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pytest import approx

from fastem import CategoricalMixture, CategoricalStats, GaussianMixture, GaussianStats, scan
from fastem._kernels.text import plainly_quoted

ANSWERS = ["No", "Maybe", "Yes"]
NUMBERS = np.random.default_rng(0).random((200, 3))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.csv"


def levels(data):
    return [column.tolist() for column in CategoricalStats().update(data).categories]


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("chunk_bytes", [1, 1 << 22])
@pytest.mark.parametrize(
    ("first", "second", "options", "meant"),
    [
        (r'"pizza 12\""', r'"pizza 14\""', {"escape": "\\"}, 'pizza 12"'),
        ('"Heroes', 'the "best" one', {"quote": ""}, '"Heroes'),
        ('"Heroes', '12"', {"quote": ""}, '"Heroes'),
        ('"Heroes', "plain", {"quote": ""}, '"Heroes'),
        ('"Heroes" live', "plain", {"quote": ""}, '"Heroes" live'),
    ],
)
def test_a_stray_quote_swallows_no_rows(read, path, first, second, options, meant, chunk_bytes):
    names = {1500: first, 3100: second}
    path.write_text(lines([("x", "name", "y"), *((i, names.get(i, "a"), 1) for i in range(5000))]))
    with pytest.raises(ValueError, match=f"row 1,501: the quote.*{next(iter(options))}="):
        read(scan(path, ["x"]), chunk_bytes)
    got = read(scan(path, **options), chunk_bytes, numbers=[0], categories=[1])
    assert_array_equal(got.numbers[:, 0], np.arange(5000))
    assert got.categories[0][1500] == meant


def test_a_cell_may_hold_lines_that_look_like_rows_if_the_user_says_so(read, path):
    path.write_text("x,note\n1,a\n2,'b\n3,c'\n")
    assert read(scan(path, quote="'"), categories=[1]).categories == [["a", "b\n3,c"]]


def test_the_quick_look_at_quotes_agrees_with_their_grammar():
    rng, cell = np.random.default_rng(0), r'(?:"(?:[^"\n]|"")*"|[^",\n]*)'
    verdicts = []
    for _ in range(3000):
        text = "".join(rng.choice(["a", '"a,b"', '""', '"', ",", ",", ",", "\n"], 6)).ljust(
            39, "\n"
        )
        verdicts.append(plainly_quoted(memoryview(f"{text}\n".encode()), ord(","), ord('"')))
        assert verdicts[-1] == bool(re.fullmatch(rf"{cell}(?:[,\n]{cell})*", text)), text
    assert 0.2 < np.mean(verdicts) < 0.8


def test_the_separator_is_the_one_that_fits_every_line(path):
    rows = "f;Rue A, 5, Paris;y\nm;Weg C, 9, Bonn;n\n" * 30
    path.write_text("sex;place;vote\n" + rows)
    assert levels(path)[::2] == [["f", "m"], ["n", "y"]]
    path.write_text(rows)
    with pytest.raises(ValueError, match='delimiter="," or delimiter=";"'):
        levels(path)


@pytest.mark.parametrize(
    "names", [[400, 410, 420], [400.5, 402, 407.25], [1043, 877, 950], [1, 2, 3]]
)
@pytest.mark.parametrize("key", [False, True])
def test_a_header_of_numbers_is_never_data(path, names, key):
    frame = pd.DataFrame(
        NUMBERS, columns=names, index=pd.Index([f"s{i}" for i in range(200)], name="id")
    )
    frame.to_csv(path, index=key)
    with pytest.raises(ValueError, match="header=True"):
        GaussianStats().update(scan(path, range(key, key + 3)))
    assert GaussianStats().update(scan(path, range(key, key + 3), header=True)).count == 200


def test_a_series_from_zero_is_never_a_header(path):
    path.write_text("0,1\n" + lines((t / 10, 0.9**t) for t in range(1, 30)))
    with pytest.raises(ValueError, match="header=False"):
        GaussianStats().update(path)


@pytest.mark.parametrize("numeric", [False, True])
def test_further_header_rows(path, numeric):
    rows = [["Q1", "Q2", "Progress"], ["Do you?", "Would you?", "Progress"], ["{1}", "{2}", "{3}"]]
    rows += [[ANSWERS[i % 3], ANSWERS[i % 2], 100] for i in range(150)]
    path.write_text(lines(row[: 2 + numeric] for row in rows))
    with pytest.raises(ValueError, match="skip_after_header=2"):
        levels(scan(path, ["Q1", "Q2"]))
    assert levels(scan(path, ["Q2"], skip_after_header=2)) == [["Maybe", "No"]]


def test_a_repeated_header(path):
    path.write_text(("sex,vote\n" + "f,y\nm,n\n" * 700) * 2)
    with pytest.raises(ValueError, match="row 1,401: it repeats the header"):
        levels(scan(path, ["sex", "vote"]))


@pytest.mark.parametrize("label", ["Total", "All"])
@pytest.mark.parametrize(
    ("order", "options"),
    [("TR", {"skip_after_header": 1}), ("RT", {"skip_footer": 1}), ("RTN", {"skip_footer": 2})],
)
def test_totals_and_notes(path, label, order, options):
    parts = {"R": lines(["n", *row] for row in NUMBERS), "N": "Source: survey,,,\n"}
    parts["T"] = lines([[label, *NUMBERS.sum(axis=0)]])
    path.write_text("name,a,b,c\n" + "".join(map(parts.get, order)))
    with pytest.raises(ValueError, match=f"{next(iter(options))}="):
        GaussianMixture().fit(scan(path, list("abc")))
    assert GaussianMixture().fit(scan(path, list("abc"), **options)).means_[0] == approx(
        NUMBERS.mean(0)
    )


@pytest.mark.parametrize("limit", [None, "2MB"])
def test_empty_rows_at_the_end_are_predicted_but_not_fitted(path, limit):
    path.write_text("a,b,c,w\n" + lines([*row, 1] for row in NUMBERS) + ",,,\n" * 30_000)
    data, model = scan(path, list("abc")), GaussianMixture(memory_limit=limit)
    for weights in None, "w", np.ones(200), np.ones(30_200):
        assert model.fit(data, sample_weight=weights).n_samples_ == 200
    assert model.score(data) == approx(model.score(NUMBERS))
    assert len(model.predict(data)) == len(model.impute(data)) == 30_200


def test_long_cells_and_rows(path):
    path.write_text(f'a,note\n1,x\n2,"{"w, " * 400_000}"\n4,x\n')
    assert GaussianStats().update(scan(path, "a")).mean == approx([7 / 3])
    for before in 0, 100_000:
        path.write_text("a,b\n" + "1,2\n" * before + "3," + "4" * 40_000_000 + "\n")
        with pytest.raises(ValueError, match="longer than 16 MiB"):
            GaussianStats().update(path)


@pytest.mark.parametrize(
    "text",
    [
        "   1.50   10\n  -2.25    2\n   3.00  400  \n",
        "# a b\n1.5 10\n-2.25 2\n3 400\n",
        '"a"  "b c"\n"1.5"  10\n-2.25   "2"\n 3 400\n',
    ],
)
def test_columns_padded_with_blanks(read, tmp_path, text):
    (tmp_path / "x.dat").write_text(text)
    assert read(tmp_path / "x.dat").numbers.tolist() == [[1.5, 10], [-2.25, 2], [3, 400]]


def test_single_spaces_may_enclose_an_empty_cell(read, tmp_path):
    pd.DataFrame({"a": [1, 2], "b": [None, 3], "c": [4, 5]}).to_csv(
        tmp_path / "x.txt", sep=" ", index=False
    )
    assert_array_equal(read(tmp_path / "x.txt").numbers, [[1, np.nan, 4], [2, 3, 5]])


def test_marks_among_codes_and_late_leading_zeros(path):
    path.write_text("q,n\n" + "0,1\n1,1\n0,1\n.,1\n" * 20)
    with pytest.raises(ValueError, match=r'missing=\["\."\]'):
        levels(path)
    assert levels(scan(path, missing="."))[0] == [0, 1]
    path.write_text("q,n\n" + "7,1\n" * 2000 + "007,1\n")
    with pytest.raises(ValueError, match=r'row 2,001.*"007".*text='):
        levels(path)


@pytest.mark.parametrize("slip", ["FEMALE", "female.", "\uff46emale"])
def test_a_rare_spelling_of_a_level(path, slip):
    path.write_text("sex,n\n" + "female,1\nmale,2\n" * 40 + f"{slip},1\n", encoding="utf-8")
    for read in levels, CategoricalMixture().fit:
        with pytest.raises(ValueError, match=f'"sex": "{slip}".*"female".*text='):
            read(path)
    assert len(levels(scan(path, text="sex"))[0]) == len(levels(pd.read_csv(path))[0]) == 3


def test_genotypes_and_common_spellings_stay_levels(path):
    path.write_text("gene,n\n" + "AA,x\nAa,X\n" * 40 + "aa,x\n")
    assert levels(path) == [["AA", "Aa", "aa"], ["X", "x"]]


TABLE = "a,b,c\n" + lines(NUMBERS)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (TABLE + ",,\nnote,,\n", {"skip_footer": 2}),
        (TABLE + ",,\n", {"skip_footer": 1}),
        (TABLE + '"Note" a b\n', {"skip_footer": 1}),
        (TABLE + '"Note: a\nb",,\n', {"skip_footer": 1}),
        ("Report\n2024\n\n" + TABLE, {}),
        ("# a comment\n" * 40 + TABLE, {}),
        ("a b c\n" + lines(NUMBERS, " "), {}),
        (pd.DataFrame(NUMBERS, columns=list("abc")).to_string(float_format=str), {}),
    ],
    ids=range(8),
)
def test_only_the_lines_around_a_table_are_dropped(read, path, text, options):
    path.write_text(text)
    got = read(scan(path, **options))
    assert_array_equal(got.numbers, NUMBERS)
    assert got.table.names[-3:] == ("a", "b", "c")


@pytest.mark.parametrize("label", ["Total", "All"])
@pytest.mark.parametrize("given", [None, 1])
def test_empty_rows_under_totals_count_towards_the_footer(read, path, label, given):
    rows = [["name", *"abc"], *(["n", *row] for row in NUMBERS), [label, *NUMBERS.sum(axis=0)]]
    path.write_text(lines(rows) + ",,,\n" * 2)
    with pytest.raises(ValueError, match="skip_footer=3"):
        read(scan(path, list("abc"), skip_footer=given))
    assert_array_equal(read(scan(path, list("abc"), skip_footer=3)).numbers, NUMBERS)


@pytest.mark.parametrize(
    ("name", "text", "options", "remedy"),
    [
        ("x.csv", "0\n" + lines(NUMBERS[:, :1] - 0.5), {}, "header=True"),
        ("x.csv", "sex,1,2\n" + "f,0,3\nm,2,1\n" * 30, {}, "header=True"),
        ("x.csv", '"1","5","20"\n' + "0,9,3\n20,1,30\n" * 30, {}, "header=True"),
        ("x.csv", "Weight, kg\n5,126\n4,25\n", {"decimal": ","}, 'delimiter=";"'),
        ("x.txt", "age group\n" + "under 18\nover 65\n" * 30, {}, 'delimiter=" "'),
        ("x.csv", "Survey\n\nq1\n" + "y\nn\n" * 30, {}, "skip_rows=1"),
        ("x.csv", ("q,r\n" + "y,a\nn,b\n" * 20) * 2, {"columns": "q"}, "repeats the header"),
        ("x.csv", ("q,r\n" + "y,a\nn,b\n" * 20) * 2, {"header": True}, "repeats the header"),
    ],
    ids=range(8),
)
def test_a_file_with_two_readings_is_refused(tmp_path, name, text, options, remedy):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=remedy):
        levels(scan(tmp_path / name, **options))


@pytest.mark.parametrize(
    ("name", "text", "options", "first"),
    [
        ("x.tsv", "age group\n" + "under 18\nover 65\n" * 30, {}, ["over 65", "under 18"]),
        ("x.txt", "group\n" + "Group 1\nGroup 2\n" * 30, {}, ["Group 1", "Group 2"]),
        ("x.csv", "Survey\r\rx\r1\r2\r", {}, [1, 2]),
        ("x.csv", "1,0\n0,1\n1,1\n" * 30, {}, [0, 1]),
        ("x.csv", "m,n\n" + "m,1\nf,2\n" * 30, {"columns": "m"}, ["f", "m"]),
        ("x.csv", "q,r\n" + "Y,u\n\\N,v\n" * 9, {"escape": "\\", "missing": "\\N"}, ["Y"]),
        ("x.csv", "q,r\n" + "Good,1\n" * 1200 + "Average,2\n" * 9, {}, ["Average", "Good"]),
        ("x.csv", '"q", "r"\n' + '"x", "y"\n"z", "w"\n' * 9, {"columns": "r"}, ["w", "y"]),
    ],
    ids=range(8),
)
def test_levels_that_look_like_something_else(tmp_path, name, text, options, first):
    (tmp_path / name).write_text(text)
    assert levels(scan(tmp_path / name, **options))[0] == first


def test_a_part_may_have_a_header_and_no_rows(read, tmp_path):
    for part, text in enumerate(["a,b,c\n", TABLE, "a,b,c\n"]):
        (tmp_path / f"part{part}.csv").write_text(text)
    assert_array_equal(read(tmp_path).numbers, NUMBERS)
