"""Draw the Gaussian race for the docs: `python -m benchmarks.race.chart RESULTS.json OUT.png`."""

import sys
from pathlib import Path

from matplotlib.figure import Figure

from ..cases import GAUSSIAN
from . import store
from .tables import fastest_peer


def main(results: str, out: str) -> None:
    stored, cases = store.read(Path(results))["gaussian"], [repr(case) for case in GAUSSIAN]
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    axes = figure.subplots()
    for row, case in enumerate(cases):
        times, peer = stored[case], fastest_peer(stored[case])
        lead = times[peer]["seconds"] / times["fastem"]["seconds"]
        bars = axes.barh(row, lead, color="#0072b2" if "float64" in case else "#56b4e9")
        axes.bar_label(bars, [f"{lead:.1f}x {peer}"], padding=4, fontsize=9)
    axes.set_yticks(range(len(cases)), cases)
    axes.set(
        xlabel="times as fast as the fastest peer, per EM iteration",
        xlim=(0, 1.25 * axes.get_xlim()[1]),
    )
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(out, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
