"""What the text in a CSV column means: numbers in the file's own spelling, or levels."""

from __future__ import annotations

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fastem._sources.arrow import parse_numbers, try_cast
from fastem._sources.cells import NOT_A_NUMBER, BadCell
from fastem._sources.dialect import MISSING, NUMBER_LIKE, CsvOptions, is_numeric

_TRUTHS = {"true", "false"}
_CODE = re.compile(r"0\d+|\d{16,}")
_POINTS_GROUP = re.compile(r"-?(0|[1-9]\d{0,2}(\.\d{3})*)")


def level_kind(sample: list[str]) -> str:
    """Whether a column's levels are "numbers", "truths" or "text", going by its first cells."""
    if {cell.lower() for cell in sample} <= _TRUTHS:
        return "truths"
    words = sum(not NUMBER_LIKE.fullmatch(cell) for cell in sample)
    strays = words <= max(1, len(sample) // 100)  # which are then reported
    numbers = strays and is_numeric(sample) and not has_codes(sample)
    return "numbers" if numbers else "text"


def has_codes(sample: list[str]) -> bool:
    """Whether some cells would lose leading zeros or digits as numbers."""
    return any(map(_CODE.fullmatch, sample))


def points_may_group(sample: list[str], others: list[list[str]]) -> bool:
    """Whether 1.234 may mean 1234: no cell rules it out, and something speaks for it."""
    if not any("." in cell for cell in sample) or not all(map(_POINTS_GROUP.fullmatch, sample)):
        return False
    commas = any("," in cell and NUMBER_LIKE.fullmatch(cell) for c in others for cell in c[:20])
    return commas or any(cell.count(".") != 1 for cell in sample)


def cleaned(text: Any, missing: tuple[str, ...]) -> Any:
    """Text without padding, and with null for the words that mean missing."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, pa.array(missing)), None, text)


def to_truths(text: Any) -> Any:
    text = pc.utf8_lower(text)
    if (truths := try_cast(text, pa.bool_())) is not None:
        return truths
    row = pc.index(pc.is_in(text, pa.array([*_TRUTHS, "0", "1", None])), False).as_py()
    problem = "is neither true nor false. Fix the cell, or list the column in text=[...]."
    raise BadCell(row, text[row].as_py(), problem)


def to_numbers(text: Any, options: CsvOptions, as_levels: bool, first_block: bool) -> Any:
    """Cleaned text as float64."""
    plain = pc.replace_substring(text, "\u2212", "-")
    if options.thousands:
        mark = {" ": "[ \u00a0\u202f]", "'": "['\u2019]"}.get(
            options.thousands, re.escape(options.thousands)
        )
        grouped = rf"^[-+]?\d{{1,3}}(({mark}\d\d)*{mark}\d{{3}})+({re.escape(options.point)}\d*)?$"
        joined = pc.replace_substring_regex(plain, mark, "")
        plain = pc.if_else(pc.match_substring_regex(plain, grouped), joined, plain)
    if options.point == ",":
        plain = pc.replace_substring(pc.replace_substring(plain, ".", "?"), ",", ".")
    try:
        return parse_numbers(plain)
    except BadCell as bad:
        cell = text[bad.row].as_py()
        problem = _spelling_advice(cell, options)
        if problem is None:
            problem = f'{NOT_A_NUMBER} If it always means missing, pass missing=["{cell[:60]}"].'
            if first_block and bad.row < 3:
                problem += (
                    " If this row holds units, pass skip_after_header=1; "
                    "if it holds the names, pass skip_rows= the number of lines above it."
                )
        if as_levels:
            problem += " To take this column's levels as text, list it in text=[...]."
        raise BadCell(bad.row, cell, problem) from None


def _spelling_advice(cell: str, options: CsvOptions) -> str | None:
    marks = re.findall(r"(?<=\d)[.,'\u2019\s](?=\d)", cell)
    if not NUMBER_LIKE.fullmatch(cell):
        return None
    if not re.fullmatch(r"[-+\u2212]?[\d.,'\u2019\seE+-]*\d", cell) or not marks:
        return "is not a plain number. Save the column without symbols or formatting."
    if options.decimal and options.thousands:
        return None
    first, last = (" " if m.isspace() else m.replace("\u2019", "'") for m in (marks[0], marks[-1]))
    if first != last:
        advice = f'Pass thousands="{first}" and decimal="{last}".'
    elif len(marks) > 1 or first not in ".," or first == ".":
        advice = f'If "{first}" groups thousands, pass thousands="{first}".'
    else:
        advice = 'Pass decimal="," if the comma is a decimal mark, or thousands="," if it groups.'
    return f"is not a number as written. {advice}"


def missing_words(options: CsvOptions, literal: bool = False) -> tuple[str, ...]:
    """In a `literal` column NA is a level like any other."""
    return (*(("",) if literal else MISSING), *options.missing)
