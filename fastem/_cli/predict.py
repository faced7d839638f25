"""fastem predict."""

from typing import Any

import click

import fastem
from fastem._cli.command import Command
from fastem._cli.options import NAMES, given, option, reads_data, take_scan, uses_resources
from fastem._cli.progress import counted
from fastem._sources import check_writable, open_source


@click.command(cls=Command)
@click.argument("model")
@option("-o", "--output", required=True, metavar="FILE", help="A .parquet, .csv or .tsv file.")
@option("--keep", **NAMES, help="Columns to copy to the output, such as a key.")
@option("--proba", is_flag=True, help="Add each component's probability: proba_0, proba_1, ...")
@option(
    "--exact-text", is_flag=True, help="Put no apostrophe before text that looks like a formula."
)
@option(
    "--handle-unknown",
    metavar="error|missing",
    help="What to make of a level that the fit never saw.  [default: as fitted]",
)
@uses_resources
@reads_data
def predict(
    model: str, output: str, keep: list[str] | None, proba: bool, exact_text: bool, **options: Any
) -> None:
    """Give each row its likeliest component.

    Writes one row for each row of DATA, in order: `label`, the component; `score`, the log density,
    which is low for an outlier; and `n_observed`, how many cells those rest on. Columns are matched
    by name. The output appears whole or not at all.

    \b
      fastem predict model.npz trips.csv -o labels.csv --keep id
      fastem predict model.npz "trips/*.parquet" -o labels.parquet --proba
    """
    estimator, source = fastem.load(model), take_scan(options)
    check_writable(output, [model, *source.paths])
    if not hasattr(estimator, "handle_unknown"):
        del options["handle_unknown"]  # there are no levels to be unknown
    # The limits that the fit ran under were those of another run, perhaps on another machine.
    estimator.set_params(**{"n_threads": None, "memory_limit": None} | given(options))
    with counted(open_source(source, expected=estimator._restored().features.names)) as watched:
        estimator.predict_to(watched, output, keep or (), proba, exact_text)
