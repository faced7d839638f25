"""fastem fit."""

import sys
from functools import partial
from typing import Any

import click

import fastem
from fastem._cli.command import Command, flag
from fastem._cli.options import (
    NAMES,
    component_counts,
    given,
    groups,
    json_or_word,
    option,
    reads_data,
    take_scan,
    uses_resources,
)
from fastem._estimators import saving
from fastem._estimators.selection import CRITERIA
from fastem._report.summary import ranking
from fastem._sources import Scan, check_writable
from fastem._sources.files import is_data_file

_FAMILIES = {
    "gaussian": fastem.GaussianMixture,
    "categorical": fastem.CategoricalMixture,
    "multinomial": fastem.MultinomialMixture,
}
_KINDS = {"gaussian", "categorical", "poisson", "families"}
_MIXED = "--gaussian, --categorical, --poisson and --group"
_SELECTABLE = ["n_components", "covariance_type"]

_model = partial(option, section="The model")
_search = partial(option, section="The algorithm")
_running = partial(option, section="Running")
_start = partial(option, section="Starting values", type=json_or_word, metavar="JSON")


@click.command(cls=Command)
@option(
    "-k",
    "--n-components",
    type=component_counts,
    metavar="K",
    help="How many components: 3, or 1:9 or 2,4,8 to select the best.  [default: 1]",
)
@option("-o", "--output", metavar="MODEL.npz", help="Save the model, for predict and show.")
@option("--criterion", type=click.Choice(CRITERIA), help="What selects.  [default: bic]")
@option("--weights", "--sample-weight", metavar="COLUMN", help="Each row's weight.")
@option("--labels", metavar="COLUMN", help="Each row's known component from 0, or -1 if unknown.")
@_model(
    "--family",
    type=click.Choice(list(_FAMILIES)),
    help="Whether the columns are measurements, categories or counts.  [default: gaussian]",
)
@_model("--gaussian", **NAMES, help="For mixed columns: the measurements.")
@_model("--categorical", **NAMES, help="For mixed columns: the categories.")
@_model("--poisson", **NAMES, help="For mixed columns: the counts.")
@_model(
    "--group",
    "--families",
    "families",
    type=(str, str),
    multiple=True,
    callback=groups,
    metavar="FAMILY A,B",
    help='For mixed columns: any group, such as NegativeBinomial visits or "Binomial(10)" a,b.',
)
@_model(
    "--covariance-type",
    **NAMES,
    help="full, tied, diag, spherical or an mclust name such as VEV. A list selects the best.  "
    "[default: full]",
)
@_model("--reg-covar", type=float, help="Add this to every variance.")
@_model(
    "--variance-floor", type=json_or_word, metavar="JSON", help="One floor, or one for each column."
)
@_model("--alpha", type=float, help="Pseudo-count for categories and counts; 0 is the exact MLE.")
@_model(
    "--prior",
    type=json_or_word,
    metavar="JSON",
    help='A conjugate prior: "default", "mclust", or its values.',
)
@_model(
    "--handle-unknown",
    metavar="error|missing",
    help="What predict makes of a level that the fit never saw.  [default: error]",
)
@_model(
    "--weight-kind",
    metavar="KIND",
    help="frequency (copies of the row) or sampling (survey weights).  "
    "[default: frequency if all are whole and the least is 1]",
)
@_search(
    "--algorithm",
    metavar="auto|em|hard",
    help="Accelerated EM, textbook EM, or one component to a row.  [default: auto]",
)
@_search("--tol", type=float, help="Stop when less is left to gain per row.  [default: 1e-6]")
@_search("--max-iter", type=int, metavar="N", help="The most iterations.  [default: 1000]")
@_search("--n-init", type=json_or_word, metavar="N", help="Starts to try.  [default: a search]")
@_search("--init-params", metavar="NAME", help="kmeans, k-means++, random_from_data or random.")
@_search("--random-state", "--seed", type=int, metavar="N", help="Makes the fit repeatable.")
@_start("--weights-init", help="Such as '[0.5, 0.5]'.")
@_start("--means-init", help="One list for each component, such as '[[160], [180]]'.")
@_start("--precisions-init", help="Inverse covariances, in the covariance type's shape.")
@_start("--probabilities-init", help="Components by levels, for each column; or by count columns.")
@_start("--rates-init", help="Components by Poisson columns.")
@option("--fixed", section="Starting values", **NAMES, help="Hold these there, such as means.")
@_start("--warm-start", type=str, metavar="MODEL.npz", help="Go on from a saved model.")
@uses_resources
@_running("--checkpoint", metavar="FOLDER", help="Keep state there; the same command resumes.")
@_running(
    "--verbose",
    type=int,
    metavar="N",
    help="0 is quiet, 1 shows progress, 2 also logs iterations.  [default: 1 on a terminal]",
)
@_running("--verbose-interval", type=int, metavar="N", help="Iterations to a line of that log.")
@reads_data
def fit(
    output: str | None,
    criterion: str | None,
    weights: str | None,
    labels: str | None,
    family: str | None,
    warm_start: str | None,
    **options: Any,
) -> None:
    """Fit a mixture, and print its summary.

    DATA is one or more CSV, Parquet, Arrow or .npy files, or quoted globs, read as one table that
    need not fit in memory. Rows with missing values are used too.

    \b
      fastem fit trips.csv --columns km,minutes -k 3 -o model.npz
      fastem fit "trips/*.parquet" -k 1:9 --covariance-type full,diag
      fastem fit survey.csv --family categorical -k 4 --weights weight
      fastem fit shop.csv --gaussian age,spend --categorical city --poisson visits -k 5
    """
    source, arguments = take_scan(options), given(options)
    inputs = [*source.paths, *filter(None, [warm_start])]
    if output is not None:
        _check_output(output, inputs)
    if source.columns and arguments.keys() & _KINDS:
        raise click.UsageError(f"{_MIXED} replace --columns.")
    model = _estimator(family, warm_start, arguments)
    lists = {name: arguments.pop(name) for name in _SELECTABLE if name in arguments}
    model.set_params(**{"verbose": int(sys.stderr.isatty())} | arguments)
    model.set_params(**{name: values[0] for name, values in lists.items()})
    if any(len(values) > 1 for values in lists.values()):
        if labels or warm_start:
            raise click.UsageError("--labels and --warm-start need one model, not a selection.")
        model, report = _select(model, source, criterion or "bic", weights, lists)
    else:
        report = model.fit(source, sample_weight=weights, labels=labels).summary()
    if output is not None:
        saving.save(model.set_params(verbose=0, warm_start=False), output, inputs)
    click.echo(report)


def _check_output(output: str, inputs: list[Any]) -> None:
    check_writable(output, inputs)
    # `-o *.csv`, or a forgotten name, would otherwise put a model in place of a data file.
    if is_data_file(output):
        raise ValueError(f"{output} is named like a data file. End a model's name with .npz.")


def _estimator(family: str | None, warm_start: str | None, arguments: dict[str, Any]) -> Any:
    """An estimator that takes all of `arguments`."""
    mixed = arguments.keys() & _KINDS
    if mixed and family:
        raise click.UsageError(f"{_MIXED} replace --family.")
    kind: Any = fastem.Mixture if mixed else _FAMILIES[family or "gaussian"]
    model = fastem.load(warm_start).set_params(warm_start=True) if warm_start else kind()
    if (mixed or family) and type(model) is not kind:
        raise click.UsageError(f"{warm_start} holds a {type(model).__name__}, not this family.")
    for name in sorted(arguments.keys() - model.get_params().keys()):
        raise click.UsageError(
            f"{flag(name)} does not apply to a {type(model).__name__}. Drop it, or change --family."
        )
    return model


def _select(
    model: Any, source: Scan, criterion: str, weights: str | None, lists: dict[str, Any]
) -> tuple[Any, str]:
    lists = {"n_components": [model.n_components]} | lists
    selection = fastem.select(model, source, criterion, weights, **lists)
    return selection.best_, f"{ranking(selection)}\n\n{selection.best_.summary()}"
