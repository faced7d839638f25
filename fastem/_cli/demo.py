"""fastem demo."""

import time

import click
import numpy as np

import fastem
from fastem._cli.command import Command
from fastem._report.text import counted, table

# Share, mean and standard deviation, in centimetres.
_TRUTH = {"women": (0.52, 162.0, 6.5), "men": (0.48, 176.0, 7.0)}
_WARM_UP_ROWS = 100_000


def _timed_fit(heights: np.ndarray) -> tuple[fastem.GaussianMixture, float]:
    start = time.perf_counter()
    model = fastem.GaussianMixture(2, random_state=0).fit(heights)
    return model, time.perf_counter() - start


@click.command(cls=Command)
@click.option(
    "--rows",
    type=click.IntRange(min=100),
    default=4_000_000,
    show_default=True,
    help="How many people to simulate.",
)
def demo(rows: int) -> None:
    """Fit millions of simulated heights.

    The heights of women and men are pooled, with nothing to say which is which. The fit recovers
    both groups, and its estimates are printed beside the truth. Nothing is downloaded or saved.
    """
    click.echo(f"Heights of {rows:,} simulated women and men, in cm, with no labels.\n")
    truth, rng = np.array(list(_TRUTH.values())), np.random.default_rng(0)
    group = rng.choice(2, (rows, 1), p=truth[:, 0])
    heights = rng.normal(truth[group, 1], truth[group, 2])
    _, preparing = _timed_fit(heights[:_WARM_UP_ROWS])
    model, fitting = _timed_fit(heights)

    means, variances = model.means_.ravel(), model.covariances_.ravel()
    found = np.column_stack([model.weights_, means, np.sqrt(variances)])[np.argsort(means)]
    lines = [["", "", "truth", "estimate"]]
    for name, true, estimated in zip(_TRUTH, truth, found):
        for who, what, *values in zip((name, "", ""), ("share", "mean", "sd"), true, estimated):
            lines.append([who, what, *(f"{value:.3f}" for value in values)])
    click.echo(table(lines, left=2))
    passes = counted(model.n_passes_, "pass")
    click.echo(f"\nThe fit took {fitting:.2f} s, in {passes} over the data.")
    click.echo(
        f"Before it, compiling or loading the kernels on a trial fit took {preparing:.2f} s."
    )
    click.echo("\nNow try your own data: fastem fit data.csv -k 1:9")
