"""One contender's process: `python -m benchmarks.race.worker RESULTS SUITE CONTENDER CASE...`."""

import importlib
import sys
import traceback
import warnings
from pathlib import Path

from . import store
from .tables import Case, Measurement, Table, duration


def tables(suite: str) -> list[Table]:
    return importlib.import_module(f"benchmarks.race.{suite}").TABLES


def measure(case: Case, contender: str) -> Measurement:
    try:
        return case.contenders[contender]()
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError) and not contender.startswith("fastem")
        if not absent:
            traceback.print_exc()
        reason = f"{type(error).__name__}: {error}".splitlines()[0][:200]
        return {"problem": "skipped" if absent else "failed", "reason": reason}


def main(results: str, suite: str, contender: str, *names: str) -> None:
    warnings.simplefilter("ignore")  # fits are stopped short on purpose
    cases = {case.name: case for table in tables(suite) for case in table.cases}
    for name in names:
        result = measure(cases[name], contender)
        store.record(Path(results), suite, name, contender, result)
        print(f"{name}: {contender}: {result.get('problem') or duration(result['seconds'])}")


if __name__ == "__main__":
    main(*sys.argv[1:])
