"""Clocks that repeat a quick call many times and a slow one once."""

import itertools
import math
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

# Seconds to spend on repeats of one measurement. `--patience` sets it for the workers.
PATIENCE = float(os.environ.get("FASTEM_BENCH_PATIENCE", 3))
RSS_BYTES = 1 if sys.platform == "darwin" else 1024


def timed(call: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    result = call(*args)
    return time.perf_counter() - began, result


def best_time(call: Callable[[], Any], patience: float = PATIENCE) -> tuple[float, Any]:
    """The quickest of as many calls as fit in `patience`, and the first one's result."""
    deadline = time.perf_counter() + patience
    best, result = timed(call)
    while time.perf_counter() + best < deadline:
        best = min(best, timed(call)[0])
    return best, result


def per_iteration(fit: Callable[[int], Any], extra: int | None = None) -> tuple[float, Any]:
    """The slope between a fit of one iteration and one of `extra` more; and the short fit.

    One slow short fit would flatten the slope, so both are run thrice unless they are very long.
    """
    began = time.perf_counter()
    short, result = timed(fit, 1)
    least = 3 if short < 2 * PATIENCE else 1
    fixed, extra = extra, extra or max(least, min(20, math.ceil(PATIENCE / 2 / short)))
    long = timed(fit, 1 + extra)[0]
    if not fixed and long < 3 * short < PATIENCE:  # or the set-up's noise would drown an iteration
        extra *= 5
        long = timed(fit, 1 + extra)[0]
    for rounds in itertools.count(1):
        short = min(short, timed(fit, 1)[0])
        if long > short and time.perf_counter() - began > PATIENCE * (8 if rounds < 3 else 1):
            break
        long = min(long, timed(fit, 1 + extra)[0])
    return (long - short) / extra, result


def ran(done: int, asked: int) -> None:
    if done != asked:
        raise RuntimeError(f"ran {done} of {asked} iterations, which would falsify the slope")


def refit(model: Any, X: Any, iterations: int) -> Any:
    """Fit an estimator in scikit-learn's style for exactly so many iterations."""
    ran(model.set_params(max_iter=iterations).fit(X).n_iter_, iterations)
    return model


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_BYTES / 1e6


def command_cost(*arguments: object) -> tuple[float, float]:
    """Seconds and peak resident megabytes of `python ARGUMENTS`."""
    # A child's peak starts from its parent's, so a small process in between launches it.
    launcher = (
        "import resource, subprocess, sys\n"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)\n"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", launcher, sys.executable, *map(str, arguments)]
    seconds, peak = timed(subprocess.check_output, command)
    return seconds, int(peak) * RSS_BYTES / 1e6
