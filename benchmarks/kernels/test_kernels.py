"""Single kernels on one thread: `pytest benchmarks/kernels`."""

import numpy as np
import pytest

from fastem._kernels import driver
from fastem._kernels.gaussian.linalg import precision_factors
from fastem._kernels.gaussian.plan import CentredPlan, PooledPlan
from fastem._kernels.gaussian.seeding import Cloud
from fastem._kernels.gaussian.survey import LOW, Survey
from fastem._kernels.tables import TablePlan
from fastem._kernels.tile import Workspace

ROWS = 32_768
LIVE = np.ones(1, bool)


def one_pass(plan, part, k, dtype):
    space, at = Workspace.holding(256, np.dtype(dtype), 1), driver.COUNTS + k
    steps = [plan.steps(part, space, at)] if plan else []
    sizes = {"n_rows": ROWS, "block_rows": 4096, "n_sums": at + (plan.n_sums if plan else 0)}
    bound = driver.BlockSums(space, steps, np.zeros((1, k)), LIVE, call_blocks=8, **sizes)
    return lambda: next(iter(bound))[0]


def check_every_row_counted(sums, k):
    assert sums[:, 0, driver.COUNTS : driver.COUNTS + k].sum() == pytest.approx(ROWS)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("pooled", [False, True], ids=["centred", "pooled"])
@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize(("d", "k"), [(2, 4), (8, 16), (32, 16)])
def test_gaussian_pass(benchmark, kind, pooled, d, k, dtype):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    means, rows = rng.normal(size=(1, k, d)) / d**0.5, rng.normal(size=(ROWS, d)).astype(dtype)
    unit = np.ones((1, d)) if kind == "diag" else np.eye(d)
    units = np.tile(unit, (1, 1 if kind == "tied" else k, 1, 1))
    if pooled:
        plan = PooledPlan(means, units, units, LIVE, dtype)
    else:
        plan = CentredPlan(means, units, LIVE, dtype)
    for pack in plan.packers:
        pack()
    assert plan.suits()
    check_every_row_counted(benchmark(one_pass(plan, rows, k, dtype)), k)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_log_sum_exp(benchmark, dtype):
    check_every_row_counted(benchmark(one_pass(None, None, 16, dtype)), 16)


@pytest.mark.parametrize("k", [3, 32])
def test_table_pass(benchmark, k):
    rng = np.random.default_rng(0)
    codes = rng.integers(256, size=(ROWS, 8), dtype=np.uint16)
    plan = TablePlan(1, 8 * 256, k, 256 * np.arange(8))
    plan.fill(slice(None), -rng.random((1, 8 * 256, k)))
    check_every_row_counted(benchmark(one_pass(plan, codes, k, "float64")), k)


@pytest.mark.parametrize("d", [4, 128])
def test_factorisation(benchmark, d):
    factors = benchmark(precision_factors, np.tile(4 * np.eye(d), (16, 1, 1)))
    assert (factors == np.eye(d) / 2).all()


def test_survey(benchmark):
    rows = np.random.default_rng(0).normal(size=(ROWS, 8))
    assert (benchmark(Survey.blank(8).add, rows, None, 1).facts[:, LOW] == rows.min(axis=0)).all()


def test_seeding(benchmark):
    rng, seeds = np.random.default_rng(0), np.zeros((1, 16), np.int64)
    cloud = Cloud(rng.normal(size=(8192, 8)), np.ones(8), np.ones(8192), 1)
    benchmark(cloud.spread, seeds, np.ones((1, 8)), rng.random((1, 16, 4)))
    assert len(np.unique(seeds)) == 16
