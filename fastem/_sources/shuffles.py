"""Telling whether a Dask collection's rows come in the same order every time."""

from typing import Any

import dask.array as da
from dask.utils import key_split


def parts_of(collection: Any) -> list[Any]:
    parts = collection.to_delayed()
    return list(parts.ravel() if isinstance(collection, da.Array) else parts)


def shuffles(parts: list[Any]) -> set[str]:
    """Those behind these partitions that leave rows in another order each time that they run."""
    return {str(key) for key in parts[0].__dask_graph__() if key_split(key) == "barrier"}


def out_of_step(argument: str) -> ValueError:
    return ValueError(
        f"{argument} cannot be matched to the rows, because a Dask shuffle orders them differently "
        "each time that it runs. Make it a column of the data frame and pass the column's name, "
        "or call persist() on the frame before taking anything from it."
    )


def check_order_is_fixed(values: Any, argument: str) -> None:
    """For a Dask collection that goes with rows from elsewhere."""
    if shuffles(parts_of(values)):
        raise out_of_step(argument)
