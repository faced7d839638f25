"""A whole process that imports the library and fits 1,000 rows."""

import os
import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory

from ..cases import FIRST_ROWS, first_fit
from .tables import Case, Measurement, Table, cost, field, took
from .timing import PATIENCE, best_time, timed


def process(program: str, **environment: str) -> str:
    """Run a program, and return its messages."""
    command, settings = [sys.executable, "-c", program], os.environ | environment
    return subprocess.run(command, env=settings, check=True, capture_output=True, text=True).stderr


def cold(program: str) -> Measurement:
    with TemporaryDirectory() as cache:
        run = partial(process, program, NUMBA_CACHE_DIR=cache)
        (seconds, messages), (again, _) = timed(run), timed(run)
    return {"seconds": seconds, "compiling": seconds - again, "says so": "compiling" in messages}


def warm(program: str) -> Measurement:
    process(program)
    return {"seconds": best_time(partial(process, program), 3 * PATIENCE)[0]}


WARM = {
    "fastem": partial(warm, first_fit()),
    "scikit-learn": partial(warm, first_fit(module="sklearn.mixture")),
}
TABLES = [
    Table(
        "The first fit ever",
        [Case(f"cold: {name}", {"fastem": partial(cold, first_fit(name))}) for name in FIRST_ROWS],
        {
            "process": took("fastem"),
            "compiling, s": field("fastem", "compiling", ".1f"),
            "says so": field("fastem", "says so"),
        },
    ),
    Table("A later process, against scikit-learn's", [Case("warm", WARM)], cost("scikit-learn")),
]
