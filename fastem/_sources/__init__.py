"""Anything row-shaped, read as checked chunks. Nothing here knows a model."""

from fastem._sources.budget import Budget
from fastem._sources.cache import Cache
from fastem._sources.concurrency import prefetch
from fastem._sources.opening import Scan, open_source, scan
from fastem._sources.output import atomic, check_writable, write_table
from fastem._sources.source import Categories, Chunk, Coded, Request, Source

__all__ = [
    "Budget",
    "Cache",
    "Categories",
    "Chunk",
    "Coded",
    "Request",
    "Scan",
    "Source",
    "atomic",
    "check_writable",
    "open_source",
    "prefetch",
    "scan",
    "write_table",
]
