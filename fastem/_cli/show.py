"""fastem show."""

from typing import Any

import click

import fastem
from fastem._cli.command import Command
from fastem._cli.options import NAMES
from fastem._cli.results import as_json, echo_json
from fastem._report.summary import criteria
from fastem._sources import atomic


@click.command(cls=Command)
@click.argument("model")
@as_json
@click.option("--plot", metavar="IMAGE", help="Draw the components to a .png, .svg or .pdf file.")
@click.option("--columns", **NAMES, help="The columns to draw.  [default: the most telling]")
@click.option("--trace", metavar="IMAGE", help="Draw the objective at each iteration.")
def show(
    model: str, as_json: bool, plot: str | None, columns: list[str] | None, trace: str | None
) -> None:
    """Print a saved model, or draw it.

    The summary is cut short for a large model. --json has all of it: the fitted attributes under
    their Python names, such as `means_`, with `class`, `arguments`, `aic` and `bic`.

    \b
      fastem show model.npz
      fastem show model.npz --json | jq .means_
      fastem show model.npz --plot model.png --columns km,minutes
    """
    if columns and plot is None:
        raise click.UsageError("--columns chooses what --plot draws. Add --plot model.png.")
    estimator = fastem.load(model)
    if plot is not None:
        _save(estimator.plot(columns=columns), plot, model)
    if trace is not None:
        _save(estimator.plot(kind="trace"), trace, model)
    if as_json:
        attributes = {name: value for name, value in vars(estimator).items() if name.endswith("_")}
        about = {"class": type(estimator).__name__, "arguments": estimator.get_params()}
        echo_json(about | attributes | criteria(estimator))
    else:
        click.echo(estimator.summary())


def _save(figure: Any, path: str, model: str) -> None:
    suffix = path.rpartition(".")[2].lower()
    if "." not in path or suffix not in figure.canvas.get_supported_filetypes():
        raise ValueError(
            f"Cannot tell what format to draw {path} in. End its name with .png, .svg or .pdf."
        )
    with atomic(path, [model]) as draft:
        figure.savefig(draft, format=suffix, dpi=150)
