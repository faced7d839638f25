"""What the text in a CSV column means: numbers in the file's own spelling, or levels."""

import contextlib
import datetime
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastem._sources.arrow import as_dictionary, parse_numbers, try_cast
from fastem._sources.cells import NOT_A_NUMBER, BadCell
from fastem._sources.levels import spelt_date
from fastem._sources.text.options import CsvOptions
from fastem._types import Array

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
# A number in any country's spelling, with any currency or percent sign.
NUMBER_LIKE = re.compile(
    r"""[-+\u2212(]? [$€£]? \s? -?
    (?: (?: \d+ | \d{1,3} (?:[.,'\u2019\s]\d{2,3})* [.,'\u2019\s]\d{3} ) (?:[.,]\d*)?
      | [.,]\d+ | inf | infinity )
    (?:e[-+]?\d+)? \s? [%€)-]?""",
    re.VERBOSE | re.IGNORECASE,
)
_TRUTHS = {"true", "false"}
_CODE = re.compile(r"0\d+|\d{16,}")  # which would lose leading zeros or digits as a number
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:?\d\d)?")
_TIME = re.compile(r"\d\d:\d\d:\d\d\.\d{6}(\d{3})?")
_POINTS_GROUP = re.compile(r"-?(0|[1-9]\d{0,2}(\.\d{3})*)")
_AS_TEXT = " To take this column's levels as text, list it in text=[...]."
_REMEMBERED = 4096  # spellings of one column's levels


def is_numeric(cells: list[str]) -> bool:
    """Whether at least half are numbers: a few words are then faults, and not categories."""
    some = cells[:: max(1, len(cells) // 50)]
    return 2 * sum(bool(NUMBER_LIKE.fullmatch(cell)) for cell in some) >= max(1, len(some))


def missing_words(options: CsvOptions, literal: bool = False) -> tuple[str, ...]:
    """In a `literal` column NA is a level like any other."""
    return (*(("",) if literal else MISSING), *options.missing)


def wrong_encoding(path: object, encoding: str, cause: object) -> ValueError:
    return ValueError(
        f"{path} is not {encoding} text ({cause}). Pass its encoding, such as "
        'encoding="cp1252" or encoding="utf-16", or save it as UTF-8.'
    )


def _kind_of(sample: list[str]) -> str:
    """Whether a column's levels are "numbers", "truths" or "text", going by its first cells."""
    distinct = set(sample)
    if {cell.lower() for cell in distinct} <= _TRUTHS:
        return "truths"
    if not is_numeric(sample) or any(map(_CODE.fullmatch, distinct)):
        return "text"
    # A few words, or any marks such as "." or "?", are strays, which are then reported.
    words = {
        cell for cell in distinct if not NUMBER_LIKE.fullmatch(cell) and re.search(r"\w", cell)
    }
    return (
        "numbers" if sum(cell in words for cell in sample) <= max(1, len(sample) // 100) else "text"
    )


class Column:
    """How to read one column, as its first cells and the user's options settle it."""

    def __init__(
        self,
        sample: list[str],
        table: list[list[str]],
        literal: bool,
        delimiter: str,
        options: CsvOptions,
    ) -> None:
        self.literal, self._options = literal, options
        self._missing = missing_words(options, literal)
        self._kind = "text" if literal else _kind_of(sample) if sample else None
        self.numeric = not literal and is_numeric(sample) and not any(map(_CODE.fullmatch, sample))
        self.plain = self._kind != "truths" and not options.thousands
        """Whether Arrow can read it as numbers unaided."""
        unsettled = delimiter != "," and not (options.decimal or options.thousands)
        self._ambiguous = _may_be_grouped(sample, table) if unsettled else None
        self._levels: dict[str, Any] = {}

    def check_marks(self, place: str) -> None:
        if self._ambiguous:
            raise ValueError(
                f'{place}: the point in "{self._ambiguous}" may be a decimal mark or may group '
                'thousands. Pass decimal="." or thousands=".".'
            )

    def numbers(self, cells: Any) -> Any:
        if cells.type == pa.float64():
            return cells
        text = self._cleaned(cells)
        return (
            _to_truths(text)
            if self._settled(text) == "truths"
            else _to_numbers(text, self._options)
        )

    def levels(self, cells: Any, known: Array | None) -> Any:
        """A dictionary array. A fitted model's `known` levels settle what the cells mean."""
        coded = as_dictionary(cells)
        spellings = list(map(self._options.unquoted, coded.dictionary.to_pylist()))
        try:
            levels = self._found(spellings) if known is None else self._matched(spellings, known)
        except BadCell as bad:
            bad.row = int(np.argmax(coded.indices.to_numpy() == bad.row))
            raise
        return pa.DictionaryArray.from_arrays(coded.indices, pa.array(levels), safe=False)

    def _cleaned(self, text: Any) -> Any:
        """Without padding, and with null for the words that mean missing."""
        text = pc.utf8_trim_whitespace(text)
        return pc.if_else(pc.is_in(text, pa.array(self._missing)), None, text)

    def _settled(self, text: Any) -> str | None:
        if self._kind is None and text.null_count < len(text):  # the first rows were empty
            self._kind = _kind_of(text.drop_null()[:1000].to_pylist())
        return self._kind

    def _found(self, spellings: list[str]) -> list[Any]:
        with contextlib.suppress(KeyError):
            return [self._levels[spelling] for spelling in spellings]
        text = self._cleaned(pa.array(spellings, pa.string()))
        if (kind := self._settled(text)) == "numbers":
            for at, cell in enumerate(text.to_pylist()):
                if cell and _CODE.fullmatch(cell):
                    raise BadCell(at, cell, f"would lose digits as a number.{_AS_TEXT}")
            levels = _to_numbers(text, self._options, _AS_TEXT).to_pylist()
        elif kind == "truths":
            levels = _to_truths(text).to_pylist()
        else:
            levels = text.to_pylist() if self.literal else list(map(_as_level, text.to_pylist()))
        if len(self._levels) < _REMEMBERED:
            self._levels.update(zip(spellings, levels))
        return levels

    def _matched(self, spellings: list[str], known: Array) -> list[Any]:
        declared = missing_words(self._options, literal=True)
        levels = set(known.tolist())
        found = [
            self._match(spelling, levels, known.dtype.kind, declared) for spelling in spellings
        ]
        if len({isinstance(level, str) for level in found if level is not None}) == 1:
            return found
        # Beside a word that the model does not know, its own levels must be spelt as text too.
        spelt = {level: str(level) for level in levels}
        return [None if level is None else spelt.get(level, str(level)) for level in found]

    def _match(self, spelling: str, levels: set[Any], kind: str, declared: tuple[str, ...]) -> Any:
        cell = spelling.strip()
        if cell in declared:
            return None
        if spelling in levels or cell in levels:
            return spelling if spelling in levels else cell
        if cell in self._missing:
            return None
        if kind == "b":
            return {
                "true": True,
                "false": False,
                "1": True,
                "0": False,
                "1.0": True,
                "0.0": False,
            }.get(cell.lower(), cell)
        if cell.lower() in _TRUTHS and kind in "iuf":
            return int(cell.lower() == "true")
        if kind in "iuf" and NUMBER_LIKE.fullmatch(cell):
            with contextlib.suppress(BadCell):
                exact = re.fullmatch(r"-?[0-9]{1,19}", cell) and abs(int(cell)) < 2**63
                return (
                    int(cell) if exact else _to_numbers(pa.array([cell]), self._options)[0].as_py()
                )
        return _as_level(cell)


def _as_level(cell: str | None) -> str | None:
    """A moment is the same level however a library writes it."""
    if cell and _MOMENT.fullmatch(cell):
        with contextlib.suppress(ValueError):
            return spelt_date(datetime.datetime.fromisoformat(cell))
    if cell and _TIME.fullmatch(cell):
        return cell[:15].removesuffix(".000000")
    return cell


def _may_be_grouped(sample: list[str], table: list[list[str]]) -> str | None:
    """A cell such as 1.234, if no cell rules out 1234 and something speaks for it."""
    example = next((cell for cell in sample if "." in cell), None)
    if not example or not all(map(_POINTS_GROUP.fullmatch, sample)):
        return None
    commas = any("," in cell and NUMBER_LIKE.fullmatch(cell) for c in table for cell in c[:20])
    return example if commas or any(cell.count(".") != 1 for cell in sample) else None


def _to_truths(text: Any) -> Any:
    text = pc.utf8_lower(text)
    if (truths := try_cast(text, pa.bool_())) is not None:
        return truths
    row = pc.index(pc.is_in(text, pa.array([*_TRUTHS, "0", "1", None])), False).as_py()
    problem = "is neither true nor false. Fix the cell, or list the column in text=[...]."
    raise BadCell(row, text[row].as_py(), problem)


def _to_numbers(text: Any, options: CsvOptions, advice: str = "") -> Any:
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
        declaring = f'{NOT_A_NUMBER} If it always means missing, pass missing=["{cell[:60]}"].'
        raise BadCell(
            bad.row, cell, (_spelling_advice(cell, options) or declaring) + advice
        ) from None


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
