"""The vector functions, against NumPy in a wider type."""

import numpy as np
import pytest
from numba import njit

from fastem._kernels.simd import exp2, load, log2, store, width, zeros


@njit
def apply(x, powers, logarithms):
    for t in range(0, x.shape[1], width(zeros(x, 1, 2))):
        store(powers, 0, t, exp2(load(x, 0, t, 1, 2)))
        store(logarithms, 0, t, log2(load(x, 0, t, 1, 2)))


def both(values, dtype):
    x = np.resize(np.asarray(values, dtype), (1, 1 << 17))
    out = np.empty((2, *x.shape), dtype)
    apply(x, *out)
    return x[0].astype(np.longdouble), out[0, 0], out[1, 0]


def ulps(values, exact):
    return float(np.max(np.abs(values - exact) / np.spacing(np.abs(exact).astype(values.dtype))))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp2_on_every_target(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    whole = np.arange(info.minexp + 1, info.maxexp)
    for values in (rng.uniform(-1, 1, 1 << 17), rng.uniform(whole[0], whole[-1], 1 << 17)):
        x, powers, _ = both(np.r_[whole - 0.5, values], dtype)
        assert ulps(powers, np.exp2(x)) <= 5
    x, powers, _ = both(whole, dtype)
    assert (powers == np.ldexp(1.0, x.astype(int))).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log2_on_every_target(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    near_one = 1 + info.eps * np.arange(1, 1000)
    for values in (near_one, rng.uniform(1, 4, 1 << 17), 2 ** rng.uniform(0, 127, 1 << 17)):
        x, _, logarithms = both(np.r_[info.max, 2**0.5, values], dtype)
        assert ulps(logarithms, np.log2(x)) <= 4
    x, _, logarithms = both(2.0 ** np.arange(info.maxexp), dtype)
    assert (logarithms == np.frexp(x)[1] - 1).all()
