"""Seeded data for the benchmarks: simulated rows, and real ones from ../shared/data."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
SCRATCH = Path(os.environ.get("FASTEM_BENCH_SCRATCH", Path(tempfile.gettempdir(), "fastem-bench")))
FORMATS = [".npy", ".parquet", ".arrow", ".csv"]
OVERLAPPING, SEPARATED = 3.0, 30.0
MIXED_COLUMNS = {
    "gaussian": [f"x{j}" for j in range(4)],
    "categorical": [f"q{j}" for j in range(8)],
    "poisson": [f"n{j}" for j in range(4)],
}


def centres(columns: int, k: int, spread: float = OVERLAPPING) -> np.ndarray:
    return np.random.default_rng(0).normal(0, spread / np.sqrt(columns), (k, columns))


def blobs(
    rows: int,
    columns: int,
    k: int,
    dtype: str = "float64",
    spread: float = OVERLAPPING,
    seed: int = 1,
) -> np.ndarray:
    """Unit-variance clusters. By default they overlap, so that no work can be skipped."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns), dtype=np.dtype(dtype))
    X += centres(columns, k, spread).astype(dtype)[rng.integers(k, size=rows)]
    return X


def blob_chunks(rows: int, columns: int, k: int, spread: float) -> Iterator[np.ndarray]:
    """float32 blobs a million rows at a time, for data that is never held whole."""
    for first in range(0, rows, 1_000_000):
        yield blobs(min(rows - first, 1_000_000), columns, k, "float32", spread, seed=first + 1)


def write(path: Path, chunks: Iterable[np.ndarray], rows: int) -> Path:
    """Save `rows` rows in the format that the suffix names, a chunk at a time."""
    import pyarrow as pa
    from pyarrow import csv, parquet

    writers = {".parquet": parquet.ParquetWriter, ".arrow": pa.ipc.new_file, ".csv": csv.CSVWriter}
    first = next(chunks := iter(chunks))
    if path.suffix == ".npy":
        header = np.lib.format.header_data_from_array_1_0(first) | {"shape": (rows, len(first.T))}
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(chunk.data for chunk in chain([first], chunks))
    else:
        with writers[path.suffix](str(path), pa.table(named(first)).schema) as writer:
            for chunk in chain([first], chunks):
                writer.write_table(pa.table(named(chunk)))
    return path


def named(X: np.ndarray) -> dict[str, np.ndarray]:
    return {f"x{j}": column for j, column in enumerate(X.T)}


def ellipsoids(rows: int, columns: int, k: int) -> np.ndarray:
    """Clusters of unequal size, shape and orientation: only full covariance is right."""
    rng = np.random.default_rng(0)
    means = rng.normal(0, 3, (k, columns))
    turns = np.linalg.qr(rng.normal(size=(k, columns, columns))).Q
    factors = rng.uniform(0.5, 2, (k, columns, 1)) * turns
    labels = rng.choice(k, rows, p=rng.dirichlet(np.full(k, 10.0)))
    X = rng.standard_normal((rows, columns))
    for j in range(k):
        X[labels == j] = X[labels == j] @ factors[j] + means[j]
    return X


def profiles(levels: Sequence[int], k: int, seed: int = 0) -> list[np.ndarray]:
    """Each item's probabilities, classes x levels."""
    rng = np.random.default_rng(seed)
    return [rng.dirichlet(np.full(n, 3.0), k) for n in levels]


def answers(rows: int, levels: Sequence[int], k: int) -> np.ndarray:
    """Codes from 0, drawn from a latent class model."""
    rng = np.random.default_rng(1)
    labels = rng.integers(k, size=rows)
    codes = np.zeros((len(levels), rows), np.uint8)
    for item, profile in zip(codes, profiles(levels, k)):
        draw = rng.random(rows)
        for threshold in profile.cumsum(1).T[:-1]:
            item += draw > threshold[labels]
    return np.ascontiguousarray(codes.T)


def documents(rows: int, words: int, k: int, length: int = 20) -> Any:
    """Sparse word counts, each row from one of k topics."""
    from scipy.sparse import csr_array

    rng = np.random.default_rng(1)
    labels, drawn = rng.integers(k, size=rows), np.empty((rows, length), np.int32)
    for j, topic in enumerate(rng.dirichlet(np.ones(words), k)):
        drawn[labels == j] = rng.choice(words, ((labels == j).sum(), length), p=topic)
    cells = np.repeat(np.arange(rows, dtype=np.int32), length), drawn.ravel()
    return csr_array((np.ones(drawn.size, np.int32), cells), (rows, words))


def as_strings(codes: np.ndarray) -> Any:
    """A data frame of text whose sorted levels are in the order of the codes."""
    import pandas as pd

    names = np.array([f"answer {code}" for code in range(10)], object)
    return pd.DataFrame({f"q{j}": names[item] for j, item in enumerate(codes.T)})


def mixed_table(rows: int, k: int) -> Any:
    """A data frame of MIXED_COLUMNS."""
    import pandas as pd

    rng = np.random.default_rng(1)
    labels = rng.integers(k, size=rows)  # the first draw of `answers` too, so classes coincide
    measures = centres(4, k)[labels] + rng.standard_normal((rows, 4))
    counts = rng.poisson(rng.uniform(1, 10, (k, 4))[labels])
    columns = [*measures.T, *answers(rows, [4] * 8, k).T, *counts.T]
    names = [name for kind in MIXED_COLUMNS.values() for name in kind]
    return pd.DataFrame(dict(zip(names, columns)))


def with_holes(X: np.ndarray, share: float) -> np.ndarray:
    """Cells missing completely at random."""
    return np.where(np.random.default_rng(2).random(X.shape) < share, np.nan, X) if share else X


def dither(X: np.ndarray) -> np.ndarray:
    """Spread whole numbers over their unit interval, or fits would race to collapse on them."""
    return X + np.random.default_rng(0).uniform(-0.5, 0.5, X.shape)


def flights() -> np.ndarray:
    import pandas as pd

    columns = ["dep_delay", "arr_delay", "air_time", "distance"]
    table = pd.read_parquet(SHARED / "data/large/flights.parquet", columns=columns)
    return dither(np.ascontiguousarray(table.dropna(), float))


def gvhd() -> np.ndarray:
    return dither(np.loadtxt(SHARED / "data/csv/gvhd_control.csv", delimiter=",", skiprows=1))


def photos() -> list[np.ndarray]:
    with np.load(SHARED / "data/large/photos.npz") as archive:
        return [dither(archive[name]) for name in ("retina", "astronaut")]


def pixels(rows: int | None = None) -> np.ndarray:
    X = np.concatenate([photo.reshape(-1, 3) for photo in photos()])
    return X if rows is None else np.random.default_rng(0).choice(X, rows, replace=False)


def patches(rows: int) -> np.ndarray:
    """Grey 8 x 8 patches, half from each photo."""
    rng, parts = np.random.default_rng(0), []
    for photo in photos():
        windows = np.lib.stride_tricks.sliding_window_view(photo.mean(2), (8, 8))
        top, left = rng.integers(windows.shape[:2], size=(rows // 2, 2)).T
        parts.append(windows[top, left].reshape(-1, 64))
    return np.concatenate(parts)


def speech(rows: int | None = None) -> np.ndarray:
    """Frames of 13 cepstra with their first and second differences. The first call downloads the
    recordings from Debian."""
    if not (path := SCRATCH / "speech.npy").exists():
        subprocess.run([sys.executable, SHARED / "prototype/speech.py", path], check=True)
    X = np.load(path)
    return X if rows is None else np.random.default_rng(0).choice(X, rows, replace=False)


def fashion() -> np.ndarray:
    with np.load(SHARED / "data/large/fashion_mnist_binary.npz") as archive:
        return np.unpackbits(archive["bits"], axis=1)


def fashion_components(columns: int) -> np.ndarray:
    """Binary Fashion-MNIST on its leading principal axes."""
    X = fashion().astype(float)
    X -= X.mean(0)
    axes = np.linalg.eigh(X.T @ X).eigenvectors[:, ::-1]
    return X @ axes[:, :columns]


def word_counts() -> Any:
    from scipy.sparse import load_npz

    return load_npz(SHARED / "data/large/gcide_bow.npz").tocsr()
