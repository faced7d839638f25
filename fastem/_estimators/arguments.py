"""The arguments that every estimator has."""

import os
import secrets
from collections.abc import Collection
from typing import Any

import numpy as np

from fastem._checks import choice, integer, non_negative, refuse
from fastem._fitting.beginning import Settings
from fastem._fitting.recipe import ALGORITHMS
from fastem._fitting.starts import KINDS
from fastem._kernels.runtime.threads import usable_cores

WEIGHT_KINDS = ("auto", "frequency", "sampling")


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
