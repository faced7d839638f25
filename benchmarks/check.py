"""Run every asv benchmark once on tiny data, timing nothing: `python -m benchmarks.check`.

`asv run --quick` would start hundreds of processes; this takes one.
"""

import contextlib
import importlib
import inspect
import os
import pkgutil
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Iterator

from . import data, suite
from .race.__main__ import SUITES
from .race.worker import tables
from .suite.common import rehearsals

KINDS = ("time_", "timeraw_", "peakmem_", "track_")


def benchmarks() -> Iterator[type]:
    for found in pkgutil.iter_modules(suite.__path__, f"{suite.__name__}."):
        for name, kind in inspect.getmembers(importlib.import_module(found.name), inspect.isclass):
            if not name.startswith("_") and any(m.startswith(KINDS) for m in dir(kind)):
                yield kind


def rehearse(kind: type, parameters: tuple) -> None:
    benchmark = kind()
    if hasattr(benchmark, "setup"):
        benchmark.setup(*parameters)
    for name in dir(benchmark):
        if name == "time_call":
            continue  # `setup` has made this very call
        if name.startswith(("time_", "timeraw_", "track_")):
            value = getattr(benchmark, name)(*parameters)
            if name.startswith("track_") and not value > 0:
                raise ValueError(f"{name} gave {value}, but asv compares only positive values")


def main() -> int:
    subprocess.run(
        [sys.executable, "-m", "asv", "check", "-E", "existing"], cwd=data.ROOT, check=True
    )
    warnings.simplefilter("ignore")
    os.environ["MPLBACKEND"] = "agg"
    os.environ["PYTHONPATH"] = str(data.ROOT)  # for the child processes, which start elsewhere
    runs, failures = [(kind, p) for kind in benchmarks() for p in rehearsals(kind)], 0
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for kind, parameters in runs:
            try:
                rehearse(kind, parameters)
            except Exception:
                failures += 1
                print(f"{kind.__name__}{parameters} failed:\n{traceback.format_exc(limit=-2)}")
    cases = sum(len(table.cases) for name in SUITES for table in tables(name))
    print(f"{len(runs) - failures} of {len(runs)} benchmarks ran; the race lists {cases} cases.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
