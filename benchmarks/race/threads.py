"""How an iteration shares out among cores: measured scaling, and what would limit it on more."""

import statistics
import time
from functools import partial
from unittest import mock

from ..cases import GAUSSIAN, Blobs
from .contenders import fastem_em
from .gaussian import on_blobs
from .tables import Case, Measurement, Table, field, ratio, took

ONE, ALL, SERIAL = "fastem, 1 thread", "fastem, all threads", "fastem, serial"


def serial_part(case: Blobs) -> Measurement:
    """An iteration's time outside the tile driver, whose blocks are independent.

    That is an upper bound: for large models the rest runs on threads too.
    """
    from fastem._engine.expectation import Engine
    from fastem._kernels.driver import BlockSums

    evaluate, each = Engine.evaluate, BlockSums.__iter__
    outside: list[float] = [0.0]
    blocks: list[int] = []

    def timed_pass(*arguments: object) -> object:
        """An iteration runs from the start of one pass to the start of the next."""
        blocks.clear()
        outside[-1] += (now := time.perf_counter())
        outside.append(-now)
        return evaluate(*arguments)

    def timed_blocks(bound: BlockSums) -> object:
        began = time.perf_counter()
        for sums, n_rows in each(bound):
            outside[-1] -= time.perf_counter() - began
            blocks.append(len(sums))
            yield sums, n_rows
            began = time.perf_counter()

    fit = fastem_em(case.rows(), case.start())
    with (
        mock.patch.object(Engine, "evaluate", timed_pass),
        mock.patch.object(BlockSums, "__iter__", timed_blocks),
    ):
        fit(8)
    # The first iteration compiles, and the last pass only scores the fit.
    return {"seconds": statistics.median(outside[2:-2]), "blocks": sum(blocks)}


def race(case: Blobs) -> Case:
    one = partial(on_blobs, partial(fastem_em, n_threads=1), case)
    contenders = {ONE: one, ALL: partial(on_blobs, fastem_em, case)}
    return Case(repr(case), contenders | {SERIAL: partial(serial_part, case)}, 0)


COLUMNS = {
    "1 thread": took(ONE),
    "all threads": took(ALL),
    "speed-up": ratio(ONE, ALL),
    "blocks": field(SERIAL, "blocks"),
    "serial share": lambda results: f"{ratio(SERIAL, ONE)(results):.2%}",
}
CASES = [race(case) for case in GAUSSIAN if case.n_rows >= 1_000_000 or case.dtype == "float64"]
TABLES = [Table("Threads, per iteration", CASES, COLUMNS)]
