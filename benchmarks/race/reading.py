"""The first pass over a file, against pyarrow alone; and encoding categorical columns."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from .. import data
from .tables import Case, Measurement, Table, cost, took
from .timing import best_time

FILE_BYTES = 10**9
ANSWERS = pa.array(["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"])


def rows_of(content: str, n: int, seed: int = 0) -> pa.Table:
    rng = np.random.default_rng(seed)
    if content == "numbers":
        return pa.table({f"x{j}": rng.normal(size=n) for j in range(8)})
    return pa.table({f"q{j}": ANSWERS.take(rng.integers(5, size=n)) for j in range(20)})


def large_file(content: str, suffix: str) -> Path:
    if not (path := data.SCRATCH / f"{content}{suffix}").exists():
        rows, draft = rows_of(content, 1 << 20), path.with_suffix(".draft")
        writer = pa.csv.CSVWriter if suffix == ".csv" else pa.parquet.ParquetWriter
        with writer(draft, rows.schema) as file:
            while draft.stat().st_size < FILE_BYTES:
                file.write_table(rows)
        draft.replace(path)
    return path


def by_pyarrow(content: str, suffix: str) -> Measurement:
    """Its quickest way, on all threads. Parquet is streamed, and its text stays coded."""
    path = large_file(content, suffix)
    coded = rows_of(content, 1).column_names if content == "levels" else None

    def read() -> int:
        if suffix == ".csv":
            return pa.csv.read_csv(path).num_rows
        return sum(map(len, pa.parquet.ParquetFile(path, read_dictionary=coded).iter_batches()))

    return timing(read)


def by_fastem(content: str, suffix: str) -> Measurement:
    """A pass that reads, checks and encodes every row, and sums its statistics."""
    import fastem

    path = large_file(content, suffix)
    kind = fastem.GaussianStats if content == "numbers" else fastem.CategoricalStats
    return timing(lambda: kind().update(path))


def timing(call: Callable[[], Any]) -> Measurement:
    call()
    return {"seconds": best_time(call)[0]}


def encoding(rows: Callable[[], Any], method: str) -> Measurement:
    """With one class and no iteration, the rest of the call costs next to nothing."""
    import fastem

    X, model = rows(), fastem.CategoricalMixture(n_init=1, max_iter=0)
    return timing(partial(getattr(model.fit(X), method), X))


FILES = [
    Case(
        f"1 GB of {content}, {suffix}",
        {
            "pyarrow": partial(by_pyarrow, content, suffix),
            "fastem": partial(by_fastem, content, suffix),
        },
    )
    for suffix in (".csv", ".parquet")
    for content in ("numbers", "levels")
]
CATEGORIES = {
    "binary Fashion-MNIST": data.fashion,
    "1M x 20 whole numbers": lambda: np.random.default_rng(0).integers(5, size=(10**6, 20)),
    "1M x 20 words in pandas": lambda: rows_of("levels", 10**6).to_pandas(),
}
ENCODING = [
    Case(f"{method}: {name}", {"fastem": partial(encoding, rows, method)})
    for name, rows in CATEGORIES.items()
    for method in ("fit", "predict")
]
TABLES = [
    Table("The first pass over a file", FILES, cost("pyarrow")),
    Table("Encoding categorical columns", ENCODING, {"fastem": took("fastem")}, one_process=True),
]
