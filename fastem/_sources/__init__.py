"""Anything row-shaped, read as checked chunks. Nothing here knows a model."""

from fastem._sources.budget import Budget
from fastem._sources.concurrency import prefetch
from fastem._sources.opening import Scan, open_table, scan
from fastem._sources.output import atomic, check_writable, write_table
from fastem._sources.shelf import Shelf
from fastem._sources.table import Categories, Chunk, Coded, Request, Table

__all__ = [
    "Budget",
    "Categories",
    "Chunk",
    "Coded",
    "Request",
    "Scan",
    "Shelf",
    "Table",
    "atomic",
    "check_writable",
    "open_table",
    "prefetch",
    "scan",
    "write_table",
]
