"""Resuming a fit: a journal of the sums of every pass over all the rows.

A fit is a pure function of its data, settings and seed, so running it again asks for the same
passes in the same order, and the journal answers them without reading. Each entry is named by a
digest of the rows and of the question, so one from other data or settings is never even found.
Only the same code asks the same questions; see `handover` for what another release can use.
"""

from __future__ import annotations

import contextlib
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
from fastem._kernels.runtime.cache import BUILD_IDENTITY
from fastem._sources import atomic, check_writable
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


_SOURCES = sorted(Path(__file__).parents[1].rglob("*.py"))
CODE_IDENTITY = digest_of([BUILD_IDENTITY, *(path.read_bytes() for path in _SOURCES)])
"""A digest of all that decides a fit's path, besides its data and settings."""

_ATTEMPTS = 5  # at writing into a folder that twin runs remove as they finish


def digest_of_rows(rows: Rows, families: Iterable[Any]) -> str:
    levels = [getattr(family, "levels", ()) for family in families]
    return digest_of((rows.fold(_digest_partition, operator.add), rows.sizes, levels))


def read_entry(path: Path) -> dict[str, Array] | None:
    """None if it is absent or damaged."""
    damage = OSError, ValueError, EOFError, zipfile.BadZipFile, NotImplementedError, RuntimeError
    with contextlib.suppress(*damage), path.open("rb") as file, np.load(file) as entry:
        return {name: entry[name] for name in entry.files}
    return None


def write_entry(path: Path, arrays: Mapping[str, Any]) -> None:
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic(path) as draft, draft.open("wb") as file:
                return np.savez(file, **arrays)
        except (FileNotFoundError, FileExistsError):
            if not attempts_left:
                raise
    return None


def check_folder(directory: str | os.PathLike[str]) -> None:
    try:
        Path(directory).mkdir(parents=True, exist_ok=True)
        check_writable(Path(directory, "fastem"))
    except OSError as error:
        raise OSError(f"checkpoint={str(directory)!r} cannot be used: {error}") from None


class Journal:
    """One run's own folder, which only a run of the same call on the same rows can find."""

    def __init__(self, directory: str | os.PathLike[str], settings: Any, run: Any) -> None:
        """`run` is all else that tells runs apart: the rows, the seed and the start."""
        self.folder = Path(directory) / f"fastem-{digest_of((settings, run))}"
        self.format_1_folder = Path(directory) / f"fastem-{digest_of(settings)}"
        self.inherited: list[Path] = []
        """This run's files in `format_1_folder`, which all runs with these settings shared."""

    def seed(self, fresh: int) -> int:
        """The seed of the interrupted fit, if there was one."""
        inherited = read_entry(self.format_1_folder / f"{digest_of(('', 'seed'))}.npz")
        fresh = int(inherited["arr_0"]) if inherited else fresh
        return int(self._entry("seed", lambda: [np.array(fresh)])[0])

    def remembered(self, question: Any, answer: Callable[[], list[Array]]) -> list[Array]:
        return self._entry(digest_of((CODE_IDENTITY, question)), answer)

    def _entry(self, name: str, make: Callable[[], list[Array]]) -> list[Array]:
        path = self.folder / f"{name}.npz"
        if entry := read_entry(path):
            return list(entry.values())
        arrays = make()
        write_entry(path, {f"arr_{i}": array for i, array in enumerate(arrays)})
        return arrays

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        for path in self.inherited:
            path.unlink(missing_ok=True)
        if self.inherited and not any(self.format_1_folder.glob("*.progress")):
            shutil.rmtree(self.format_1_folder, ignore_errors=True)
