"""Print how many seeds solve each problem: `python -m benchmarks.quality --help`."""

import argparse

from sklearn import mixture

lazy import fastem

from . import PROBLEMS, solved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="Only the problems whose names contain one of these."
    )
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--varied", action="store_true", help="Take the other shapes in turn.")
    parser.add_argument("--peer", action="store_true", help="Run scikit-learn too, where it can.")
    options, counts = parser.parse_args(), []
    for name, problem in PROBLEMS.items():
        if options.names and not any(part in name for part in options.names):
            continue
        shapes = problem.shapes if options.varied else [{}]
        libraries = [fastem, mixture][: 1 + (options.peer and problem.has_peer)]
        ours, *theirs = (
            [
                solved(problem, library, [s], **shapes[s % len(shapes)])[0]
                for s in range(options.seeds)
            ]
            for library in libraries
        )
        counts.append(sum(ours))
        misses = [s for s, won in enumerate(ours) if not won]
        notes = [f"scikit-learn {sum(own)}" for own in theirs] + [f"missed {misses}"] * bool(misses)
        print(f"{name:28} {counts[-1]:3}", *notes, sep="   ", flush=True)
    print(f"{sum(counts)} of {len(counts) * options.seeds} solved")


if __name__ == "__main__":  # asv imports every module
    main()
