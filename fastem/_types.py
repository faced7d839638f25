"""Type names shared by every layer."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Data: TypeAlias = Any
"""Anything row-shaped that a user may pass: see docs/data.md."""
