"""Refusing rows that may be no data: units, questions, totals and notes."""

import re
from collections import Counter
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastem._sources.text.layout import REPETITIVE, Layout
from fastem._sources.text.quoting import Row
from fastem._sources.text.spelling import NUMBER_LIKE, is_numeric
from fastem._types import Array

EDGE_ROWS = 5
"""How far from either end of a table such rows are looked for."""

_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|mean|average)\b.{0,12}", re.IGNORECASE)
_NOTE = re.compile(r".*: .*|\S+( \S+){3,}")


def usual_labels(rows: list[Row]) -> frozenset[str]:
    """Cells that would mark totals or a note, but which this table has as data."""
    counts = Counter(cell for row in rows for cell in row.cells)
    prose = sum(bool(_NOTE.fullmatch(row.cells[0])) for row in rows) > EDGE_ROWS
    return frozenset(
        [*(c for c, n in counts.items() if n > 1 and _TOTAL.fullmatch(c)), *["prose"] * prose]
    )


def _is_total(row: Row, usual: frozenset[str]) -> bool:
    labelled = any(_TOTAL.fullmatch(cell) and cell not in usual for cell in row.cells)
    return labelled and (row.filled == 1 or any(re.search(r"\d", cell) for cell in row.cells))


def _is_note(row: Row, usual: frozenset[str]) -> bool:
    alone = row.filled == 1 < len(row.cells)
    return alone and "prose" not in usual and bool(_NOTE.fullmatch(row.cells[0]))


def check_top(path: Path, layout: Layout, usual: frozenset[str]) -> None:
    columns = [(is_numeric(cells), Counter(cells)) for cells in layout.sample]

    def is_foreign(row: Row) -> bool:
        evidence = []
        for cell, (numeric, counts) in zip(row.cells, columns):
            if cell in counts and numeric:
                evidence += [counts[cell] == 1 and not NUMBER_LIKE.fullmatch(cell)] * 2
            elif cell in counts and counts.total() > REPETITIVE * len(counts):
                evidence.append(counts[cell] == 1)
        return len(evidence) > 1 and all(evidence)

    foreign = list(takewhile(is_foreign, layout.rows[: min(EDGE_ROWS, len(layout.rows) - 1)]))
    if foreign:
        error = _stray(
            path, foreign[0], "units, questions or names", "skip_after_header", len(foreign)
        )
        raise ValueError(f"{error} If it is the header, under a title, pass skip_rows=.")
    if len(layout.rows) > 2 and _is_total(layout.rows[0], usual):
        raise _stray(path, layout.rows[0], "totals", "skip_after_header", 1)


def check_bottom(path: Path, rows: list[Row], usual: frozenset[str], n_empty: int) -> None:
    """`rows` are the last ones, but for `n_empty` rows of bare separators."""
    usual |= usual_labels(rows)
    for at, row in [(at, row) for at, row in enumerate(rows) if row.filled][-EDGE_ROWS:]:
        if _is_total(row, usual) or (_is_note(row, usual) and rows[-1].filled == 1):
            raise _stray(path, row, "totals or a note", "skip_footer", len(rows) - at + n_empty)


def _stray(path: Path, row: Row, what: str, option: str, n: int) -> ValueError:
    return _refusal(path, f'the row "{", ".join(row.cells[:4])[:80]}" looks like {what}', option, n)


def _refusal(path: Path, reason: str, option: str, n: int) -> ValueError:
    rows = "it" if n == 1 else f"{n} rows"
    return ValueError(
        f"{path}: {reason}. Pass {option}={n} to drop {rows}, or {option}=0 if it is data."
    )


class Sums(NamedTuple):
    """Of some columns in a run of rows, to tell whether a row at either end is their total."""

    total: Array
    n_nonzero: Array
    peak: Array  # the largest size, in all but the first and last rows
    first: Array
    last: Array

    @classmethod
    def of(cls, columns: list[Array]) -> Sums:
        values = np.array(columns)
        values[~np.isfinite(values)] = 0
        peak = np.abs(values[:, 1:-1]).max(axis=1, initial=0)
        with np.errstate(all="ignore"):
            total = values.sum(axis=1)
        return cls(total, np.count_nonzero(values, axis=1), peak, *values[:, [0, -1]].T)


@np.errstate(all="ignore")
def check_sums(path: Path, runs: list[Sums], ends: dict[str, int]) -> None:
    """`ends` has the option of each end that the user has not vouched for, and how many rows it
    would have to drop."""
    total, n_nonzero, peaks, firsts, lasts = map(np.array, zip(*runs))
    edges = np.concatenate([firsts, lasts])
    for option, name, at in ("skip_after_header", "first", 0), ("skip_footer", "last", -1):
        others = np.abs(np.concatenate([peaks, np.delete(edges, at, axis=0)])).max(axis=0)
        matches = np.isclose(total.sum(axis=0) - edges[at], edges[at], rtol=1e-5, atol=0)
        telling = (n_nonzero.sum(axis=0) > EDGE_ROWS) & (np.abs(edges[at]) > others)
        if option in ends and (matches & telling).any() and 2 * matches.sum() >= matches.size:
            raise _refusal(
                path, f"the {name} row holds the sum of the others", option, ends[option]
            )
