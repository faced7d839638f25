"""One CSV or TSV file, parsed a run of lines at a time."""

from __future__ import annotations

import csv
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fastem._sources import spelling
from fastem._sources.blocks import Block, Columns
from fastem._sources.dialect import CsvOptions, detect, is_numeric
from fastem._sources.formats import File, damaged
from fastem._sources.table import Request
from fastem._types import Array

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 1000, 1 << 18
_LONGEST_CELL = 1 << 20
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|mean|average)\b.{0,12}", re.IGNORECASE)


class CsvFile(File):
    """The first lines settle the layout and the types. Every later row must conform."""

    def __init__(self, path: Path, options: CsvOptions) -> None:
        self.path, self._options = path, options
        with self._open() as file:
            lines = list(islice(file, (options.skip_rows or 0) + 40))
            lines += file.readlines(_SAMPLE_CHARACTERS)[:_SAMPLE_LINES]
            if lines and lines[0].count("\0") > len(lines[0]) // 4:
                raise UnicodeError("it holds zero bytes")
            layout = detect(path, lines, options)
        self._delimiter, self._skip, self.index = layout.delimiter, layout.skip, layout.unnamed
        self._labels = layout.names or range(len(layout.sample))
        self.head = Columns(lambda _: np.empty(0), 0, self._labels)
        # Only conclusions are kept, since there may be thousands of files.
        sample = layout.sample
        literal = set(options.text)
        self._literal = {c for c, name in enumerate(self._labels) if {c, str(name)} & literal}
        self._kinds = {c: spelling.level_kind(cells) for c, cells in enumerate(sample) if cells}
        self._kinds |= dict.fromkeys(self._literal, "text")
        self._numeric = [is_numeric(cells) and not spelling.has_codes(cells) for cells in sample]
        self._usual = {
            cell for cells in sample for cell in cells[:-1] if _TOTAL.fullmatch(cell)
        }  # as opposed to the label of a totals row
        unsettled = self._delimiter != "," and not (options.decimal or options.thousands)
        self._ambiguous = {
            c: next(cell for cell in cells if "." in cell)
            for c, cells in enumerate(sample)
            if unsettled and spelling.points_may_group(cells, sample)
        }

    def numeric(self, column: int) -> bool:
        return self._numeric[column] and column not in self._literal

    def blocks(self, request: Request, chunk_bytes: int) -> Iterator[Block]:
        numbers, columns = set(request.as_numbers()), request.columns() or [0]
        self._check_marks(numbers)
        plain = {c for c in numbers - set(request.keep) if self._kinds.get(c) != "truths"}
        totals, start = _Totals(), 0
        for text, last in self._runs(max(chunk_bytes // 4, 1 << 12)):
            if last and self._options.skip_footer is None:
                text = self._without_empty_tail(text)
                self._check_last_label(text)
            table = self._parse(text, columns, plain, start)
            if not table.num_rows:
                continue
            fetch = partial(self._values, table, numbers, not start)
            block = Columns(fetch, table.num_rows, self._labels, partial(_written, table))
            yield block
            start += block.size
            if self._options.skip_footer is None:
                rows = slice(0, block.size)
                totals.add([block.vector(rows, c) for c in (*request.numbers, *request.counts)])
        if totals.end_with_sums():
            raise self._totals_error(f"row {start:,}, holds the sum of the rows above it")

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        encoding = self._options.encoding
        try:
            with opener(
                self.path,
                "rt",
                encoding="utf-8-sig" if encoding == "utf-8" else encoding,
                newline="",
            ) as file:
                yield file
        except UnicodeError as error:
            raise ValueError(
                f"{self.path} is not {encoding} text ({error}). Pass its encoding, such as "
                'encoding="cp1252" or encoding="utf-16", or save it as UTF-8.'
            ) from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise damaged(self.path, "a gzip file", error) from None
        except csv.Error as error:
            raise damaged(self.path, "CSV: a quote may be left open", error) from None

    def _runs(self, size: int) -> Iterator[tuple[str, bool]]:
        """Runs of whole rows, less the footer, and whether each is the last."""
        footer = self._options.skip_footer or 0
        with self._open() as file:
            for _ in islice(file, self._skip):
                pass
            text = ""
            while more := self._whole_rows(file, size):
                if text and _drop_lines(more, footer).strip():
                    yield text, False
                    text = ""
                text += more
            yield _drop_lines(text, footer), True

    def _whole_rows(self, file: TextIO, size: int) -> str:
        text = file.read(size) + file.readline()
        if '"' not in text or text.count('"') % 2 == 0:
            return text
        # A quote opens a cell only at the cell's start; elsewhere it is a character, as in 5".
        quoted = re.compile(rf'"(?<![^{re.escape(self._delimiter)}\r\n]")(?:[^"]++|"")*+("?)')
        start = 0
        while opened := next((m for m in quoted.finditer(text, start) if not m[1]), None):
            start, more = opened.start(), file.read(1 << 12) + file.readline()
            if not more or len(text) - start > _LONGEST_CELL:
                raise ValueError(
                    f"{self.path}: the quote that opens {text[start : start + 40]!r} is never "
                    "closed. Close it, or fetch the file again if it is truncated."
                )
            text += more
        return text

    def _parse(self, text: str, columns: list[int], plain: set[int], start: int) -> Any:
        """The cells of `columns`: those in `plain` as numbers if that is easy, the rest as text."""
        if not text or text.isspace():
            return pa.table({})
        data, options = text.encode(), self._options
        read = partial(
            pyarrow.csv.read_csv,
            read_options=pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(len(self._labels)))),
                block_size=len(data) + 1,
                use_threads=False,
            ),
            parse_options=pyarrow.csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
            ),
        )
        for typed in (plain, set()) if plain and not options.thousands else (set(),):
            conversion = pyarrow.csv.ConvertOptions(
                column_types={str(c): pa.float64() if c in typed else pa.string() for c in columns},
                include_columns=list(map(str, columns)),
                null_values=spelling.missing_words(options),
                decimal_point=options.point,
            )
            try:
                return read(pa.BufferReader(data), convert_options=conversion)
            except pa.ArrowInvalid as error:
                failure = error
        raise self._ragged(text, start) or damaged(self.path, "CSV", failure)

    def _ragged(self, text: str, start: int) -> ValueError | None:
        rows = csv.reader(text.splitlines(keepends=True), delimiter=self._delimiter)
        width = len(self._labels)
        filled = (cells for cells in rows if len(cells) > 1 or "".join(cells).strip())
        for row, cells in enumerate(filled, start + 1):
            if len(cells) != width:
                remedy = (
                    "Quote any cell that holds the separator, such as a number with a comma"
                    if len(cells) > width
                    else "Complete the row, or fetch the file again if it is truncated"
                )
                return ValueError(
                    f"{self.path}, row {row:,}: expected {width} cells but found {len(cells)}, in "
                    f"{self._delimiter.join(cells)[:80]!r}. {remedy}. To drop lines above or "
                    "below the table, pass skip_rows= or skip_footer=."
                )
        return None

    def _values(self, table: Any, numbers: set[int], first_block: bool, column: int) -> Any:
        cells = _written(table, column)
        if cells.type == pa.float64():
            return cells
        missing = spelling.missing_words(self._options, column in self._literal)
        text = spelling.cleaned(cells, missing)
        if column not in self._kinds and text.null_count < len(text):
            self._kinds[column] = spelling.level_kind(text.drop_null()[:_SAMPLE_LINES].to_pylist())
        kind = self._kinds.get(column)
        if kind == "truths":
            return spelling.to_truths(text)
        if kind == "numbers" or column in numbers:
            return spelling.to_numbers(text, self._options, column not in numbers, first_block)
        return text

    def _check_marks(self, numbers: set[int]) -> None:
        for column in numbers & self._ambiguous.keys():
            raise ValueError(
                f'{self.path}, column "{self._labels[column]}": the point in '
                f'"{self._ambiguous[column]}" may be a decimal mark or may group thousands. '
                'Pass decimal="." or thousands=".".'
            )

    def _without_empty_tail(self, text: str) -> str:
        """Drop the rows of bare separators that spreadsheets leave under a table.

        Where such rows also occur higher up, they are rows whose values are all missing.
        """
        mark = self._delimiter
        end = len(text.rstrip(f"{mark}\r\n"))
        tail = text[end:].splitlines()
        if not any(tail[1:]) or re.search(rf"[\r\n]{re.escape(mark)}+[\r\n]", text[:end]):
            return text
        return text[:end] + tail[0] if end else ""

    def _check_last_label(self, text: str) -> None:
        text = text.rstrip(f" \t\r\n{self._delimiter}")
        for cell in text[len(_drop_lines(text, 1)) :].split(self._delimiter):
            label = cell.strip('" \r\n')
            if _TOTAL.fullmatch(label) and label not in self._usual:
                raise self._totals_error(f'labelled "{label}", looks like totals')

    def _totals_error(self, reason: str) -> ValueError:
        return ValueError(
            f"{self.path}: the last row, {reason}. "
            "Pass skip_footer=1 to drop a totals row, or skip_footer=0 if it is data."
        )


class _Totals:
    """Running sums that tell whether the last row is the total of the others."""

    def __init__(self) -> None:
        self._sums: Any = 0.0
        self._nonzero: Any = 0
        self._peaks: Any = 0.0  # of all rows but the last
        self._last: Any = 0.0

    def add(self, vectors: list[Array]) -> None:
        vectors = [np.where(np.isfinite(vector), vector, 0.0) for vector in vectors]
        peaks = [np.abs(vector[:-1]).max(initial=0) for vector in vectors]
        self._peaks = np.maximum(np.maximum(self._peaks, np.abs(self._last)), peaks)
        with np.errstate(all="ignore"):
            self._sums = self._sums + np.array([vector.sum() for vector in vectors])
        self._nonzero = self._nonzero + np.array([np.count_nonzero(v) for v in vectors])
        self._last = np.array([vector[-1] for vector in vectors])

    def end_with_sums(self) -> bool:
        if not np.size(self._last):
            return False
        matches = np.isclose(self._sums - self._last, self._last, rtol=1e-5, atol=0)
        telling = (self._nonzero > 5) & (np.abs(self._last) > self._peaks)
        return bool((matches & telling).any() and 2 * matches.sum() >= matches.size)


def _written(table: Any, column: int) -> Any:
    return table[str(column)]


def _drop_lines(text: str, count: int) -> str:
    """The text without its last `count` lines that are not blank."""
    for _ in range(count):
        text = text.rstrip()
        text = text[: max(text.rfind("\n"), text.rfind("\r")) + 1]
    return text
