"""What the user has settled about text files: see `scan`."""

import codecs
from dataclasses import dataclass
from numbers import Integral

BLANKS = r"\s+"
"""The delimiter of columns that are padded with spaces or tabs."""


@dataclass(frozen=True)
class CsvOptions:
    delimiter: str | None = None
    quote: str | None = None
    escape: str | None = None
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
        taken = {"\r", "\n"}
        for name, also in ("quote", ""), ("escape", ""), ("delimiter", BLANKS):
            mark = getattr(self, name)
            usable = isinstance(mark, str) and len(mark.encode()) == 1 and mark not in taken
            self._require(
                name, usable or mark == also, f'an ASCII character of its own, or "{also}"'
            )
            taken |= {mark, self.quote_mark}
        self._require("header", isinstance(self.header, bool), "True or False")
        self._require("decimal", self.decimal in (".", ","), '"." or ","')
        usable = self.thousands in (".", ",", " ", "'", "_") and self.thousands != self.point
        self._require("thousands", usable, "one of . , ' _ and space, other than the decimal mark")
        self._require("missing", all(isinstance(w, str) for w in self.missing), "text or numbers")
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

    @property
    def quote_mark(self) -> str:
        """Empty if nothing is quoted."""
        return '"' if self.quote is None else self.quote

    def unquoted(self, cell: str) -> str:
        """Arrow leaves the quotes on a cell if a space comes before them, as in `"a", "b"`."""
        quote, bare = self.quote_mark, cell.strip()
        enclosed = cell[:1] == " " and bare[:1] == bare[-1:] == quote and bare.count(quote) == 2
        return bare[1:-1] if enclosed else cell
