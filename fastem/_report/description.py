"""What `fastem describe` found, as text."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastem._report.text import amount, counted, label, number, table
from fastem._report.view import largest

_LEVELS = 12  # the most that are shown
Record = dict[str, Any]


def description(result: Record) -> str:
    columns = result["columns"]
    numeric = [_numeric_row(column) for column in columns if column["kind"] == "numeric"]
    others = [row for c in columns if c["kind"] != "numeric" for row in _categorical_rows(c)]
    parts = [f"{counted(result['rows'], 'row')}, {counted(len(columns), 'column')}"]
    if numeric:
        parts.append(table([["column", "count", "missing", "mean", "std. error", "sd"], *numeric]))
    if others:
        header = ["column", "level", "count", "missing", "proportion", "std. error"]
        parts.append(table([header, *others], left=2))
    return "\n\n".join(parts)


def _numeric_row(column: Record) -> list[str]:
    error = column["standard_error"]
    sizes = amount(column["count"]), amount(column["missing"])
    mean = number(column["mean"], error) if error > 0 else f"{column['mean']:,.15g}"
    return [label(column["name"]), *sizes, mean, number(error), number(column["sd"])]


def _categorical_rows(column: Record) -> Iterator[list[str]]:
    counts = np.asarray(column.get("counts", ()))
    unique = len(counts) > _LEVELS and counts.max() == 1
    if column["kind"] == "identifier":
        about = f"over {column['levels_exceed']:,} levels"
    else:
        about = "all different" if unique else counted(len(counts), "level")
    sizes = amount(column["count"]), amount(column["missing"])
    yield [label(column["name"]), f"({about})", *sizes, "", ""]
    shown = () if unique else largest(counts, _LEVELS if len(counts) <= _LEVELS else 5)
    for i in shown:
        figures = (f"{column[name][i]:.4f}" for name in ("probabilities", "standard_error"))
        yield ["", label(column["categories"][i]), amount(counts[i]), "", *figures]
    if 0 < len(shown) < len(counts):
        rest = np.delete(counts, shown)
        share = f"{rest.sum() / counts.sum():.4f}"
        yield ["", f"({len(rest):,} others)", amount(rest.sum()), "", share, ""]
