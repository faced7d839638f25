"""The same fit from every kind of data, and the command line."""

import importlib
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .. import data
from .common import MODELS, ROWS, SIZES, K, _Call

FULL = MODELS["full"]
module = importlib.import_module


def saved(X: np.ndarray, suffix: str) -> Path:
    """asv runs each benchmark in a temporary folder."""
    return data.write(Path(f"rows{suffix}"), np.array_split(X, 10), len(X))


def chunk_function(X: np.ndarray) -> Callable:
    return lambda: iter(np.array_split(X, 10))


SOURCES: dict[str, Callable[[np.ndarray], Any]] = {
    "fortran": np.asfortranarray,
    "integers": lambda X: (1000 * X).astype(np.int32),
    "lists": np.ndarray.tolist,
    "memmap": lambda X: np.load(saved(X, ".npy"), mmap_mode="r"),
    "pandas": lambda X: module("pandas").DataFrame(data.named(X)),
    "polars": lambda X: module("polars").DataFrame(data.named(X)),
    "pyarrow": lambda X: module("pyarrow").table(data.named(X)),
    "dask": lambda X: module("dask.array").from_array(X, chunks=(len(X) // 4, -1)),
    "chunks": chunk_function,
    **{suffix: partial(saved, suffix=suffix) for suffix in data.FORMATS},
}


class Sources(_Call):
    params = (list(SOURCES), SIZES)
    param_names = ("source", "size")

    def setup_cache(self) -> None:
        self.compile()

    @staticmethod
    def prepare(source: str, size: str) -> Callable:
        return partial(FULL.textbook(3).fit, SOURCES[source](FULL.rows(ROWS[size])))


COMMANDS = {
    "fit": f"fit rows.parquet -k {K} --random-state 0 -o refitted.npz",
    "predict": "predict fitted.npz rows.parquet -o predicted.parquet",
    "describe": "describe rows.parquet",
    "show": "show fitted.npz",
}


class CommandLine:
    params = (list(COMMANDS), SIZES)
    param_names = ("command", "size")
    timeout = 900
    repeat = 3

    def setup(self, command: str, size: str) -> None:
        FULL.textbook(3).fit(saved(FULL.rows(ROWS[size]), ".parquet")).save("fitted.npz")

    def time_command(self, command: str, size: str) -> None:
        arguments = [sys.executable, "-m", "fastem", *COMMANDS[command].split()]
        subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
