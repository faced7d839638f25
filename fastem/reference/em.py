"""EM for a mixture p(x) = sum_k weights[k] p_k(x), whatever the components p_k are."""

from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Components(Protocol):
    def log_densities(self, X: Array) -> Array:
        """(rows, components): log p_k of each row's observed cells."""

    def refitted(self, X: Array, r: Array) -> Self:
        """The components that maximise sum_ik r[i, k] E[log p_k(x_i)], over missing cells."""


class Mixture(NamedTuple):
    weights: Array
    components: Components


def log_sum_exp(values: Array) -> Array:
    """log sum exp of each row. Taking out the largest value keeps `exp` in range."""
    top = values.max(axis=1)
    return top + np.log(np.exp(values - top[:, None]).sum(axis=1))


def e_step(
    X: Array,
    mixture: Mixture,
    labels: Array | None = None,
    hard: bool = False,
    bits: float = np.inf,
) -> tuple[Array, Array]:
    """Each row's log-likelihood, and its posterior over the components by Bayes' rule.

    A row with a label (not -1) can come only from that component. If `hard`, every row is labelled
    with its likeliest component. A row's shortlist leaves out those over `bits` below that one.
    """
    joint = np.log(mixture.weights) + mixture.components.log_densities(X)
    components = np.arange(len(mixture.weights))
    if labels is not None:
        joint = np.where((labels[:, None] < 0) | (labels[:, None] == components), joint, -np.inf)
    if hard:
        joint = np.where(joint.argmax(axis=1)[:, None] == components, joint, -np.inf)
    joint = np.where(joint < joint.max(axis=1, keepdims=True) - bits * np.log(2), -np.inf, joint)
    scores = log_sum_exp(joint)
    return scores, np.exp(joint - scores[:, None])


def m_step(X: Array, mixture: Mixture, r: Array) -> Mixture:
    return Mixture(r.sum(axis=0) / r.sum(), mixture.components.refitted(X, r))


def run_em(
    X: Array,
    mixture: Mixture,
    n_iterations: int,
    sample_weight: Array | None = None,
    labels: Array | None = None,
    hard: bool = False,
) -> tuple[Mixture, list[float]]:
    """The last mixture, and the mean log-likelihood before each M step."""
    weights = np.ones(len(X)) if sample_weight is None else sample_weight
    history = []
    for _ in range(n_iterations):
        scores, posterior = e_step(X, mixture, labels, hard)
        history.append(float(np.average(scores, weights=weights)))
        mixture = m_step(X, mixture, weights[:, None] * posterior)
    return mixture, history
