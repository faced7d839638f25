"""Resuming a fit: a journal of the sums of every pass over all the rows.

A fit is a pure function of its data, settings and seed, so running it again asks for the same
passes in the same order, and the journal answers them without reading. Each entry is named by a
digest of the rows and of the question, so one from other data or settings is never even found.
"""

from __future__ import annotations

import contextlib
import hashlib
import operator
import os
import shutil
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from fastem._fitting.rows import Rows
from fastem._kernels.runtime.cache import build_identity
from fastem._sources import atomic
from fastem._sources.batch import Batch, Ragged, in_multiples
from fastem._types import Array


def _absorb(digest: Any, value: Any) -> None:
    if isinstance(value, Ragged):
        matrix = value.matrix()
        value = [array.astype(np.float64) for array in (matrix.indptr, matrix.indices, matrix.data)]
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, tuple | list):
        for item in (len(value), *value):
            _absorb(digest, item)
    elif isinstance(value, np.ndarray):
        digest.update(f"{value.dtype}{value.shape}".encode())
        digest.update(np.ascontiguousarray(value))
    else:
        digest.update(repr(value).encode())


def digest_of(value: Any) -> str:
    digest = hashlib.sha256()
    _absorb(digest, value)
    return digest.hexdigest()[:32]


def _digest_partition(batches: Iterable[Batch], partition: int) -> list[str]:
    return [digest_of([digest_of(batch) for batch in in_multiples(batches, 8192, 8192)])]


class Journal:
    def __init__(self, directory: str | os.PathLike[str], settings: Any) -> None:
        self._folder = Path(directory) / f"fastem-{digest_of(settings)}"
        self._rows = ""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise type(error)(f"checkpoint={str(directory)!r} cannot be used: {error}") from None

    def seed(self, fresh: int) -> int:
        """The seed of the interrupted fit, if there was one."""
        return int(self.remembered("seed", lambda: [np.array(fresh)])[0])

    def follow(self, rows: Rows, encoding: Any) -> None:
        content = rows.fold(_digest_partition, operator.add)
        self._rows = digest_of((content, rows.sizes, encoding, build_identity()))

    def remembered(self, question: Any, answer: Callable[[], list[Array]]) -> list[Array]:
        path = self._folder / f"{digest_of((self._rows, question))}.npz"
        damage = (
            OSError,
            ValueError,
            EOFError,
            zipfile.BadZipFile,
            NotImplementedError,
            RuntimeError,
        )
        with contextlib.suppress(*damage), path.open("rb") as file, np.load(file) as entry:
            return [entry[name] for name in entry.files]
        arrays = answer()
        self._folder.mkdir(
            parents=True, exist_ok=True
        )  # a twin job may have finished and cleared it
        with atomic(path) as draft:
            np.savez(draft, *arrays)
        return arrays

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
