"""Resuming a fit that another release, or another kind of processor, left unfinished.

Its arithmetic differs, so its journal answers none of our questions. But beside the journal each
run keeps its latest parameters and history, in a form that later releases must go on reading.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from fastem._families.model import Params
from fastem._fitting.checkpoint import (
    CODE_IDENTITY,
    Journal,
    digest_of_rows,
    read_entry,
    write_entry,
)
from fastem._fitting.em import Run
from fastem._types import Array

VERSION = 1
Watch = Callable[[Run], None]


def _named(params: Params) -> dict[str, Array]:
    parts = enumerate(params.parts)
    fields = {f"{i}.{name}": array for i, part in parts for name, array in part._asdict().items()}
    return {"weights": params.weights, **fields}


def _path(journal: Journal, index: int, code: str) -> Path:
    return journal.folder / f"{index}-{code}.progress"


def _record(run: Run, path: Path) -> None:
    histories = {f"history.{m}": np.array(run.history(m)) for m in range(len(run.live))}
    write_entry(path, {"version": VERSION, **_named(run.kept), **histories})


def _take_over(run: Run, journal: Journal, index: int) -> None:
    """Our own records are passed over, so that a second interruption finds the same start."""
    found = set(journal.folder.glob(_path(journal, index, "*").name))
    found.update(path for path in journal.inherited if path.name.split("-")[1] == str(index))
    entries = map(read_entry, sorted(found - {_path(journal, index, CODE_IDENTITY)}))
    readable = [entry for entry in entries if entry and entry["version"] == VERSION]
    if not readable:
        return
    saved = max(readable, key=lambda entry: len(entry["history.0"]))
    models = np.arange(len(run.live)) % len(saved["weights"])
    for name, array in _named(run.kept).items():
        array[:] = saved[name][models]
    run.go_on_from_kept([saved[f"history.{m}"].tolist() for m in models])


def handed_over(runs: Sequence[Run], journal: Journal | None, watch: Watch | None) -> Watch | None:
    """Move new `runs` on to where other code left them. Returns `watch`, made to record them."""
    if journal is None:
        return watch
    if journal.format_1_folder.exists():
        rows = digest_of_rows(runs[0].rows, runs[0].model.families)
        journal.inherited = list(journal.format_1_folder.glob(f"{rows}-*.progress"))
    for index, run in enumerate(runs):
        _take_over(run, journal, index)

    def record(run: Run) -> None:
        _record(run, _path(journal, runs.index(run), CODE_IDENTITY))
        if watch:
            watch(run)

    return record
