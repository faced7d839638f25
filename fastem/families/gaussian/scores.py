"""Scores and curvature of Gaussian columns, in each component's whitened coordinates.

With covariance L L', the mean moves by L a and the covariance by L E L'. A coordinate of E adds 1
to the entries (i, j) and (j, i), so 2 on the diagonal. Let P project on what a row has observed,
and u = P L^-1 (x - mean). The scores are u and u u' - P. Minus the second derivatives are P for two
means, P E u for a mean and E, and tr(E P F (u u' - P / 2)) for E and F.
"""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import eye_array
lazy from scipy.linalg import solve_triangular

from fastem._engine.scores import FLOORED, Evidence, Penalty, Readout, Scores, because
from fastem._types import Array
from fastem.families.gaussian.values import GaussianParams

# A direction's spread is the rows' variance along it, over the model's.
_CONSTANT, _SPIKE, _SLACK = 1e-6, 0.1, 0.999


class _GaussianScores(Scores):
    pairs: tuple[Array, Array]
    """The two whitened directions that each coordinate of the covariance joins."""

    def __init__(self, family: Any, params: GaussianParams, degenerate: Array) -> None:
        self.family, self.d, self.degenerate = family, family.d, degenerate
        self.means, self.fixed_spread = params.means[0], "covariances" in family.fixed
        k = len(self.means)
        self.factors = np.broadcast_to(params.factors[0], (k, *params.factors.shape[2:]))
        self.prior = family.prior_for(k)

    @abstractmethod
    def _spreads(self, evidence: Evidence) -> tuple[Array, Array]:
        """For each variance coordinate, the sums of u**2 and of P's diagonal."""

    def held(self, evidence: list[Evidence], slopes: Array, information: Array) -> Array:
        held = np.zeros(slopes.shape, bool)
        held[:, : self.d] = "means" in self.family.fixed
        if self.fixed_spread:
            return held
        sums = np.array([self._spreads(e) for e in evidence])
        squares, seen = (sums.sum(axis=0, keepdims=True) if self.n_shared else sums).swapaxes(0, 1)
        spreads = squares / np.maximum(seen, 1e-300)
        variances = self.d + np.flatnonzero(self.pairs[0] == self.pairs[1])
        pressed = slopes[:, variances] < (_SLACK - 1) * seen
        floored = (spreads < _CONSTANT) | (
            self.degenerate[:, None] & (pressed | (spreads < _SPIKE))
        )
        floored |= (self.degenerate & ~floored.any(axis=1))[:, None]
        held[:, : self.d] |= floored & (spreads < _SPIKE)  # the rows share one value
        held[:, self.d :] = floored[:, self.pairs[0]] | floored[:, self.pairs[1]]
        return held

    def _readout(
        self, name: str, jacobian: object, units: Array, stuck: Array, shared: bool = False
    ) -> Readout:
        jacobian = None if name in self.family.fixed else jacobian
        return Readout(name, jacobian, units, because(FLOORED, stuck), shared)


class DiagonalScores(_GaussianScores):
    """A spherical covariance has one coordinate, which moves all its variances."""

    def __init__(self, family: Any, params: GaussianParams, degenerate: Array) -> None:
        super().__init__(family, params, degenerate)
        n = 0 if self.fixed_spread else 1 if family.structure.spherical else self.d
        self.pairs = np.arange(n), np.arange(n)
        self.size, self.scratch = self.d + n, 2 * self.d

    def _pool(self, values: Array, axis: int = 0) -> Array:
        return values.sum(axis, keepdims=True) if self.family.structure.spherical else values

    def fill(self, part: Array, shares: Array, out: Array) -> Array:
        columns, u = np.ascontiguousarray(part.T), out[:, : self.d]
        gaps = np.isnan(columns)
        np.subtract(columns, self.means[..., None], out=u)
        u *= self.factors[..., None]
        np.copyto(u, 0.0, where=gaps)
        if not self.fixed_spread:
            out[:, self.d :] = self._pool(u * u - ~gaps, axis=1)
        return shares @ ~gaps.T

    def _spreads(self, evidence: Evidence) -> tuple[Array, Array]:
        seen = self._pool(evidence.tally)
        return evidence.gradient[self.d :] + seen, seen

    def _bend(self, seen: Array, first: Array, second: Array) -> Array:
        """From the sums of P, of u, and of u**2 - P / 2."""
        if self.fixed_spread:
            return np.diag(seen)
        cross = 2 * self._pool(np.diag(first))
        return np.block([[np.diag(seen), cross.T], [cross, np.diag(4 * second)]])

    def curvature(self, c: int, evidence: Evidence) -> Array:
        if self.fixed_spread:
            return np.diag(evidence.tally)
        squares, seen = self._spreads(evidence)
        return self._bend(evidence.tally, evidence.gradient[: self.d], squares - seen / 2)

    def penalty(self, c: int, evidence: Evidence) -> Penalty:
        if self.prior is None and not self.family.reg_covar:
            return Penalty()
        mean, shrinkage, scatter, rows = self.prior or (self.means[c], 0.0, 0.0, 0.0)
        u = (mean - self.means[c]) * self.factors[c]
        scatter = scatter + self.family.reg_covar * (evidence.rows + rows)
        squares = scatter * self.factors[c] ** 2 + shrinkage * u * u
        bend = self._bend(np.full(self.d, shrinkage), shrinkage * u, self._pool(squares - rows / 2))
        return Penalty(np.r_[shrinkage * u, self._pool(squares - rows)][: self.size], bend)

    def readouts(self, c: int, held: Array) -> Iterator[Readout]:
        d, sd, n = self.d, 1 / self.factors[c], 1 if self.family.structure.spherical else self.d
        yield self._readout("means", eye_array(d, self.size, format="csr"), sd, held[:d])
        jacobian = 2 * eye_array(n, self.size, k=d, format="csr")
        yield self._readout("covariances", jacobian, sd[:n] ** 2, held[-n:])


class FullScores(_GaussianScores):
    """Symmetric matrices are packed as their upper triangles."""

    def __init__(self, family: Any, params: GaussianParams, degenerate: Array) -> None:
        super().__init__(family, params, degenerate)
        d = self.d
        self.upper = i, j = np.triu_indices(d)
        self.pairs = (i[:0], j[:0]) if self.fixed_spread else (i, j)
        self.identity = (i == j).astype(float)
        self.packed = np.empty((d, d), np.intp)
        self.packed[i, j] = self.packed[j, i] = np.arange(len(i))
        self.size, self.scratch = d + len(self.pairs[0]), 3 * d * d
        self.n_shared = len(self.pairs[0]) * family.structure.pooled

    def fill(self, part: Array, shares: Array, out: Array) -> Array:
        """The tally sums I - P times each of 1, u and u u' - P / 2. Complete rows add nothing."""
        d, columns = self.d, np.ascontiguousarray(part.T)
        u, products, gaps = out[:, :d], out[:, d:], np.isnan(columns)
        centred, gappy = columns - self.means[..., None], np.flatnonzero(gaps.any(axis=0))
        if len(gappy):
            np.copyto(centred, 0.0, where=gaps)
        np.matmul(self.factors.swapaxes(1, 2), centred, out=u)
        if len(gappy):
            unseen = self._unseen(gaps[:, gappy].T)
            whitened = u.take(gappy, axis=2)
            u[..., gappy] = whitened - np.einsum("kijn,kjn->kin", unseen[:, self.packed], whitened)
        for i in range(0 if self.fixed_spread else d):
            first = self.packed[i, i]
            np.multiply(u[:, i, None], u[:, i:], out=products[:, first : first + d - i])
            products[:, first] -= 1
        if not len(gappy):
            return np.zeros(
                (len(out), len(self.identity), 1 if self.fixed_spread else 1 + self.size)
            )
        return self._mend(out, gappy, unseen, shares[:, None, gappy])

    def _unseen(self, gaps: Array) -> Array:
        """I - P as (components, packed, rows), worked out once for each pattern."""
        keys = np.ascontiguousarray(np.packbits(gaps, axis=1))
        keys = keys.view(f"V{keys.shape[1]}" if keys.shape[1] > 1 else np.uint8).ravel()
        _, examples, patterns = np.unique(keys, return_index=True, return_inverse=True)
        lost = gaps[examples]
        order = np.argsort(~lost, axis=1, kind="stable")[:, : lost.sum(axis=1).max()]
        real = np.take_along_axis(lost, order, 1)  # the padding comes last, so QR leaves it out
        axes = np.linalg.qr(self.factors[:, order].swapaxes(2, 3))[0] * real[:, None]
        projections = (axes @ axes.swapaxes(2, 3))[..., self.upper[0], self.upper[1]]
        return np.ascontiguousarray(projections.swapaxes(1, 2)).take(patterns, axis=2)

    def _mend(self, out: Array, gappy: Array, unseen: Array, shares: Array) -> Array:
        """Turn u u' - I into u u' - P in the rows with gaps, and return their tally."""
        d, weighted = self.d, unseen * shares
        if self.fixed_spread:
            return weighted.sum(axis=2, keepdims=True)
        terms = out.take(gappy, axis=2)
        terms[:, d:] += unseen
        out[:, d:, gappy] = terms[:, d:]
        terms[:, d:] += (self.identity[:, None] - unseen) / 2
        return np.dstack([weighted.sum(axis=2), weighted @ terms.swapaxes(1, 2)])

    def _seen(self, evidence: Evidence) -> Array:
        return evidence.rows * self.identity - evidence.tally[:, 0]

    def _spreads(self, evidence: Evidence) -> tuple[Array, Array]:
        seen = self._seen(evidence)[self.packed.diagonal()]
        return evidence.gradient[self.d + self.packed.diagonal()] + seen, seen

    def _bend(self, moments: Array, tally: Array | float = 0.0) -> Array:
        """From the sums of 1, u and u u' - P / 2."""
        if self.fixed_spread:
            return (moments[0] * self.identity - np.ravel(tally))[self.packed]
        sums, at, d = np.outer(self.identity, moments) - tally, self.packed, self.d
        i, j = self.pairs
        cross = sums[at[:, i], 1 + j] + sums[at[:, j], 1 + i]
        spread = np.zeros((len(i), len(i)))
        for a, b in (i, j), (j, i):
            for c, e in (i, j), (j, i):
                spread += sums[at[a][:, c], 1 + d + at[b][:, e]]
        return np.block([[sums[at, 0], cross], [cross.T, spread]])

    def curvature(self, c: int, evidence: Evidence) -> Array:
        moments = np.r_[evidence.rows, evidence.gradient]
        if not self.fixed_spread:
            moments[1 + self.d :] += self._seen(evidence) / 2
        return self._bend(moments, evidence.tally)

    def penalty(self, c: int, evidence: Evidence) -> Penalty:
        if self.prior is None and not self.family.reg_covar:
            return Penalty()
        mean, shrinkage, scatter, rows = self.prior or (self.means[c], 0.0, 0.0, 0.0)
        factor, identity = self.factors[c], self.pairs[0] == self.pairs[1]
        u = (mean - self.means[c]) @ factor
        scatter = scatter + self.family.reg_covar * (evidence.rows + rows) * np.eye(self.d)
        squares = (factor.T @ scatter @ factor + shrinkage * np.outer(u, u))[self.pairs]
        bend = self._bend(np.r_[shrinkage, shrinkage * u, squares - rows / 2 * identity])
        return Penalty(np.r_[shrinkage * u, squares - rows * identity], bend)

    def readouts(self, c: int, held: Array) -> Iterator[Readout]:
        d, (i, j), (a, b) = self.d, self.upper, self.pairs
        root = solve_triangular(self.factors[c], np.eye(d)).T
        sd = np.linalg.norm(root, axis=1)
        root /= sd[:, None]

        def touched(directions: Array) -> Array:
            return directions | (root**2 @ directions > _CONSTANT)

        yield self._readout("means", np.pad(root, ((0, 0), (0, len(a)))), sd, touched(held[:d]))
        if c and self.family.structure.pooled:
            return
        jacobian = root[:, a][i] * root[:, b][j] + root[:, b][i] * root[:, a][j]
        jacobian = None if self.fixed_spread else np.pad(jacobian, [(0, 0), (d, 0)])
        stuck = touched(held[d + self.packed.diagonal()] if len(a) else np.zeros(d, bool))
        units, shared = sd[i] * sd[j], self.family.structure.pooled
        yield self._readout("covariances", jacobian, units, stuck[i] | stuck[j], shared)
