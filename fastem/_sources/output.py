"""Files that appear whole or not at all."""

import errno
import gzip
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy from pyarrow import csv, parquet

from fastem._sources.cache import SpillError
lazy from fastem._sources.arrow import try_cast

type PathLike = str | os.PathLike[str]
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_FORMULA = r"^[\t\r]*[-+=@]"
_NUMBER = r"^[-+][0-9.,]*[0-9][0-9.,]*([eE][-+]?[0-9]+)?%?\s*$"
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Give a temporary path that replaces `path` if the block succeeds, and is removed if not."""
    target = _checked_target(path, inputs)
    temporary = _draft(path, target)
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        if error.errno in _FULL and not isinstance(error, SpillError):
            raise _cannot_write(path, error) from None
        raise
    finally:
        temporary.unlink(missing_ok=True)


def check_writable(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Raise now, before long work, whatever `atomic` would raise on entry."""
    _draft(path, _checked_target(path, inputs)).unlink()


def _draft(path: PathLike, target: Path) -> Path:
    # The suffix stays last, for writers that go by it.
    temporary = target.with_name(f".fastem-{os.urandom(6).hex()}{target.suffix}")
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise _cannot_write(path, error) from None
    return temporary


def _checked_target(path: PathLike, inputs: Iterable[PathLike]) -> Path:
    target = Path(path).expanduser().resolve()  # write through a link, as `open` would
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {path}: the folder {target.parent} does not exist. Create it first."
        )
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Give a file's name.")
    if target.exists():
        if not target.is_file():
            raise ValueError(f"Cannot write {path}: it is not an ordinary file.")
        for source in inputs:
            if os.path.exists(source) and target.samefile(source):
                raise ValueError(
                    f"Writing {path} would replace the input {source}. Choose another name."
                )
    return target


def _cannot_write(path: PathLike, error: OSError) -> OSError:
    cause = os.strerror(error.errno) if error.errno else error
    remedy = "Free some disk space" if error.errno in _FULL else "Check the folder's permissions"
    return OSError(
        error.errno,
        f"Cannot write {path}: {cause}. Nothing was replaced. {remedy}, or write elsewhere.",
    )


def write_table(
    path: PathLike, tables: Iterable[Any], inputs: Iterable[PathLike] = (), exact_text: bool = False
) -> int:
    """Stream pyarrow tables to one Parquet, CSV or TSV file, chosen by the suffix of `path`.

    Returns how many cells were given an apostrophe, so that a spreadsheet will not run them.
    """
    name = Path(path).name.lower()
    delimiter = _DELIMITERS.get(Path(name.removesuffix(".gz")).suffix)
    if delimiter is None and not name.endswith((".parquet", ".pq")):
        raise ValueError(
            f"Cannot tell what format to write {path} in. "
            "End its name with .parquet, .csv, .tsv, .csv.gz or .tsv.gz."
        )
    with atomic(path, inputs) as temporary, ExitStack() as stack:
        guard = _FormulaGuard()
        rest = iter(tables) if delimiter is None else map(_spelt, tables)
        rest = rest if exact_text or delimiter is None else map(guard, rest)
        first = next(rest, None)
        if first is None:
            raise ValueError(f"There are no rows to write to {path}.")
        sink: Any = stack.enter_context(temporary.open("wb"))
        if name.endswith(".gz"):
            sink = stack.enter_context(gzip.GzipFile("", "wb", 1, sink, mtime=0))
        schema = first.schema
        writer = stack.enter_context(_writer(sink, schema, delimiter))
        for table in chain([first], rest):
            writer.write_table(_conformed(table, schema, path))
    return guard.n_cells + guard.n_names


def _spelt(table: Any) -> Any:
    """With text for durations and UUIDs, which Arrow would write as bare numbers or not at all."""
    for at, field in enumerate(table.schema):
        if pa.types.is_duration(field.type) or str(field.type) == "extension<arrow.uuid>":
            text = [None if cell is None else str(cell) for cell in table[at].to_pylist()]
            table = table.set_column(at, field.name, pa.array(text, pa.string()))
    return table


class _FormulaGuard:
    """Puts an apostrophe before text that a spreadsheet would run, and counts such cells."""

    n_cells = n_names = 0

    def __call__(self, table: Any) -> Any:
        names, self.n_names = self._guarded(pa.array(table.column_names))
        columns = [self._guarded(column) for column in table.columns]
        self.n_cells += sum(n for _, n in columns)
        return pa.table([column for column, _ in columns], names=names.to_pylist())

    @staticmethod
    def _guarded(column: Any) -> tuple[Any, int]:
        if not any(word in str(column.type) for word in ("string", "binary")) or pa.types.is_nested(
            column.type
        ):
            return column, 0
        text = column.cast(pa.string())
        runs = pc.and_not(
            pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER)
        )
        return pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text), pc.sum(
            runs
        ).as_py() or 0


def _writer(sink: Any, schema: Any, delimiter: str | None) -> Any:
    if len(set(schema.names)) < len(schema.names):
        twice = next(name for name in schema.names if schema.names.count(name) > 1)
        raise ValueError(f'The output would have two columns named "{twice}". Rename or drop one.')
    if delimiter is None:
        # Scores never repeat, so trying a dictionary on them only costs time.
        repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
        return parquet.ParquetWriter(sink, schema, use_dictionary=repeating)
    for field in schema:
        if pa.types.is_nested(field.type) or isinstance(field.type, pa.BaseExtensionType):
            raise ValueError(f'CSV cannot hold column "{field.name}" ({field.type}). Use Parquet.')
    return csv.CSVWriter(sink, schema, write_options=csv.WriteOptions(delimiter=delimiter))


def _conformed(table: Any, schema: Any, path: PathLike) -> Any:
    """The table with the first table's types, provided that no value changes."""
    for position, (field, column) in enumerate(zip(schema, table.columns)):
        if table.field(position) == field:
            continue
        cast = try_cast(column, field.type)
        if cast is None or not (
            column.null_count == len(column) or try_cast(cast, column.type) == column
        ):
            raise ValueError(
                f'Cannot write {path}: column "{field.name}" changes from {field.type} to '
                f"{column.type} part way. Give it one type in all the input."
            )
        table = table.set_column(position, field, cast)
    return table
