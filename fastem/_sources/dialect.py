"""How a CSV file is laid out."""

from __future__ import annotations

from dataclasses import dataclass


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
