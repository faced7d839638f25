"""Reviving probabilities and rates that are stuck near 0.

EM multiplies such a cell by a steady factor r at each step. If r is a little over 1, it may take
thousands of steps to matter, and all the while the fit looks converged. So an accelerated trial
takes it much of the way at once.
"""

import numpy as np

from fastem._engine.group import Vectors
from fastem._kernels.acceleration import BEST, BEYOND, IMAGE
from fastem._kernels.secants import POSITION
from fastem._types import Array

_CAUTION = 0.5  # of the count that is safe for one cell, since several may be after the same rows
_SETTLED = 1e-6  # the gain in sight, below which only slow cells are still growing
_SMALL = 5.0  # rows; a cell with more shows in the secants
_LEAP, _MOST_GROWTH = 30, 4.0  # EM steps that a slow cell takes at once, and by how much at most


def revive_cells(places: Vectors, own: Array, pseudo_counts: Array | float, live: Array) -> None:
    """`own` are the vectors' square roots of the cells' mean counts.

    Raising a count to c gains at least c (r - 1) - (c r)**2 / 2, which gives a count that is safe.
    """
    status, image = places.status, own[:, BEST + IMAGE]
    sizes, settled = places.shares[..., None] * places.n_rows, status["foreseen"] < _SETTLED
    limits = np.where(settled, _SMALL, _CAUTION / 4) * (live & (status["refusals"] == 0))
    counts = image**2 * sizes
    if not len(cells := np.flatnonzero(counts < limits[:, None, None])):
        return
    # A pseudo-count holds a cell up, so that its count can rise while r is under 1.
    before = (own[:, BEST + POSITION] ** 2 * sizes + pseudo_counts).take(cells)
    rates = (counts := counts.take(cells)) / before
    cells, counts, rates = (array[rates > 1] for array in (cells, counts, rates))
    m, c, cell = np.unravel_index(cells, image.shape)
    leaps = counts * np.minimum(rates ** (_LEAP * settled[m]), _MOST_GROWTH)
    wanted = np.maximum(_CAUTION * (rates - 1) / rates**2, leaps)
    m, c, cell, wanted = (array[wanted > counts] for array in (m, c, cell, wanted))
    own[m, BEYOND, c, cell] = np.sqrt(wanted / sizes[m, c, 0]) - image[m, c, cell]
    places.allowed[m[~status["bold"][m]]] = 1
    status["bold"][m] = True  # so that the trial is refused if it loses
