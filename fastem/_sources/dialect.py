"""How a CSV file is laid out: its separator, and where its names and rows begin.

DuckDB's sniffer finds the separator. It is not asked what to skip, because it takes rows of data
for titles or comments without saying so.
"""

from __future__ import annotations

import codecs
import csv
import re
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
_SEPARATORS = ",;\t|"
_ONE_COLUMN = "\x1f"  # a separator that text does not hold
# A number in any country's spelling, with any currency or percent sign.
NUMBER_LIKE = re.compile(
    r"""[-+\u2212(]? [$€£]? \s? -?
    (?: (?: \d+ | \d{1,3} (?:[.,'\u2019\s]\d{2,3})* [.,'\u2019\s]\d{3} ) (?:[.,]\d*)?
      | [.,]\d+ | inf | infinity )
    (?:e[-+]?\d+)? \s? [%€)-]?""",
    re.VERBOSE | re.IGNORECASE,
)
_DECIMAL_COMMA = re.compile(r"(?:^|(?<=[;\t|]))[-+\d. ]+,\d+(?=[;\t|]|\s*$)")


@dataclass(frozen=True)
class CsvOptions:
    """What the user has settled about CSV files: see `scan`."""

    delimiter: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    skip_after_header: int | None = None
    skip_footer: int | None = None
    decimal: str | None = None
    thousands: str | None = None
    missing: tuple[str, ...] = ()
    text: tuple[str | int, ...] = ()
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        for name in ("skip_rows", "skip_after_header", "skip_footer"):
            count = getattr(self, name)
            self._require(name, isinstance(count, Integral) and int(count) >= 0, "0 or more")
        mark = self.delimiter
        usable = isinstance(mark, str) and len(mark.encode()) == 1 and mark not in '"\r\n'
        self._require("delimiter", usable, "one ASCII character")
        self._require("header", isinstance(self.header, bool), "True or False")
        self._require("decimal", self.decimal in (".", ","), '"." or ","')
        usable = self.thousands in (".", ",", " ", "'", "_") and self.thousands != self.point
        self._require("thousands", usable, "one of . , ' _ and space, other than the decimal mark")
        self._require("missing", all(isinstance(word, str) for word in self.missing), "text")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            self._require("encoding", False, 'a name such as "utf-8", "cp1252" or "utf-16"')

    def _require(self, name: str, holds: bool, expected: str) -> None:
        if not holds and getattr(self, name) is not None:
            raise ValueError(f"{name} must be {expected}; got {getattr(self, name)!r}.")

    @property
    def point(self) -> str:
        """The decimal mark in force."""
        return self.decimal or ("," if self.thousands == "." else ".")


class Layout(NamedTuple):
    delimiter: str
    skip: int  # lines before the first row of data
    names: list[str] | None
    unnamed: frozenset[int]  # columns that only number the rows or hold nothing
    sample: list[list[str]]  # the cells of the first rows that are not missing, by column


class _Row(NamedTuple):
    start: int  # its lines, counted from 0
    stop: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def detect(path: Path, lines: list[str], options: CsvOptions) -> Layout:
    """Work out the layout from the file's first lines."""
    first = options.skip_rows or 0
    delimiter = options.delimiter or _delimiter(path, lines[first:], options)
    rows = _split(lines, first, delimiter)
    if not any(row.filled for row in rows):
        raise ValueError(f"There are no rows in {path}.")
    if options.skip_footer:
        rows = rows[: max(2, len(rows) - options.skip_footer)]
    width = _width(rows)
    missing = {*MISSING, *options.missing}
    numeric = [is_numeric(cells) for cells in _columns(rows[1:] or rows, width, missing)]
    if options.skip_rows is None:
        rows = rows[_titles(rows, width, numeric) :]
    top, body = rows[0], rows[1:]
    header = options.header
    if header is None:
        header = _is_header(path, top, _columns(body, width, missing), numeric, missing)
    body = (body if header else rows)[options.skip_after_header or 0 :]
    if not body:
        raise ValueError(f"There are no rows in {path}, only a header.")
    sample = _columns(body, width, missing)
    if not header:
        empty_last = [width - 1] if width > 1 and not any(row.cells[-1] for row in body) else []
        return Layout(delimiter, body[0].start, None, frozenset(empty_last), sample)
    given = _aligned(path, top, sample, lines[body[0].start])
    unnamed = [c for c, name in enumerate(given) if not name or name.startswith("Unnamed: ")]
    index = frozenset(c for c in unnamed if c == 0 or not sample[c] or given[c] == "Unnamed: 0")
    names = [name or f"column_{c}" for c, name in enumerate(given)]
    return Layout(delimiter, body[0].start, names, index, sample)


def is_numeric(cells: list[str]) -> bool:
    """Whether at least half are numbers: a few words are then faults, and not categories."""
    some = cells[:: max(1, len(cells) // 50)]
    return 2 * sum(bool(NUMBER_LIKE.fullmatch(cell)) for cell in some) >= max(1, len(some))


def _delimiter(path: Path, lines: list[str], options: CsvOptions) -> str:
    unquoted = re.sub(r'"[^"]*"', "x", "".join(lines))
    lines = [line for line in unquoted.splitlines() if line.strip()][:100] or [""]
    if "," in (options.decimal, options.thousands) and all(map(NUMBER_LIKE.fullmatch, lines[1:])):
        return "," if "," in lines[0] and not NUMBER_LIKE.fullmatch(lines[0]) else _ONE_COLUMN
    # Numbers with decimal commas would pass for more columns than the file has.
    lines = [_DECIMAL_COMMA.sub("0", line) if set(line) & set(";\t|") else line for line in lines]
    last = lines[len(lines) // 3 :]  # past any title
    common = [mark for mark in _SEPARATORS if 2 * sum(mark in line for line in last) >= len(last)]
    if len(common) > 1:
        return _sniff("\n".join(lines)) or common[0]
    if common:
        return common[0]
    cells = lines[-1].split(" ")
    if ".csv" not in path.suffixes and len(cells) > 1 and all(map(NUMBER_LIKE.fullmatch, cells)):
        return " "
    return _ONE_COLUMN


@lru_cache(maxsize=8)
def _sniff(text: str) -> str | None:
    import duckdb

    offline = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false"}
    query = """SELECT Delimiter FROM sniff_csv(?, null_padding=true, comment='', quote='"')"""
    with tempfile.TemporaryDirectory(prefix="fastem-") as folder:
        sample = Path(folder, "sample.csv")
        sample.write_text(text, encoding="utf-8")
        try:
            with duckdb.connect(config={**offline, "threads": 1}) as connection:
                return connection.execute(query, [str(sample)]).fetchall()[0][0]
        except duckdb.InvalidInputException:
            return None


def _split(lines: list[str], first: int, delimiter: str) -> list[_Row]:
    reader = csv.reader(lines[first:], delimiter=delimiter)
    rows, start = [], first
    for cells in reader:
        if lines[start].strip():
            rows.append(_Row(start, first + reader.line_num, [cell.strip() for cell in cells]))
        start = first + reader.line_num
    return rows


def _width(rows: list[_Row]) -> int:
    """The usual number of cells in a row; in a tie, the greater."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _columns(rows: list[_Row], width: int, missing: set[str]) -> list[list[str]]:
    whole = [row.cells for row in rows if len(row.cells) == width]
    return [[row[c] for row in whole if row[c] not in missing] for c in range(width)]


def _titles(rows: list[_Row], width: int, numeric: list[bool]) -> int:
    """How many rows come before the table. A row that could be data is never one of them."""

    def could_be_data(row: _Row) -> bool:
        numbers = [bool(NUMBER_LIKE.fullmatch(cell)) for cell in row.cells]
        if len(numbers) != width:
            return numbers[0] or 2 * sum(numbers) > len(numbers)
        return any(number and expected for number, expected in zip(numbers, numeric))

    data = next((at for at, row in enumerate(rows) if could_be_data(row)), len(rows))
    top = rows[: min(data, 30)]
    if width == 1:  # only a blank line can set a title apart
        gaps = [at for at in range(1, len(top)) if top[at].start > top[at - 1].stop]
        return gaps[-1] if gaps and numeric[0] else 0
    for at, row in enumerate(top):
        wide = len(row.cells) >= width and 2 * (row.filled + (not row.cells[0])) > width
        if wide and row.filled and not row.cells[0].startswith("# "):
            return at
    named = [at for at, row in enumerate(top) if row.filled]
    if named and top[named[-1]].filled == 1 < width - 1:
        return min(data, len(rows) - 1) if any(numeric) else 0  # a title over rows with no names
    return named[-1] if named else min(data, len(rows) - 1)


def _is_header(
    path: Path, top: _Row, columns: list[list[str]], numeric: list[bool], missing: set[str]
) -> bool:
    cells = top.cells
    if len(cells) != len(columns):
        return not all(NUMBER_LIKE.fullmatch(cell) or cell in missing for cell in cells)
    if not cells[0] and len(columns[0]) > 1 and _counts_from(0, columns[0]):
        return True  # over an unnamed index
    if not any(numeric):
        known = [cell in column for cell, column in zip(cells, columns) if cell not in missing]
        if not any(known) or all(known):
            return not any(known)
        if len(set(cells)) == len(cells) and 2 * sum(known) < len(known):
            return True
    else:
        over = [cell for cell, is_so in zip(cells, numeric) if is_so and cell not in missing]
        numbers = [cell for cell in over if NUMBER_LIKE.fullmatch(cell)]
        if not numbers:
            return bool(over)
        if len(numbers) == len(over):
            counting = _counts_from(0, numbers)
            whole = all(cell.isdigit() for column in columns for cell in column[:50])
            if counting and len(numbers) > 1 and not whole:
                return True  # as pandas names the columns of an array
            if not ((counting and (len(numbers) > 2 or not whole)) or _are_years(numbers, columns)):
                return False
    raise ValueError(
        f"{path}, line {top.start + 1}: cannot tell whether {', '.join(cells[:8])} are column "
        "names or data. Pass header=True or header=False, or skip_rows= if it is a title."
    )


def _counts_from(first: int, cells: list[str]) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells, first))


def _are_years(numbers: list[str], columns: list[list[str]]) -> bool:
    year = re.compile(r"(19|20)\d\d").fullmatch
    rising = len(numbers) > 1 and numbers == sorted(set(numbers)) and all(map(year, numbers))
    return rising and not all(map(year, columns[-1][:5]))


def _aligned(path: Path, header: _Row, sample: list[list[str]], first_line: str) -> list[str]:
    """The header's cells, one to a column."""
    names, width = header.cells, len(sample)
    if len(names) >= width and not any(names[width:]):
        return names[:width]
    if len(names) == width - 1:
        if not sample[-1]:
            return [*names, ""]
        if (_counts_from(1, sample[0]) and width > 2) or first_line[0] == '"':  # R's row names
            return ["", *names]
    raise ValueError(
        f"{path}, line {header.start + 1}: the header has {len(names)} names, but the rows have "
        f'{width} cells. If commas are part of the numbers, pass decimal="," or thousands=",". '
        "Otherwise pass delimiter=, or skip_rows= if this line is a title."
    )
