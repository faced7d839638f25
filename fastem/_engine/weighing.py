"""What row weights add up to, and how many observations they stand for."""

import math
import operator
from typing import NamedTuple

import numpy as np

from fastem._types import Array

UNKNOWN = "unknown"
"""The kind of whole weights whose least is not 1. They may be counts, or a survey's weights."""


def kind_needed(purpose: str) -> ValueError:
    return ValueError(
        f"{purpose} needs the sample size, and these weights do not show it: they are whole "
        'numbers, but the least is not 1. Set weight_kind="frequency" if each counts identical '
        'rows, or weight_kind="sampling" if they are survey weights.'
    )


class Weighing(NamedTuple):
    n_rows: int = 0  # of positive weight
    weight: float = 0.0
    n_fractional: int = 0
    n_labelled: int = 0
    least: float = math.inf  # of the positive weights

    @classmethod
    def of(cls, size: int, weights: Array | None, labels: Array | None = None) -> Weighing:
        labelled = 0 if labels is None else int(np.count_nonzero(labels >= 0))
        if weights is None:
            return cls(size, size, 0, labelled, 1.0)
        fractional = int(np.count_nonzero(weights != np.floor(weights)))
        least = float(weights.min(where=weights > 0, initial=math.inf))
        return cls(
            int(np.count_nonzero(weights)), float(weights.sum()), fractional, labelled, least
        )

    def merge(self, other: Weighing) -> Weighing:
        *totals, _ = map(operator.add, self, other)
        return Weighing._make([*totals, min(self.least, other.least)])

    @property
    def weighted(self) -> bool:
        return self.weight != self.n_rows or self.n_fractional > 0

    def kind(self, asked: str) -> str:
        """`asked` is "auto", or the kind that the user set or an earlier fit found."""
        if asked == "auto":
            return "sampling" if self.n_fractional else "frequency" if self.least == 1 else UNKNOWN
        return "frequency" if asked == UNKNOWN and not self.weighted else asked

    def check(self) -> None:
        if not self.n_rows:
            raise ValueError(
                "sample_weight is zero in every row. At least one weight must be positive."
            )
        if not 1e-250 < self.weight < 1e250:
            raise ValueError(
                f"sample_weight sums to {self.weight:.3g}, which is out of range. Rescale it."
            )
        if self.least < 1e-200 * self.weight:
            raise ValueError(
                f"sample_weight holds {self.least:.3g} but sums to {self.weight:.3g}, so that "
                "row's share would underflow. Set such weights to 0."
            )

    def total(self, asked: str) -> float:
        """What the components' counts add up to. Only sampling weights are rescaled."""
        self.check()
        return self.n_rows if self.kind(asked) == "sampling" else self.weight

    def sample_size(self, asked: str, purpose: str) -> float:
        total = self.total(asked)
        if self.kind(asked) == UNKNOWN:
            raise kind_needed(purpose)
        return total
