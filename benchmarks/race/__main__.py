"""Race fastem against its peers, each in its own process, and print Markdown tables."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from .. import data
from . import store
from .tables import (
    Case,
    Results,
    Table,
    evaluate,
    fastest_peer,
    is_peer,
    is_sound,
    markdown,
    remarks,
)
from .worker import tables

SUITES = ["gaussian", "converged", "threads", "hosts", "categorical", "defaults", "large"]
SUITES += ["counts", "features", "files", "reading", "startup", "wide"]
OWN_ENVIRONMENT = {"pomegranate", "TorchGMM", "gmmx", "StepMix"}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="+", choices=SUITES, metavar="SUITE", help=", ".join(SUITES))
    add("--results", type=Path, default=data.SCRATCH / "race.json", help="measurements, as JSON")
    add("--only", action="append", metavar="CONTENDER", help="run only names that start so")
    add("--case", action="append", metavar="TEXT", help="only cases whose name has this text")
    add("--fastest", action="store_true", help="of the peers, rerun only each case's fastest")
    add("--resume", action="store_true", help="run only what is absent, failed or disturbed")
    add("--report", action="store_true", help="run nothing; print the stored measurements")
    add("--patience", type=float, default=3, help="seconds of repeats for a measurement")
    add("--peer-python", default=sys.executable, help="has benchmarks/requirements.txt installed")
    return parser.parse_args()


def entrants(case: Case, earlier: Results, options: argparse.Namespace) -> list[str]:
    names = [name for name in case.contenders if name.startswith(tuple(options.only or [""]))]
    if options.resume:
        names = [name for name in names if name not in earlier or not is_sound(earlier[name])]
    if options.fastest and (fastest := evaluate(fastest_peer, earlier)):
        return [name for name in names if name == fastest or not is_peer(name)]
    return names


def launch(suite: str, contender: str, cases: list[str], options: argparse.Namespace) -> None:
    python = options.peer_python if contender in OWN_ENVIRONMENT else sys.executable
    results = options.results.resolve()
    command = [os.path.abspath(python), "-um", "benchmarks.race.worker", results, suite, contender]
    environment = os.environ | {"FASTEM_BENCH_PATIENCE": str(options.patience)}
    began, others = time.perf_counter(), others_cpu_seconds()
    worker = subprocess.run([*command, *cases], cwd=data.ROOT, env=environment, stdout=sys.stderr)
    load = (others_cpu_seconds() - others) / (time.perf_counter() - began)
    stored = store.read(results).get(suite, {})
    for case in cases:
        crash = {"problem": "failed", "reason": f"exit status {worker.returncode}"}
        result = crash if worker.returncode else {"load": load} | stored[case][contender]
        store.record(results, suite, case, contender, result)


def others_cpu_seconds() -> float:
    """Processor time that this machine has spent on anything but the race."""
    machine = psutil.cpu_times()
    return machine.user + machine.nice + machine.system - sum(os.times()[:4])


def run(suite: str, table: Table, cases: list[Case], options: argparse.Namespace) -> None:
    earlier = store.read(options.results).get(suite, {})
    for batch in [cases] if table.one_process else [[case] for case in cases]:
        jobs: dict[str, list[str]] = {}
        for case in batch:
            for contender in entrants(case, earlier.get(case.name, {}), options):
                jobs.setdefault(contender, []).append(case.name)
        for contender, names in jobs.items():
            launch(suite, contender, names, options)


def report(table: Table, cases: list[Case], stored: dict[str, Results]) -> bool:
    """Print a table; say whether everything that ran worked and agreed."""
    notes = [note for case in cases for note in remarks(case, stored.get(case.name, {}))]
    print(markdown(table, cases, stored), *(f"- {note}" for note in notes), sep="\n", flush=True)
    print()
    return all(note.startswith(("skipped", "disturbed")) for note in notes)


def main() -> int:
    options, sound = parse(), []
    data.SCRATCH.mkdir(parents=True, exist_ok=True)
    for suite in options.suites:
        for table in tables(suite):
            cases = [c for c in table.cases if any(t in c.name for t in options.case or [""])]
            if not cases:
                continue
            if not options.report:
                run(suite, table, cases, options)
            sound.append(report(table, cases, store.read(options.results).get(suite, {})))
    if not sound:
        sys.exit(f"No case has any of {options.case} in its name; --report lists the cases.")
    return 0 if all(sound) else 1


if __name__ == "__main__":
    sys.exit(main())
