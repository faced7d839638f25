"""From paths, globs and folders to the files behind them, and the partition keys in their names."""

import glob
import os
import re
from collections.abc import Sequence
from fnmatch import fnmatch
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from fastem._sources.output import PathLike

_HIDDEN = ("_", ".")
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


class Listing(NamedTuple):
    paths: tuple[Path, ...]
    folder_keys: frozenset[str]  # partition keys that are columns even if nobody asks for them
    misordered: tuple[Path, Path] | None  # files that a glob puts out of their numbers' order


def list_files(patterns: Sequence[PathLike]) -> Listing:
    if not patterns:
        raise ValueError("No files were given. Pass a path, a glob or a list of them.")
    paths, keys, misordered = [], set[str](), None
    for name in map(os.path.expanduser, patterns):
        if "://" in name:
            raise ValueError(f'{name} is not a local file. Pass pyarrow.dataset.dataset("{name}").')
        if os.path.isdir(name):
            paths += (found := _in_folder(Path(name)))
            keys.update(key for path in found for key in _keys(path.relative_to(name)))
        elif os.path.isfile(name):
            paths.append(Path(name))
        else:
            paths += (found := _matching(name))
            pairs = (pair for pair in pairwise(found) if _numbers_first(*pair))
            misordered = misordered or next(pairs, None)
    return Listing(tuple(paths), frozenset(keys), misordered)


def _natural(path: Path) -> list[Any]:
    """A key by which part.2 comes before part.10."""
    return [int(run) if at % 2 else run for at, run in enumerate(re.split(r"([0-9]+)", str(path)))]


def _numbers_first(earlier: Path, later: Path) -> bool:
    """Whether the names differ only in their numbers, by which `later` comes first."""
    a, b = _natural(earlier), _natural(later)
    return next((at % 2 == 1 and x > y for at, (x, y) in enumerate(zip(a, b)) if x != y), False)


def _in_folder(folder: Path) -> list[Path]:
    if (folder / "_delta_log").is_dir():
        raise ValueError(
            f"{folder} is a Delta table, whose files may hold deleted rows. "
            f'Pass polars.scan_delta("{folder}").'
        )
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True, onerror=_raise):
        folders[:] = [name for name in folders if not name.startswith(_HIDDEN)]
        found += [Path(parent, name) for name in names if not name.startswith(_HIDDEN)]
    if not found:
        raise FileNotFoundError(f"There are no files in the folder {folder}.")
    examples = {Path(path.name.lower().removesuffix(".gz")).suffix: path for path in sorted(found)}
    if len(examples) > 1:
        one, other, *_ = examples.values()
        raise ValueError(
            f"The folder {folder} holds files of several kinds, such as {one.name} and "
            f'{other.name}. Choose with a glob, such as "{folder / "**" / f"*{one.suffix}"}".'
        )
    return sorted(sorted(found), key=_natural)


def _raise(error: OSError) -> None:
    raise error


def _matching(pattern: str) -> list[Path]:
    if os.path.exists(pattern):
        raise ValueError(f"{pattern} can be read only once. Save it to an ordinary file first.")
    if not glob.has_magic(pattern):
        raise FileNotFoundError(f"There is no file {pattern}. Check the name and the folder.")
    spelt_out = [part for part in Path(pattern).parts if part.startswith(_HIDDEN)]

    def wanted(path: Path) -> bool:
        hidden = (part for part in path.parts if part.startswith(_HIDDEN))
        return path.is_file() and all(any(fnmatch(h, part) for part in spelt_out) for h in hidden)

    matches = list(filter(wanted, map(Path, sorted(set(glob.glob(pattern, recursive=True))))))
    if not matches:
        raise FileNotFoundError(f"No file matches {pattern}. Check the pattern and the folder.")
    return matches


def _keys(path: Path) -> dict[str, str | None]:
    pairs = (map(unquote, part.split("=", 1)) for part in path.parts[:-1] if "=" in part[1:])
    return {key: None if value == _NULL_KEY else value for key, value in pairs}


def partition_keys(paths: Sequence[Path]) -> dict[str, list[Any]]:
    """Each Hive key's value for each file. As in pyarrow, they are numbers if all are whole."""
    found = [_keys(path) for path in paths]
    columns: dict[str, list[Any]] = {
        key: [own.get(key) for own in found]
        for key in dict.fromkeys(k for own in found for k in own)
    }
    for key, values in columns.items():
        if all(value is None or re.fullmatch(r"-?[0-9]{1,18}", value) for value in values):
            columns[key] = [None if value is None else int(value) for value in values]
    return columns
