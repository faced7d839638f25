"""Checking arguments and attributes, with errors that say what is allowed."""

from __future__ import annotations

import os
import secrets
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastem._fitting.fit import ALGORITHMS, Settings
from fastem._fitting.starts import KINDS
from fastem._kernels.runtime.threads import usable_cores
from fastem._types import Array

WEIGHT_KINDS = ("auto", "frequency", "sampling")


class ArgumentError(ValueError, TypeError):
    """Both kinds, as in scikit-learn."""


def refuse(name: str, allowed: str, value: Any) -> ArgumentError:
    return ArgumentError(f"{name} must be {allowed}; got {value!r}.")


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
    except (TypeError, ValueError, OverflowError):
        raise ArgumentError(f"{name} must be an array of numbers with shape {shapes[0]}.") from None
    if values.shape not in shapes:
        raise ValueError(
            f"{name} must have shape {' or '.join(map(str, shapes))}, but has shape {values.shape}."
        )
    if not np.isfinite(values).all():
        index = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0].tolist()
        raise ValueError(f"{name} must be finite, but {name}{index} is not.")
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


def thread_count(n_threads: Any) -> int:
    if n_threads is None:
        return usable_cores()
    return min(integer("n_threads", n_threads, 1, ", or None for all cores"), usable_cores())


def seed_of(random_state: Any) -> int:
    """NumPy's global generator is never used."""
    if random_state is None:
        return secrets.randbits(62)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(1 << 62))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(1 << 31))
    return integer("random_state", random_state, 0, ", a NumPy generator, or None")


def settings_of(estimator: Any) -> Settings:
    choice("weight_kind", estimator.weight_kind, WEIGHT_KINDS)
    integer(
        "verbose",
        int(estimator.verbose) if isinstance(estimator.verbose, bool) else estimator.verbose,
        0,
    )
    integer("verbose_interval", estimator.verbose_interval, 1)
    if not isinstance(estimator.warm_start, bool | np.bool_):
        raise refuse("warm_start", "True or False", estimator.warm_start)
    if not isinstance(estimator.checkpoint, str | os.PathLike | None):
        raise refuse("checkpoint", "a directory or None", estimator.checkpoint)
    search = isinstance(estimator.n_init, str) and estimator.n_init == "auto"
    return Settings(
        choice("algorithm", estimator.algorithm, ALGORITHMS),
        non_negative("tol", estimator.tol),
        integer("max_iter", estimator.max_iter, 0),
        None if search else integer("n_init", estimator.n_init, 1, ', or "auto"'),
        choice("init_params", estimator.init_params, ("auto", *KINDS)),
    )


def fixed_of(estimator: Any, allowed: Collection[str]) -> frozenset[str]:
    names = [estimator.fixed] if isinstance(estimator.fixed, str) else estimator.fixed
    if not isinstance(names, Collection):
        raise refuse("fixed", 'a tuple of names, such as ("means",)', names)
    aliases = {"precisions": "covariances"}  # starting covariances are given as precisions
    options = [*allowed, *(alias for alias, name in aliases.items() if name in allowed)]
    return frozenset(
        aliases.get(choice("Each name in fixed", name, options), name) for name in names
    )
