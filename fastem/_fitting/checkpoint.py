"""Resuming a fit: a journal of the sums of every pass over all the rows.

A fit is a pure function of its data, settings and seed, so running it again asks for the same
passes in the same order, and the journal answers them without reading. Each entry is named by a
digest of the rows and of the question, so one from other data or settings is never even found.
Only the same code asks the same questions; see `handover` for what another release can use.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import operator
import os
import shutil
import zipfile
from collections.abc import Callable, Iterable, Mapping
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


@functools.cache
def code_identity() -> str:
    """A digest of all that decides a fit's path, besides its data and settings."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest_of([build_identity(), *(path.read_bytes() for path in sources)])


def read_entry(path: Path) -> dict[str, Array] | None:
    """None if it is absent or damaged."""
    damage = OSError, ValueError, EOFError, zipfile.BadZipFile, NotImplementedError, RuntimeError
    with contextlib.suppress(*damage), path.open("rb") as file, np.load(file) as entry:
        return {name: entry[name] for name in entry.files}
    return None


def write_entry(path: Path, arrays: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)  # a twin job may have finished and cleared it
    with atomic(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


class Journal:
    def __init__(self, directory: str | os.PathLike[str], settings: Any) -> None:
        self.folder = Path(directory) / f"fastem-{digest_of(settings)}"
        self.rows = self._code = ""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise type(error)(f"checkpoint={str(directory)!r} cannot be used: {error}") from None

    def seed(self, fresh: int) -> int:
        """The seed of the interrupted fit, if there was one."""
        return int(self.remembered("seed", lambda: [np.array(fresh)])[0])

    def follow(self, rows: Rows, encoding: Any) -> None:
        content = rows.fold(_digest_partition, operator.add)
        self.rows, self._code = digest_of((content, rows.sizes, encoding)), code_identity()

    def remembered(self, question: Any, answer: Callable[[], list[Array]]) -> list[Array]:
        path = self.folder / f"{digest_of((self.rows + self._code, question))}.npz"
        if entry := read_entry(path):
            return list(entry.values())
        arrays = answer()
        write_entry(path, {f"arr_{i}": array for i, array in enumerate(arrays)})
        return arrays

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
