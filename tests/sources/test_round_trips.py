"""Random tables, saved by four libraries, read as the frame itself is or are refused."""

import csv

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest

import fastem

WORDS = ["red", "dark blue", "a, b", "x;y", 'say "hi"', "two\nlines", "tab\there", "é", "5'", '12"']
WORDS += ["=1+1", "#1", "a|b", "back\\slash", "Total", "中文", "no.", "-", "it's"]


def random_column(rng, n):
    kind = rng.choice(["float", "whole", "wide", "words", "truth", "day", "moment"])
    values = {
        "float": lambda: rng.normal(size=n).round(rng.integers(1, 12)),
        "whole": lambda: pd.array(rng.integers(-3, 9, n)),
        "wide": lambda: rng.lognormal(0, 9, n),
        "words": lambda: rng.choice(rng.choice(WORDS, rng.integers(2, 6), replace=False), n),
        "truth": lambda: pd.array(rng.random(n) < 0.4),
        "day": lambda: pd.Timestamp("2024-02-27") + pd.to_timedelta(rng.integers(4, size=n), "D"),
        "moment": lambda: (
            pd.Timestamp("2024-02-27") + pd.to_timedelta(rng.integers(4, size=n), "h")
        ),
    }
    gaps = rng.random(n) < rng.choice([0, 0, 0.2])
    return kind, pd.Series(values[kind]()).mask(gaps & (np.arange(n) > 1))


def with_python(frame, path, delimiter, rng):
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]).item()
    with path.open("w", newline="", encoding=rng.choice(["utf-8", "utf-8-sig"])) as file:
        rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([list(frame), *rows])


WRITERS = {
    "pandas": lambda frame, path, mark, rng: frame.to_csv(
        path, sep=mark, index=rng.random() < 0.5, na_rep=rng.choice(["", "NA"])
    ),
    "polars": lambda frame, path, mark, _: pl.from_pandas(frame).write_csv(path, separator=mark),
    "pyarrow": lambda frame, path, mark, _: pa.csv.write_csv(
        pa.table(frame), path, pa.csv.WriteOptions(delimiter=mark)
    ),
    "python": with_python,
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("writer", WRITERS)
def test_a_saved_table_gives_the_result_of_its_frame(writer, tmp_path):
    path, n_tables, refusals = tmp_path / "table.csv", 100, []
    for seed in range(n_tables):
        rng = np.random.default_rng([seed, len(writer), ord(writer[1])])
        n = int(rng.choice([4, 30, 300]))
        kinds, columns = zip(*(random_column(rng, n) for _ in range(rng.integers(2, 7))))
        names = [f"{rng.choice(['x', 'Age (y)', 'a, b', 'größe'])} {j}" for j in range(len(kinds))]
        frame = pd.DataFrame(dict(zip(names, columns)))
        frame = frame[frame.notna().any(axis=1)].reset_index(drop=True)
        WRITERS[writer](frame, path, rng.choice(list(",,;\t|")), rng)
        gaussian = [name for name, kind in zip(names, kinds) if kind in ("float", "wide")]
        groups = {"gaussian": gaussian, "categorical": [c for c in names if c not in gaussian]}
        expected = fastem.Mixture(covariance_type="diag", **groups).fit(frame)
        try:
            got = fastem.Mixture(covariance_type="diag", **groups).fit(path)
        except ValueError as error:
            assert any(
                option in str(error) for option in ("skip_", "quote=", "delimiter=", "header=")
            )
            refusals.append(f"{seed}: {error}")
            continue
        assert got.n_samples_ == len(frame), seed
        assert got.log_likelihood_ == pytest.approx(expected.log_likelihood_, rel=1e-9), seed
        levels = ([c.tolist() for c in getattr(m, "categories_", ())] for m in (got, expected))
        assert next(levels) == next(levels), seed
        assert expected.score_samples(path) == pytest.approx(expected.score_samples(frame)), seed
    assert len(refusals) <= n_tables // 10, "\n".join(refusals)
