"""Where quoted cells begin and end. Arrow alone lets a stray quote swallow rows."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from fastem._sources.cells import BadRow
from fastem._sources.text.options import BLANKS, CsvOptions
from fastem._sources.text.spelling import NUMBER_LIKE

_REMEDY = (
    r'If quotes are ordinary characters, pass quote=""; if \" stands for one, pass escape="\\".'
)
_LINE, _LINE_END = re.compile(r"[^\r\n]*+(?:\r\n?|\n)?"), re.compile(r"[\r\n]")


class Row(NamedTuple):
    start: int  # in the text
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class Quoting:
    """The grammar of a cell, as Arrow reads it."""

    def __init__(self, delimiter: str, options: CsvOptions) -> None:
        self.delimiter, self._options = delimiter, options
        marks = " \t" if delimiter == BLANKS else re.escape(delimiter)
        q, e = re.escape(options.quote_mark or "\0"), re.escape(options.escape or "\0")
        ends, padding = rf"{marks}\r\n", " *+" * (delimiter not in (BLANKS, " "))
        quoted = rf"{q}(?P<inner>(?:[^{q}{e}]++|{q}{q}|{e}.)*+)(?P<close>{q}?)"
        bare = rf"(?:[^{ends}{e}]++|{e}.)*+"
        between = rf"[{marks}]++(?![\r\n]|\Z)" if delimiter == BLANKS else f"[{marks}]"
        lead = "[ \t]*+" * (delimiter == BLANKS)
        self._cell = re.compile(
            rf"{lead}(?:{quoted})?(?P<bare>{bare})(?:(?P<more>{between})|[^\r\n]*+(?:\r\n?|\n)?)",
            re.S,
        )
        self._marks = re.compile(rf"{q}({q})|{e}(.)", re.S)
        plain = rf"{q}(?:[^{q}{e}\r\n]++|{q}{q}|{e}[^\r\n])*+{q}{padding}(?![^{ends}])"
        skipped = rf"(?:[^{q}{e}]++|{e}.|(?<=[^{ends}]){q}|{plain})*+"
        self._odd_cell = re.compile(
            rf"{skipped}(?P<cell>{quoted}){padding}(?P<rest>[^{ends}]*)", re.S
        )

    def rows(self, text: str, at: int = 0) -> Iterator[Row]:
        """Those that are not blank, with their cells stripped."""
        while (start := at) < len(text):
            line = _LINE.match(text, at)
            if line and self._is_simple(line[0]):
                cells, at = list(map(str.strip, line[0].split(self.delimiter))), line.end()
            else:
                cells, at = self._cells(text, at)
            if len(cells) > 1 or text[start:at].strip():
                yield Row(start, cells)

    def _is_simple(self, line: str) -> bool:
        marks = self._options.quote_mark, self._options.escape
        return self.delimiter != BLANKS and not any(mark and mark in line for mark in marks)

    def _cells(self, text: str, at: int) -> tuple[list[str], int]:
        """One row, and where the next begins."""
        cells, more = [], "yes"
        while more and (cell := self._cell.match(text, at)):
            inner, _, bare, more = cell.groups("")
            inner = inner if self._is_simple(inner) else self._marks.sub(r"\1\2", inner)
            cells.append((inner + self._options.unquoted(bare)).strip())
            at = cell.end()
        return cells, at

    def whole_rows(self, text: str, numeric: list[bool], last: bool) -> int:
        """Check the quotes, and return where the last row that is complete ends."""
        at = row_start = 0
        while cell := self._odd_cell.match(text, at):
            start = cell.start("cell")
            row_start = max(row_start, *(text.rfind(end, at, start) + 1 for end in "\r\n"))
            at, shown = cell.end(), repr(text[start : start + 40])
            if not cell["close"]:
                if not last:
                    return row_start
                problem = f"is never closed. If the file is truncated, fetch it again. {_REMEDY}"
            elif cell["rest"] and self._may_be_footer(text, row_start, cell["inner"]):
                if last:
                    continue
                return row_start
            elif cell["rest"]:
                problem = f"is closed in the middle of a cell. {_REMEDY}"
            elif self._options.quote is None and self._are_rows(text, row_start, at, numeric):
                problem = "encloses lines that look like rows. If they are one cell, pass "
                problem += f"quote='\"'. {_REMEDY}"
            else:
                continue
            row = sum(1 for _ in self.rows(text[:row_start]))
            raise BadRow(row, f"the quote that opens {shown} {problem}")
        return len(text)

    def _may_be_footer(self, text: str, start: int, quoted: str) -> bool:
        beyond = islice(self.rows(text, start), self._options.skip_footer or 0, None)
        return not _LINE_END.search(quoted) and next(beyond, None) is None

    def _are_rows(self, text: str, start: int, within: int, numeric: list[bool]) -> bool:
        """Whether each line of a row would do as a row of its own."""
        stop = _LINE_END.search(text, within)
        lines = filter(None, _LINE_END.split(text[start : stop.start() if stop else None]))
        for line in lines:
            cells = line.split(None if self.delimiter == BLANKS else self.delimiter)
            if len(cells) < len(numeric):
                return False
            ends = ((cells[c].strip(), numeric[c]) for c in (0, -1))
            if any(so and len(cell) > 4 and not NUMBER_LIKE.fullmatch(cell) for cell, so in ends):
                return False
        return len(numeric) > 1
