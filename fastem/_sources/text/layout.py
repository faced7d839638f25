"""How a text file is laid out: its separator, and where its names and rows begin."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from fastem._sources.text.options import BLANKS, CsvOptions
from fastem._sources.text.quoting import Quoting, Row
from fastem._sources.text.spelling import NUMBER_LIKE, is_numeric, missing_words

SAMPLE_ROWS = 1000
ONE_COLUMN = "\x1f"  # a separator that text does not hold
_SEPARATOR_ROWS = 100  # that choose the separator
_MOST_TITLES = 3  # over a single column of text
REPETITIVE = 10  # rows for each level, from which a level that occurs only once stands out
_DECIMAL_COMMA = re.compile(r"(?:^|(?<=[;\t| ]))[-+\d.]+,\d+(?=[;\t| ]|\s*$)", re.MULTILINE)
_ONE_OR_MORE = 'delimiter=";" for one column, or delimiter="{}" for several'
_YEAR = re.compile(r"(19|20)\d\d")


class Layout(NamedTuple):
    quoting: Quoting
    rows: list[Row]  # the first rows of data
    names: list[str] | None
    unnamed: frozenset[int]  # columns that only number the rows or hold nothing
    sample: list[list[str]]  # the cells of `rows` that are not missing, by column


def detect(path: Path, text: str, options: CsvOptions, expected: Collection[str]) -> Layout:
    """From the first lines that the user does not skip. `expected` names mark a header."""
    quoting = Quoting(options.delimiter or _delimiter(path, text, options), options)
    rows = list(islice(quoting.rows(text), SAMPLE_ROWS))
    if not any(row.filled for row in rows):
        raise ValueError(f"There are no rows in {path}.")
    rows = rows[: max(2, len(rows) - (options.skip_footer or 0))]
    width, missing = _width(rows)[1], set(missing_words(options))
    numeric = [is_numeric(cells) for cells in _columns(rows[1:] or rows, width, missing)]
    n_titles = _titles(path, text, rows, width, numeric) if options.skip_rows is None else 0
    titles, (top, *body) = rows[:n_titles], rows[n_titles:]
    header = options.header
    if header is None:
        named = bool(expected) and {*map(str.casefold, expected)} <= {*map(str.casefold, top.cells)}
        below = _columns(body, width, missing)
        header = named or _is_header(path, top, below, numeric, missing)
        if not header and _set_apart(text, [top, *body[:2]], options.quote_mark):
            raise _unclear(path, top, "column names or data", "header=True or header=False")
    if not header and not numeric[0] and any(len(title.cells) == width for title in titles):
        raise _unclear(path, titles[0], "a title or data", "skip_rows=0 or skip_rows=1")
    body = (body if header else [top, *body])[options.skip_after_header or 0 :]
    if not body and options.skip_after_header:
        raise ValueError(f"There are no rows in {path}, only a header.")
    sample = _columns(body, width, missing)
    if not header:
        empty_last = [width - 1] if width > 1 and not any(row.cells[-1] for row in body) else []
        return Layout(quoting, body, None, frozenset(empty_last), sample)
    quoted = any(text[row.start] == options.quote_mark for row in body[:1])
    given = _aligned(path, top, sample, quoted)
    unnamed = [c for c, name in enumerate(given) if not name or name.startswith("Unnamed: ")]
    index = frozenset(c for c in unnamed if c == 0 or not sample[c] or given[c] == "Unnamed: 0")
    return Layout(quoting, body, [n or f"column_{c}" for c, n in enumerate(given)], index, sample)


def _delimiter(path: Path, text: str, options: CsvOptions) -> str:
    """The one that cuts the most lines into the same number of cells."""
    lines = [line for line in text[: 1 << 16].splitlines() if line.strip()][:_SEPARATOR_ROWS] or [
        ""
    ]
    if "," in (options.decimal, options.thousands) and all(map(NUMBER_LIKE.fullmatch, lines[1:])):
        if "," in lines[0] and not NUMBER_LIKE.fullmatch(lines[0]) and "," in "".join(lines[1:]):
            raise _unclear(path, Row(0, lines[:1]), "one name or several", _ONE_OR_MORE.format(","))
        return ONE_COLUMN
    support = {mark: _support(text, mark, options) for mark in ",;\t|" if mark in text}
    best = [mark for mark, n in support.items() if n == max(support.values()) > 0]
    if len(best) > 1 and "," not in _DECIMAL_COMMA.sub("", "\n".join(lines[1:-1] or lines)):
        best = [mark for mark in best if mark != ","]
    if len(best) > 1:
        marks = " or ".join(f'delimiter="{mark}"'.replace("\t", r"\t") for mark in best)
        raise ValueError(f"{path}: cannot tell which mark separates the columns. Pass {marks}.")
    if best or not _is_spaced(path, lines):
        return best[0] if best else ONE_COLUMN
    padded, single = (_support(text, mark, options) for mark in (BLANKS, " "))
    return ONE_COLUMN if not padded + single else BLANKS if padded >= single else " "


def _is_spaced(path: Path, lines: list[str]) -> bool:
    """Whether blanks separate columns, and are not just part of a level such as "under 18"."""
    line = lines[-1].strip()
    cells = line.split()
    numbers = [cell for cell in cells if NUMBER_LIKE.fullmatch(cell)]
    if len(cells) < 2 or not numbers:
        return False
    if "  " in line:
        return True
    if {".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes}:
        return numbers == cells and not NUMBER_LIKE.fullmatch(line)
    if len(numbers) > 1 or not numbers[0].isdigit() or '"' in line:
        return True
    if len({len(line.split()) for line in lines[:2]}) > 1 and re.search(r"\d", "".join(lines[1:2])):
        return False
    raise _unclear(path, Row(0, [line]), "one cell or several", _ONE_OR_MORE.format(" "))


def _support(text: str, mark: str, options: CsvOptions) -> int:
    """How many rows have the usual number of cells, if that is over one in most of the table."""
    rows = list(islice(Quoting(mark, options).rows(text), _SEPARATOR_ROWS))
    past_titles = rows[len(rows) // 3 :]
    cut = [row for row in rows if len(row.cells) > 1]
    return (
        _width(cut)[0]
        if cut and 2 * sum(len(r.cells) > 1 for r in past_titles) >= len(past_titles)
        else 0
    )


def _width(rows: list[Row]) -> tuple[int, int]:
    """How many rows have the usual number of cells, and that number; in a tie, the greater."""
    return max((n, width) for width, n in Counter(len(row.cells) for row in rows).items())


def _columns(rows: list[Row], width: int, missing: set[str]) -> list[list[str]]:
    whole = [row.cells for row in rows if len(row.cells) == width]
    return [[row[c] for row in whole if row[c] not in missing] for c in range(width)]


def _titles(path: Path, text: str, rows: list[Row], width: int, numeric: list[bool]) -> int:
    """How many rows come before the table. A row that could be data is never one of them."""

    def could_be_data(row: Row) -> bool:
        numbers = [bool(NUMBER_LIKE.fullmatch(cell)) for cell in row.cells]
        if len(numbers) != width:
            subtitle = row is not rows[0] and _YEAR.fullmatch(",".join(row.cells))
            return not subtitle and (numbers[0] or 2 * sum(numbers) > len(numbers))
        return any(number and expected for number, expected in zip(numbers, numeric))

    data = next((at for at, row in enumerate(rows) if could_be_data(row)), len(rows))
    top = rows[:data]
    if width == 1:  # only a blank line can set a title apart
        spans = enumerate((text[a.start : b.start] for a, b in pairwise(top)), 1)
        apart = [at for at, span in spans if len(span.splitlines()) > 1]
        if numeric[0] or not apart:
            return max(apart, default=0)
        name, *below = (row.cells[0] for row in rows[apart[0] :])
        if apart[0] < _MOST_TITLES and _stands_out(name, below):
            raise _unclear(path, top[0], "a title or the header", "skip_rows=1 or skip_rows=0")
        return 0
    for at, row in enumerate(top):
        wide = len(row.cells) >= width and 2 * (row.filled + (not row.cells[0])) > width
        if wide and row.filled and not row.cells[0].startswith("# "):
            return at
    named = [at for at, row in enumerate(top) if row.filled]
    if named and top[named[-1]].filled == 1 < width - 1:  # a title over rows with no names
        one_number = NUMBER_LIKE.fullmatch(",".join(rows[-1].cells))
        return min(data, len(rows) - 1) if any(numeric) and not one_number else 0
    return named[-1] if named else 0


def _is_header(
    path: Path, top: Row, columns: list[list[str]], numeric: list[bool], missing: set[str]
) -> bool:
    cells = top.cells
    if len(cells) != len(columns):
        return not all(NUMBER_LIKE.fullmatch(cell) or cell in missing for cell in cells)
    if not cells[0] and len(columns[0]) > 1 and _counts_from(0, columns[0]):
        return True  # over an unnamed index
    filled = [c for c, cell in enumerate(cells) if cell not in missing]
    over = [c for c in filled if numeric[c]]
    numbers = [c for c in over if NUMBER_LIKE.fullmatch(cells[c])]
    if over and not numbers:
        return True
    if numbers == over != []:
        names, below = [cells[c] for c in over], [columns[c] for c in over]
        if _named_by_pandas(names, below):
            return True
        odd = [_stands_out(cells[c], columns[c]) for c in filled if not numeric[c]]
        if not (_could_be_names(names, below) or (odd and all(odd))):
            return False
    elif not over:
        known, distinct = [cells[c] in columns[c] for c in filled], len(set(cells)) == len(cells)
        if all(known) and not (distinct and len(cells) > 2 and cells == sorted(cells)):
            return False
        if not any(numeric) and (not any(known) or (distinct and 2 * sum(known) < len(known))):
            return True
    remedy = "header=True or header=False, or skip_rows= if it is a title"
    raise _unclear(path, top, "column names or data", remedy)


def _stands_out(cell: str, column: list[str]) -> bool:
    return cell not in column and len(column) > REPETITIVE * len(set(column))


def _set_apart(text: str, rows: list[Row], quote: str) -> bool:
    """Whether the first row's numbers are in quotes, though those of the next row are bare."""
    if len(rows) < 3 or not quote:
        return False
    first, second = (text[a.start : b.start] for a, b in pairwise(rows))
    return second.count(quote) < first.count(quote) == 2 * len(rows[0].cells) and all(
        map(str.isdigit, rows[0].cells)
    )


def _unclear(path: Path, row: Row, readings: str, remedy: str) -> ValueError:
    shown = ", ".join(row.cells[:8])[:200]
    return ValueError(f'{path}: cannot tell whether "{shown}" is {readings}. Pass {remedy}.')


def _counts_from(first: int, cells: Sequence[str]) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells, first))


def _values(cells: Sequence[str]) -> list[float]:
    """Roughly, and of those that are plain enough."""
    plain = (re.fullmatch(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?", cell) for cell in cells)
    return [float(match[0].replace(",", ".")) for match in plain if match]


def _named_by_pandas(names: list[str], columns: list[list[str]]) -> bool:
    """Whether they are 0, 1, 2, ... over fractions, and no start of a series that counts from 0."""
    first = _values(columns[0])
    series = len(names) == 2 and [0, *first] == sorted([0, *first])
    fractions = not all(cell.isdigit() for column in columns for cell in column[:50])
    return len(names) > 1 and _counts_from(0, names) and fractions and not series


def _could_be_names(names: list[str], columns: list[list[str]]) -> bool:
    """Whether a first row of numbers, such as years or wavelengths, is unlike the rows below."""
    values, below = _values(names), [_values(column) for column in columns]
    if len(set(values)) < len(names) or not all(below):
        return False
    spans = [max(column) - min(column) for column in below]
    far = [not min(c) - span <= v <= max(c) + span for v, c, span in zip(values, below, spans)]
    if all(far) and len(below[0]) > 5:
        return True
    steps = {round(b - a, 6) for a, b in pairwise(values)}
    if (not steps and names != ["0"]) or min(steps, default=0) < 0 < max(steps, default=0):
        return False
    cells = [cell for column in columns for cell in column]
    if all(map(_YEAR.fullmatch, names)):
        return not all(map(_YEAR.fullmatch, cells))
    whole_over_fractions = all(map(str.isdigit, names)) and 10 * sum(map(str.isdigit, cells)) < len(
        cells
    )
    even = len(steps) == 1 and len(names) > 2
    return whole_over_fractions or (
        even and [c[0] - below[0][0] for c in below] != [v - values[0] for v in values]
    )


def _aligned(path: Path, header: Row, sample: list[list[str]], quoted: bool) -> list[str]:
    """The header's cells, one to a column. `quoted` says whether the rows' first cells are."""
    names, width = header.cells, len(sample)
    if len(names) == width + 1 and names[0] == "#":  # as NumPy writes it
        return names[1:]
    if len(names) >= width and not any(names[width:]):
        return names[:width]
    if len(names) == width - 1:
        if not sample[-1]:
            return [*names, ""]
        numbered = _counts_from(0, sample[0]) or _counts_from(1, sample[0])
        if (numbered and width > 2) or quoted:  # row names, as R and `to_string` write them
            return ["", *names]
    raise ValueError(
        f"{path}: the header has {len(names)} names, but the rows have {width} cells. If commas "
        'are part of the numbers, pass decimal="," or thousands=",". Otherwise pass delimiter=, '
        "or skip_rows= if the header is a title."
    )
