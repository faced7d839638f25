"""How a pass is cut up for threads."""

import pytest

from fastem._engine.group import Cost
from fastem._engine.passes import block_rows
from tests.support import FAMILIES, problem


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("d", "k"), [(2, 2), (8, 16), (64, 40)])
def test_a_million_rows_keep_64_cores_busy(family, d, k):
    case = problem(family, 500, d, k)
    cost = case.started(max_iter=0).fit(case.X)._restored().model.cost
    n_blocks = 1e6 / block_rows(cost, 1_000_000)
    assert n_blocks / (64 * -(-n_blocks // 64)) > 0.95


def test_merging_a_large_vocabulary_costs_less_than_summing_it():
    cost = Cost(operations=1900, n_sums=400_000, row_bytes=90)
    assert block_rows(cost, 250_000) * cost.operations > 100 * cost.n_sums
