"""Filling missing cells from a fitted model."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fastem._families.categorical import CategoricalFamily
from fastem._families.counts import PoissonFamily
from fastem._families.gaussian import GaussianFamily
from fastem._families.gaussian.columns import pattern_order
from fastem._fitting.encoding import Encoder
from fastem._fitting.packed import Packed
from fastem._fitting.prediction import Predictor, Wanted
from fastem._kernels import driver
from fastem._kernels.runtime.threads import CALL_OPERATIONS
from fastem._sources import Chunk
from fastem._sources.batch import Batch
from fastem._types import Array


def _conditional_means(predictor: Predictor, batch: Batch, n_threads: int) -> Array:
    """Each component's conditional means, weighted by the posterior, in one pass of the driver."""
    model, numbers = predictor.model, np.array(batch.parts[0], np.float64)
    families = replace(model.families[0], missing=True), *model.families[1:]  # type: ignore[call-arg]
    packed = Packed.once(replace(model, families=families), predictor.params)
    gappy = np.flatnonzero(np.isnan(numbers).any(axis=1))
    gappy = gappy[pattern_order(numbers[gappy])]
    step = max(256, min(1 << 16, int(CALL_OPERATIONS / packed.cost.operations)))
    for rows in (gappy[start : start + step] for start in range(0, len(gappy), step)):
        part, means = batch.pick(rows), np.zeros((len(rows), numbers.shape[1]))
        block = -(-len(rows) // n_threads)
        space = packed.workspace(part, block, n_threads)
        steps = packed.steps(part, space, statistics=False)
        steps[0] = packed.plans[0].steps(part.parts[0], space, packed.starts[0], means)  # type: ignore[call-arg]
        sizes = {"n_rows": len(rows), "block_rows": block, "call_blocks": n_threads}
        sizes["n_sums"] = packed.starts[1]
        list(driver.BlockSums(space, steps, packed.constants, packed.live, **sizes))  # type: ignore[arg-type]
        numbers[rows] = np.where(np.isnan(numbers[rows]), means, numbers[rows])
    return numbers


def impute(predictor: Predictor, encoder: Encoder, n_threads: int, chunk: Chunk) -> list[Any]:
    """For each family, a matrix or a list of columns."""
    families = predictor.model.families
    only_numbers = [family.reads for family in families] == ["numbers"]
    batch, out = predictor.of_chunk(encoder, Wanted(posterior=not only_numbers), n_threads, chunk)
    filled: list[Any] = []
    for family, part, params in zip(families, batch.parts, predictor.params.parts):
        if isinstance(family, GaussianFamily):
            filled.append(_conditional_means(predictor, batch, n_threads))
        elif isinstance(family, CategoricalFamily):
            columns = []
            for levels, digits, table in zip(
                family.levels, family.packing.digits(part).T, family.by_column(params.values[0])
            ):
                gaps = digits == len(levels)
                digits[gaps] = (out.posterior[gaps] @ table).argmax(axis=1)
                columns.append(levels[digits])
            filled.append(columns)
        else:
            counts = chunk.counts.toarray()
            if isinstance(family, PoissonFamily):
                counts = np.where(np.isnan(counts), out.posterior @ params.values[0], counts)
            filled.append(counts)
    return filled
