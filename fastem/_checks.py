"""Checking arguments and attributes, with errors that say what is allowed."""

from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastem._types import Array

_LISTED = 10


class ArgumentError(ValueError, TypeError):
    """Both kinds, as in scikit-learn."""


def refuse(name: str, allowed: str, value: Any) -> ArgumentError:
    return ArgumentError(f"{name} must be {allowed}; got {value!r}.")


def flagged(items: Iterable[Any], chosen: Iterable[Any]) -> str:
    """The first few of the items that are `chosen`, for a message."""
    found = [str(item) for item, flag in zip(items, chosen) if flag]
    more = f" and {len(found) - _LISTED:,} more" if len(found) > _LISTED else ""
    return ", ".join(found[:_LISTED]) + more


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise refuse(name, "one of " + ", ".join(f'"{option}"' for option in options), value)
    return value


def integer(name: str, value: Any, least: int, alternative: str = "") -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise refuse(name, f"a whole number of at least {least}{alternative}", value)
    return int(value)


def non_negative(name: str, value: Any, default: float | None = None) -> float:
    if value is None and default is not None:
        return default
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < 1e300:
        raise refuse(name, "a finite number of at least 0", value)
    return float(value)


def array(name: str, value: Any, *shapes: tuple[int, ...]) -> Array:
    """A finite float64 copy, in one of `shapes`."""
    try:
        values = np.array(value, np.float64)
    except TypeError, ValueError, OverflowError:
        raise ArgumentError(f"{name} must be an array of numbers with shape {shapes[0]}.") from None
    if values.shape not in shapes:
        raise ValueError(
            f"{name} must have shape {' or '.join(map(str, shapes))}, but has shape {values.shape}."
        )
    if not np.isfinite(values).all():
        index = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0].tolist()
        raise ValueError(f"{name} must be finite, but {name}{index} is not.")
    return values


def bounded(name: str, value: Any, shape: tuple[int, ...], most: float = np.inf) -> Array:
    """Values from 0 to `most`."""
    values = array(name, value, shape)
    if values.min() < 0:
        raise ValueError(f"{name} must not be negative, but holds {values.min()}.")
    if values.max() > most:
        raise ValueError(f"{name} must be at most {most}, but holds {values.max()}.")
    return values


def distribution(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """Probabilities along the last axis. Their sums may be off by float32's rounding."""
    values = array(name, value, shape)
    totals = values.sum(axis=-1)
    if values.min() < 0 or np.abs(totals - 1).max() > 1e-5:
        raise ValueError(
            f"{name} must hold probabilities that sum to 1, but its least is {values.min():.6g} "
            f"and its sums run from {totals.min():.6g} to {totals.max():.6g}."
        )
    return values
