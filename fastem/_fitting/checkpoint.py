"""Resuming a fit from its optimisers' saved state.

A state has two parts. The best parameters and their history mean the same in every release, and
later ones must go on reading them. The rest, with which a resumed fit ends on the very same bits,
is used only by the code that wrote it.
"""

import contextlib
import hashlib
import operator
import os
import shutil
import time
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastem._engine.model import Params
from fastem._engine.rows import Meter
from fastem._fitting.optimisers import Optimiser
from fastem._fitting.preparation import Surveyed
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

VERSION = 2
_QUICK_SAVE, _PAUSE = 0.5, 10  # seconds; after a slower save, wait this many times as long
_ATTEMPTS = 5  # at writing into a folder that twin runs remove as they finish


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
        except FileNotFoundError, FileExistsError:
            if not attempts_left:
                raise
    return None


def _named(params: Params) -> dict[str, Array]:
    parts = enumerate(params.parts)
    fields = {f"{i}.{name}": array for i, part in parts for name, array in part._asdict().items()}
    return {"weights": params.weights, **fields}


def _within(entry: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    return {name.removeprefix(prefix): a for name, a in entry.items() if name.startswith(prefix)}


class Checkpoint:
    """One run's own folder, which only a run of the same call on the same rows can find."""

    def __init__(self, directory: str | os.PathLike[str], settings: Any, run: Any) -> None:
        """`run` is all else that tells runs apart, besides their rows: the seed and the start."""
        try:
            Path(directory).mkdir(parents=True, exist_ok=True)
            check_writable(Path(directory, "fastem"))
        except OSError as error:
            raise OSError(f"checkpoint={str(directory)!r} cannot be used: {error}") from None
        self._directory, self._settings, self._run = Path(directory), settings, run
        self._format_1_folder = self._directory / f"fastem-{digest_of(settings)}"
        self._next_save = 0.0

    def open(self, surveyed: Surveyed, seed: int) -> int:
        """Returns the seed of the interrupted fit if there was one, and otherwise `seed`."""
        rows, levels = surveyed.rows, [group.levels for group in surveyed.groups]
        digest = digest_of((rows.fold(_digest_partition, operator.add), rows.sizes, levels))
        name = f"fastem-{digest_of((self._settings, digest, self._run))}"
        self._path = self._directory / name / "state.npz"
        self._format_1_paths = sorted(self._format_1_folder.glob(f"{digest}-*.progress"))
        entry = read_entry(self._path)
        self._entry = entry if entry and entry["version"] == VERSION else self._from_format_1()
        self._seed = int(self._entry.get("seed", seed))
        return self._seed

    def _from_format_1(self) -> dict[str, Array]:
        """It had a file for each optimiser and release, in a folder for all runs of one call."""
        seed = read_entry(self._format_1_folder / f"{digest_of(('', 'seed'))}.npz")
        entry = {"seed": seed["arr_0"]} if seed and self._format_1_paths else {}
        records = [(p.name.split("-")[1], r) for p in self._format_1_paths if (r := read_entry(p))]
        for index, record in sorted(records, key=lambda pair: len(pair[1]["history.0"])):
            entry |= {f"{index}/{name}": array for name, array in record.items()}
        return entry

    def restore(self, optimisers: Sequence[Optimiser], meter: Meter) -> None:
        exact = self._entry.get("code") == CODE_IDENTITY
        meter.passes = int(self._entry["passes"]) if exact else meter.passes
        for index, optimiser in enumerate(optimisers):
            if saved := _within(self._entry, f"{index}/"):
                models = np.arange(len(optimiser.live)) % len(saved["weights"])
                for name, array in _named(optimiser.best).items():
                    array[:] = saved[name][models]
                histories = [saved[f"history.{m}"].tolist() for m in models]
                optimiser.go_on(histories, _within(saved, "state.") if exact else None)
        self._entry = {}

    def save(self, optimisers: Sequence[Optimiser], meter: Meter) -> None:
        if (start := time.monotonic()) < self._next_save:
            return
        entry = {
            "version": VERSION,
            "code": CODE_IDENTITY,
            "seed": str(self._seed),
            "passes": meter.passes,
        }
        for index, optimiser in enumerate(optimisers):
            own = _named(optimiser.best) | {f"state.{n}": a for n, a in optimiser.state().items()}
            own |= {
                f"history.{m}": np.array(optimiser.history(m)) for m in range(len(optimiser.live))
            }
            entry |= {f"{index}/{name}": array for name, array in own.items()}
        write_entry(self._path, entry)
        spent = time.monotonic() - start
        self._next_save = start + _PAUSE * spent * (spent > _QUICK_SAVE)

    def clear(self) -> None:
        shutil.rmtree(self._path.parent, ignore_errors=True)
        for path in self._format_1_paths:
            path.unlink(missing_ok=True)
        if self._format_1_paths and not any(self._format_1_folder.glob("*.progress")):
            shutil.rmtree(self._format_1_folder, ignore_errors=True)
