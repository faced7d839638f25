from types import SimpleNamespace

import numpy as np
import pytest

from fastem._sources import Budget, Request, open_source


def _read(data, chunk_bytes=1 << 20, **fields):
    """Read a whole table; with no fields, its default columns as numbers."""
    table = open_source(data)
    request = Request(**fields) if fields else Request(numbers=table.default_columns())
    chunks = list(table.read(request, Budget(16 * chunk_bytes, 2)))
    sizes = [chunk.size for chunk in chunks]
    assert [chunk.start for chunk in chunks] == np.cumsum([0, *sizes[:-1]]).tolist()
    whole = SimpleNamespace(table=table, chunks=chunks)
    for field in ("numbers", "weights", "labels"):
        if getattr(chunks[0], field) is not None:
            setattr(whole, field, np.concatenate([getattr(chunk, field) for chunk in chunks]))
    whole.categories = [
        [cell for coded in column for cell in _decoded(coded)]
        for column in zip(*(chunk.categories or () for chunk in chunks))
    ]
    return whole


def _decoded(coded):
    levels = coded.levels.tolist()
    assert coded.codes.dtype.kind == "i"
    assert coded.levels.dtype in (bool, np.int64, np.float64, object)
    assert len(set(levels)) == len(levels)
    return [None if code == -1 else levels[code] for code in coded.codes.tolist()]


@pytest.fixture
def read():
    return _read
