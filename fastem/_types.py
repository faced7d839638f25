"""Type names shared by every layer."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
type Data = Any
"""Anything row-shaped that a user may pass: see docs/data.md."""
