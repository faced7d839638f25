"""Data on disk and on Dask: memory, linear time, and the cost per iteration."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .. import data
from ..cases import TYPICAL, Blobs
from .contenders import fastem_em
from .gaussian import score
from .tables import Case, Column, Measurement, Table, cost, duration, field, ratio
from .timing import command_cost, per_iteration

IN_MEMORY = "fastem, in memory"
TENTH, WHOLE = "fastem, 10M rows", "fastem, 100M rows"


def fit_and_predict(suffix: str, rows: int) -> Measurement:
    with TemporaryDirectory(dir=data.SCRATCH) as folder:
        chunks = data.blob_chunks(rows, 8, 16, data.SEPARATED)
        path = data.write(Path(folder, "rows" + suffix), chunks, rows)
        model, labels = Path(folder, "model.npz"), Path(folder, "labels.parquet")
        options = ["-k", 16, "--memory-limit", "256MB", "--random-state", 0]
        fit = command_cost("-m", "fastem", "fit", path, *options, "-o", model)
        predict = command_cost("-m", "fastem", "predict", model, path, "-o", labels)
    return dict(zip(["seconds", "fit peak", "predict seconds", "predict peak"], fit + predict))


def command_line(suffix: str, rows: int) -> Measurement:
    fit_and_predict(suffix, 1_000_000)  # compiles
    return fit_and_predict(suffix, rows)


def iteration(case: Blobs, source: Any, extra: int, **settings: Any) -> Measurement:
    fit = fastem_em(source, case.start(), **settings)
    fit(1)
    seconds, fitted = per_iteration(fit, extra)
    return {"seconds": seconds, "score": score(fitted, case._replace(n_rows=2000).rows())}


def from_memory(case: Blobs, extra: int, **settings: Any) -> Measurement:
    return iteration(case, case.rows(), extra, **settings)


def from_file(case: Blobs, suffix: str) -> Measurement:
    """The limit is below the data's size, so every pass has to read."""
    with TemporaryDirectory(dir=data.SCRATCH) as folder:
        path = data.write(Path(folder, "rows" + suffix), [case.rows()], case.n_rows)
        return iteration(case, path, 20, memory_limit="128MB")


def from_dask(case: Blobs) -> Measurement:
    import dask.array
    from distributed import Client, wait

    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None):
        rows = dask.array.from_array(case.rows(), chunks=(1_000_000, -1), name=False).persist()
        wait(rows)
        return iteration(case, rows, 4)


def growth(step: str, seconds: str) -> dict[str, Column]:
    return {
        f"{step} peak at 10M, MB": field(TENTH, f"{step} peak", ".0f"),
        f"{step} peak at 100M, MB": field(WHOLE, f"{step} peak", ".0f"),
        f"{step} time at 100M": lambda results: duration(results[WHOLE][seconds]),
        f"{step} time, 100M / 10M": ratio(WHOLE, TENTH, seconds),
    }


ON_DISK, ON_DASK = TYPICAL._replace(n_rows=3_000_000), TYPICAL._replace(n_rows=20_000_000)
SIZES = {TENTH: 10_000_000, WHOLE: 100_000_000}
TABLES = [
    Table(
        "`fastem fit` and `fastem predict`: 8 float32 columns, k=16, a limit of 256MB",
        [
            Case(f"command line, {s}", {n: partial(command_line, s, SIZES[n]) for n in SIZES})
            for s in (".npy", ".parquet")
        ],
        growth("fit", "seconds") | growth("predict", "predict seconds"),
    ),
    Table(
        "From the page cache against from memory, per iteration",
        [
            Case(
                f"{suffix} file: {ON_DISK}",
                {
                    "fastem": partial(from_file, ON_DISK, suffix),
                    IN_MEMORY: partial(from_memory, ON_DISK, 20),
                },
                0,
            )
            for suffix in data.FORMATS
        ],
        cost(IN_MEMORY),
    ),
    Table(
        "Two Dask workers against two threads, per iteration",
        [
            Case(
                f"Dask: {ON_DASK}",
                {
                    "fastem": partial(from_dask, ON_DASK),
                    IN_MEMORY: partial(from_memory, ON_DASK, 4, n_threads=2),
                },
                1e-9,
            )
        ],
        cost(IN_MEMORY),
    ),
]
