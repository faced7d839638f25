"""Numbers, names and tables as plain text."""

import math
from collections.abc import Sequence
from typing import Any

WIDTH = 100


def label(value: Any, most: int = 32) -> str:
    """A user's name or level on one line, with control characters spelt out."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        value = int(value)
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))
    # Names that share a long prefix differ at the end.
    return text if len(text) <= most else f"{text[: most - 13]}...{text[-10:]}"


def number(value: float | None, scale: float | None = None) -> str:
    """Four significant digits, or as many more as show a difference of `scale` to two."""
    if value is None or not math.isfinite(value):
        return "-"
    if not value:
        return "0"
    power = _power(value)
    digits = 4
    if scale is not None and 0 < scale < math.inf:
        digits = min(15, max(4, power - _power(scale) + 2))
    if -5 < power < 15:
        return f"{value:,.{max(0, digits - 1 - power)}f}"
    return f"{value:.{digits - 1}e}"


def _power(value: float) -> int:
    """Of ten, after rounding, so that 0.99999 is written as 1 is."""
    return int(f"{value:.3e}".partition("e")[2])


def amount(n: float) -> str:
    """A count, which weights can make fractional."""
    return f"{n:,.0f}" if n == round(n) else f"{n:,.2f}"


def counted(n: float, noun: str) -> str:
    return f"{amount(n)} {noun}" + ("" if n == 1 else "es" if noun.endswith("s") else "s")


def table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Aligned columns, of which the first `left` are text and the rest are numbers."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    justify = [str.ljust] * left + [str.rjust] * len(widths)
    return "\n".join(
        "  ".join(align(cell, width) for align, cell, width in zip(justify, row, widths)).rstrip()
        for row in rows
    )


def folded(rows: Sequence[Sequence[str]], left: int) -> str:
    """A wide table in several pieces, each of which repeats the first `left` columns."""
    widths = [max(map(len, column)) + 2 for column in zip(*rows)]
    n = len(widths) - left
    n_pieces = math.ceil(n / max(1, (WIDTH - sum(widths[:left])) // max(widths[left:])))
    step = math.ceil(n / n_pieces)
    return "\n\n".join(
        table([[*row[:left], *row[start : start + step]] for row in rows], left)
        for start in range(left, len(widths), step)
    )
