"""One text file. It is cut into runs of whole rows, which Arrow parses on several threads."""

import codecs
import gzip
import re
import zlib
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastem._kernels.text import plainly_quoted
from fastem._sources.blocks import Block, Columns
from fastem._sources.budget import Budget
from fastem._sources.cells import BadRow, in_column
from fastem._sources.concurrency import Workers
from fastem._sources.formats import File, damaged
from fastem._sources.source import Request, find_name
from fastem._sources.text import spelling, strays
from fastem._sources.text.layout import detect
from fastem._sources.text.options import BLANKS, CsvOptions

LONGEST_ROW = 1 << 24  # bytes
_HEAD_BYTES, _HEAD_LINES = 1 << 18, 40  # the layout is found from at least both
_TAIL_BYTES = 1 << 12  # of the last rows, among which totals and notes must stand out
_SUMMED_COLUMNS = 4  # enough to know a row of totals by
_REST_OF_LINE = re.compile(rb"[^\r\n]*+")
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)")


class CsvFile(File):
    """The first lines settle the layout and the types. Every later row must conform."""

    def __init__(self, path: Path, options: CsvOptions, expected: Collection[str]) -> None:
        self.path, self._options = path, options
        with self._open() as file:
            skipped, text = self._head(file)
        layout = detect(path, text, options, expected)
        self._start = skipped + len(text[: layout.rows[0].start if layout.rows else None].encode())
        self.n_rows = None if layout.rows else 0
        self._quoting, self.unused = layout.quoting, layout.unnamed
        self._labels = layout.names or range(len(layout.sample))
        self.head = Columns(lambda _: np.empty(0), 0, self._labels)
        # Only conclusions are kept, since there may be thousands of files.
        names = list(map(str, self._labels))
        literal = {c if isinstance(c, int) else find_name(names, c) for c in options.text}
        literal |= {c + len(names) for c in literal if c is not None and c < 0}
        self._columns = [
            spelling.Column(cells, layout.sample, c in literal, self._quoting.delimiter, options)
            for c, cells in enumerate(layout.sample)
        ]
        self._usual = strays.usual_labels(layout.rows)
        self._unvouched: dict[str, int] = {}
        if options.skip_after_header is None:
            self._unvouched["skip_after_header"] = 1
            strays.check_top(path, layout, self._usual)

    def numeric(self, column: int) -> bool:
        return self._columns[column].numeric

    def typed_by_hand(self, column: int) -> bool:
        return not self._columns[column].literal

    def blocks(self, request: Request, budget: Budget, workers: Workers) -> Iterator[Block]:
        if self.n_rows == 0:
            return
        for c in request.as_numbers():
            self._columns[c].check_marks(f'{self.path}, column "{self._labels[c]}"')
        runs, sums = self._runs(max(budget.chunk_bytes // 2, 1 << 12), request.every_row), []
        for block, own in workers.map(partial(self._block, request), runs):
            sums += own
            yield block
        if sums:
            strays.check_sums(self.path, sums, self._unvouched)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        """The file's bytes, as UTF-8."""
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        encoding = self._options.encoding
        try:
            with opener(self.path, "rb") as file:
                yield (
                    file
                    if encoding == "utf-8"
                    else pa.transcoding_input_stream(pa.PythonFile(file, "r"), encoding, "utf-8")
                )
        except UnicodeError as error:
            raise spelling.wrong_encoding(self.path, encoding, error) from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise damaged(self.path, "a gzip file", error) from None

    def _head(self, file: Any) -> tuple[int, str]:
        """How many bytes the user skips, and the whole lines that follow."""
        data, n_skipped = b"", self._options.skip_rows or 0
        while more := file.read(max(_HEAD_BYTES, len(data))):
            data += more
            if len(data) - _end_of_lines(data) > LONGEST_ROW:
                raise ValueError(f"{self.path}: {_too_long()}")
            wanted = 2 if len(data) > LONGEST_ROW // 8 else _HEAD_LINES
            if (
                max(data.count(b"\n"), data.count(b"\r")) > n_skipped + wanted
                and len(data) >= _HEAD_BYTES
            ):
                data = data[: _end_of_lines(data)]
                break
        if data[:40].count(0) > len(data[:40]) // 4:
            raise UnicodeError("it holds zero bytes")
        start = len(codecs.BOM_UTF8) * data.startswith(codecs.BOM_UTF8)
        for _, line in zip(range(n_skipped), _LINE.finditer(data + b"\n", start)):
            start = line.end()
        return start, data[start:].decode()

    def _runs(self, size: int, every_row: bool) -> Iterator[bytes]:
        """Without the footer. Rows that may be part of it are held back until more follow."""
        footer, held = self._options.skip_footer, b""
        filler = f"{self._separator}\r\n \t".encode()
        try:
            for run in self._whole_rows(size):
                if held and self._has_rows(run, max(footer or 0, strays.EDGE_ROWS), filler):
                    yield held
                    held = b""
                held = held + run if held else run
        except BadRow:
            yield held  # so that the row's number counts these too
            raise
        cut = self._footer_start(held, footer) if footer else len(held)
        table, dropped = held[:cut], held[cut:]
        if end := len(table.rstrip(filler)):  # the last row's own empty cells stay
            end += len(_REST_OF_LINE.findall(table, end)[0])
        n_empty = sum(bool(line.strip()) for line in table[end:].splitlines())
        if footer != 0 and not dropped.strip(filler):
            below = n_empty + (footer or 0)
            self._unvouched["skip_footer"] = 1 + below
            start = max(0, end - _TAIL_BYTES)
            for _ in range(strays.EDGE_ROWS):  # however long the rows are
                start = max(0, *(table.rfind(mark, 0, start) for mark in b"\r\n"))
            tail = table[start:end]
            rows = list(self._quoting.rows(tail.decode(errors="replace")))
            strays.check_bottom(self.path, rows, self._usual, below)
        keeps_tail = every_row or footer == 0
        self.n_empty_rows = 0 if keeps_tail else n_empty
        yield table if keeps_tail else table[:end]

    @staticmethod
    def _has_rows(run: bytes, n: int, filler: bytes) -> bool:
        """Whether more than `n` lines hold anything."""
        filled = (line for line in _LINE.finditer(run) if line[0].strip(filler))
        return any(count > n for count, _ in enumerate(filled, 1))

    def _footer_start(self, run: bytes, n_rows: int) -> int:
        """Rows are found from the front, since a quoted cell may hold several lines."""
        last = deque(self._quoting.rows(run.decode("latin-1")), n_rows)
        return last[0].start if last else 0

    def _whole_rows(self, size: int) -> Iterator[bytes]:
        quote, rest, more = self._options.quote_mark.encode(), b"", True
        with self._open() as file:
            file.read(self._start)
            while more:
                run: Any = bytearray(len(rest) + max(size, len(rest)))  # filled and cut in place
                run[: len(rest)] = rest
                more = file.readinto(memoryview(run)[len(rest) :])
                del run[len(rest) + more :]
                end = _end_of_lines(run) if more else len(run)
                rest, run[end:] = run[end:], b"\n" * (8 - end % 8)
                if self._options.escape or (quote and quote in run and not self._is_plain(run)):
                    cut = self._checked(run[:end], last=not more)
                    rest, run = run[cut:end] + rest, run[:cut]
                yield run
                if len(rest) > LONGEST_ROW:
                    self._checked(rest, last=True)
                    raise BadRow(0, _too_long())

    def _is_plain(self, run: bytes) -> bool:
        return plainly_quoted(memoryview(run), ord(self._separator), ord(self._options.quote_mark))

    def _checked(self, lines: bytes, last: bool) -> int:
        numeric = [column.numeric for column in self._columns]
        return self._quoting.whole_rows(lines.decode("latin-1"), numeric, last)

    @property
    def _separator(self) -> str:
        return " " if self._quoting.delimiter == BLANKS else self._quoting.delimiter

    def _block(self, request: Request, run: bytes) -> tuple[Block, list[strays.Sums]]:
        numbers, known = set(request.as_numbers()), dict(zip(request.categories, request.levels))
        plain = {c for c in numbers - set(request.keep) if self._columns[c].plain}
        cells, values = self._parse(run, request.columns() or [0], plain), {}
        for c in sorted({*numbers, *request.categories}):
            with in_column(c):
                column = self._columns[c]
                values[c] = (
                    column.numbers(cells[c])
                    if c in numbers
                    else column.levels(cells[c], known.get(c))
                )
        size = len(next(iter(cells.values())))
        self._check_for_names(run, values)
        summed = [*request.numbers, *request.counts][: _SUMMED_COLUMNS * bool(size)]
        block = Columns(values.__getitem__, size, self._labels, cells.__getitem__)
        vectors = [block.vector(slice(size), c).astype(float, copy=False) for c in summed]
        return block, [strays.Sums.of(vectors)] if vectors else []

    def _check_for_names(self, run: bytes, values: dict[int, Any]) -> None:
        """Files that were joined repeat their header, which text columns would take for levels."""
        for c, column in values.items():
            levels = column.dictionary.to_pylist() if pa.types.is_dictionary(column.type) else []
            if self._columns[c].literal or str(self._labels[c]) not in levels:
                return
        if not self.head.names or not values or len(self._labels) == 1:
            return
        named = [c for c in range(len(self._labels)) if c not in self.unused]
        same = [
            pc.equal(pc.utf8_trim_whitespace(cells), self._labels[c])
            for c, cells in self._parse(run, named, set()).items()
        ]
        for row in np.flatnonzero(np.all(same, axis=0))[:1]:
            remedy = "Remove it, or list the columns in text=[...] if it is data."
            raise BadRow(row, f"it repeats the header. {remedy}")

    def _parse(self, run: bytes, columns: list[int], plain: set[int]) -> dict[int, Any]:
        """The cells of `columns`: those in `plain` as numbers if that is easy, the rest as text."""
        options, quote = self._options, self._options.quote_mark.encode()
        if self._quoting.delimiter == BLANKS:
            run = _unpadded(run, re.escape(quote or b"\0"))
        for word in options.missing:
            if options.escape and options.escape in word:  # such as MySQL's \N
                ends = re.escape(self._separator) + r"\r\n"
                run = re.sub(
                    f"(?<![^{ends}]){re.escape(word)}(?![^{ends}])".encode(), quote * 2, run
                )
        reading = pa.csv.ReadOptions(
            column_names=list(map(str, range(len(self._labels)))),
            use_threads=False,
            block_size=len(run) + 2,
        )
        parsing = pa.csv.ParseOptions(
            delimiter=self._separator,
            quote_char=options.quote_mark or False,
            escape_char=options.escape or False,
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        )
        for typed in (plain, set()) if plain else (plain,):
            conversion = pa.csv.ConvertOptions(
                column_types={str(c): pa.float64() if c in typed else pa.string() for c in columns},
                include_columns=list(map(str, columns)),
                null_values=spelling.missing_words(options),
                decimal_point=options.point,
            )
            try:
                table = pa.csv.read_csv(pa.BufferReader(run or b"\n"), reading, parsing, conversion)
                return {
                    c: column.combine_chunks() if column.num_chunks != 1 else column.chunk(0)
                    for c, column in zip(columns, table.columns)
                }
            except pa.ArrowInvalid as error:
                failure = error
        raise self._explained(run, failure)

    def _explained(self, run: bytes, failure: Exception) -> Exception:
        width = len(self._labels)
        for number, row in enumerate(self._quoting.rows(run.decode(errors="replace"))):
            if len(row.cells) != width:
                remedy = (
                    "Quote any cell that holds the separator, such as a number with a comma"
                    if len(row.cells) > width
                    else "Complete the row, or fetch the file again if it is truncated"
                )
                return BadRow(
                    number,
                    f"expected {width} cells but found {len(row.cells)}, in "
                    f"{self._separator.join(row.cells)[:80]!r}. {remedy}. To drop lines above or "
                    "below the table, pass skip_rows= or skip_footer=.",
                )
        if "UTF8" in str(failure):
            return spelling.wrong_encoding(self.path, "utf-8", "it holds other bytes")
        return damaged(self.path, "CSV", failure)


def _end_of_lines(data: bytes) -> int:
    newline = data.rfind(b"\n") + 1
    return max(newline, data.rfind(b"\r", newline) + 1)


def _too_long() -> str:
    return f"a row is longer than {LONGEST_ROW >> 20} MiB, which is the limit. Use Parquet."


def _unpadded(run: bytes, quote: bytes) -> bytes:
    """One space between cells, and none around them."""
    if not re.search(quote, run):
        return b"\n".join([b" ".join(line.split()) for line in run.splitlines()])
    kept = rb"((?<!\S)Q(?:[^Q]|QQ)*+Q|(?<=\S)[ \t](?=[ \t]*+\S))|[ \t]+".replace(b"Q", quote)
    return re.sub(
        kept, lambda match: (match[1] or b"").replace(b"\t", b" ", match[1] == b"\t"), run
    )
