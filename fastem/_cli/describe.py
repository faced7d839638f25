"""fastem describe."""

import math
from typing import Any

import click
import numpy as np

import fastem
from fastem._cli.command import Command
from fastem._cli.options import NAMES, option, reads_data, take_scan, uses_resources
from fastem._cli.progress import counted
from fastem._cli.results import as_json, echo_json
from fastem._engine.encoding import check_range
from fastem._estimators.arguments import thread_count
from fastem._estimators.columns import column_or_values, free_columns
from fastem._report.description import description
from fastem._sources import Budget, Coded, Request, Source, open_source
from fastem._types import Array
from fastem.families.categorical.packing import MOST_LEVELS


class _Column:
    """One column's running statistics, over its observed values."""

    def __init__(self, categorical: bool, n_threads: int | None) -> None:
        self.categorical, self.observed, self.missing = categorical, 0.0, 0.0
        self.numbers = fastem.GaussianStats(n_threads=n_threads)
        self.levels: fastem.CategoricalStats | None = fastem.CategoricalStats()

    def add_numbers(self, values: Array, weights: Array | None) -> None:
        seen = ~np.isnan(values)
        self.missing += np.count_nonzero(~seen) if weights is None else weights[~seen].sum()
        if weights is not None:
            seen &= weights > 0
            weights = weights[seen]
        self.numbers.update(values[seen].astype(np.float64, copy=False)[:, None], weights)

    def add_levels(self, column: Coded, weights: Array | None) -> None:
        codes, levels, _ = column
        counts = np.bincount(np.add(codes, 1, dtype=np.intp), weights, len(levels) + 1)
        self.missing += counts[0]
        if not (used := counts[1:] > 0).any():
            return
        levels, counts = levels[used], counts[1:][used]
        if levels.dtype.kind in "iuf" and not self.categorical:
            self.add_numbers(levels, counts)  # the first rows were empty, and so hid the type
            return
        self.observed += counts.sum()
        if self.levels is None or len(levels) > MOST_LEVELS:
            self.levels = None  # an identifier, whose counts would grow with the rows
        elif len(self.levels.update(levels[:, None], counts).categories[0]) > MOST_LEVELS:
            self.levels = None

    def record(self) -> dict[str, Any]:
        count = self.numbers.count or self.observed
        kind = "numeric" if self.numbers.count else "categorical" if count else "empty"
        record = {"kind": kind, "count": _whole(count), "missing": _whole(self.missing)}
        if kind == "numeric":
            error = self.numbers.standard_error[0] if count > 1 else math.nan
            record |= {
                "mean": self.numbers.mean[0],
                "standard_error": error,
                "sd": math.sqrt(self.numbers.covariance(1)[0, 0]) if count > 1 else math.nan,
                "mle_variance": self.numbers.covariance()[0, 0],
            }
        elif kind == "categorical" and self.levels is None:
            record |= {"kind": "identifier", "levels_exceed": MOST_LEVELS}
        elif kind == "categorical" and self.levels:
            record |= {
                "categories": self.levels.categories[0],
                "counts": [_whole(n) for n in self.levels.counts[0]],
                "probabilities": self.levels.probabilities()[0],
                "standard_error": self.levels.standard_error[0],
            }
        return record


def _whole(count: float) -> float:
    return int(count) if float(count).is_integer() else count


def _read(
    source: Source, forced: set[int], weights: int | None, budget: Budget, n_threads: int | None
) -> dict[str, Any]:
    chosen = dict.fromkeys([*free_columns(source, [weights]), *sorted(forced)])
    columns = {c: _Column(c in forced, n_threads) for c in chosen}
    numeric = {c: source.numeric(c) and c not in forced for c in columns}
    numbers, others = (tuple(c for c in columns if numeric[c] == so) for so in (True, False))
    n_rows = 0
    for chunk in source.read(Request(numbers, others, weights=weights), budget):
        n_rows += chunk.size
        check_range(chunk, source, numbers, None)
        for c, values in zip(numbers, () if chunk.numbers is None else chunk.numbers.T):
            columns[c].add_numbers(values, chunk.weights)
        for c, coded in zip(others, chunk.categories or ()):
            columns[c].add_levels(coded, chunk.weights)
    names = source.names or range(source.n_columns)
    return {"rows": n_rows, "columns": [{"name": names[c]} | columns[c].record() for c in columns]}


@click.command(cls=Command)
@as_json
@option("--categorical", **NAMES, help="Columns of numbers that are really codes.")
@option("--weights", metavar="COLUMN", help="How many times each row counts.")
@uses_resources
@reads_data
def describe(
    as_json: bool,
    categorical: list[str] | None,
    weights: str | None,
    n_threads: int | None,
    memory_limit: str | None,
    **options: Any,
) -> None:
    """Estimate each column on its own, in one read.

    Columns of numbers get their mean, its standard error, and their standard deviation. Others get
    each level's proportion and its standard error. Missing values are counted and left out.

    \b
      fastem describe trips.csv
      fastem describe "survey/*.parquet" --categorical q1,q2 --json
    """
    with counted(open_source(take_scan(options))) as source:
        forced, budget = (
            set(map(source.position, categorical or ())),
            Budget(memory_limit, thread_count(n_threads)),
        )
        result = _read(source, forced, column_or_values(source, weights), budget, n_threads)
    if as_json:
        echo_json(result)
    else:
        click.echo(description(result))
