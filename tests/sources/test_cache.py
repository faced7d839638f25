import errno
import io
import itertools
import tempfile
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastem._sources import Budget, Cache, Coded, budget, prefetch


def items(count=8):
    return ((n, Coded(np.full((200, 200), n), np.array(["a"], object))) for n in range(count))


@pytest.mark.parametrize(
    ("limit", "size"), [("256MB", 256e6), ("1GiB", 2**30), ("1.5 g", 1.5e9), (4096, 4096)]
)
def test_sizes(limit, size):
    assert Budget(limit).bytes == size
    assert 0 < Budget(limit).chunk_bytes < size / 8


@pytest.mark.parametrize("limit", ["lots", "", "-1GB", 0, True, 0.5, np.nan, [1]])
def test_nonsense_sizes(limit):
    with pytest.raises(ValueError, match="memory_limit"):
        Budget(limit)


def test_the_default_respects_a_control_group(tmp_path, monkeypatch):
    (tmp_path / "membership").write_text("0::/job\n")
    (tmp_path / "memory.max").write_text("100000000\n")
    (tmp_path / "memory.stat").write_text("anon 20000000\nfile 70000000\n")
    monkeypatch.setattr(budget, "_CGROUPS", tmp_path)
    monkeypatch.setattr(budget, "_MEMBERSHIP", tmp_path / "membership")
    assert Budget(None).bytes == 40_000_000


def test_a_buffer_is_recycled_only_when_no_view_is_left():
    recycler = budget.Recycler()
    view = recycler.empty((1000, 100), float)[0]
    address = view.ctypes.data
    other = recycler.empty((1000, 100), float)
    assert other.ctypes.data != address
    del view
    assert recycler.empty((1000, 100), float).ctypes.data == address


@pytest.mark.parametrize("limit", [1, "2MB", None])
@pytest.mark.parametrize("peeked", [0, 5])
def test_replay_gives_the_items(limit, peeked):
    cache = Cache(items(), Budget(limit))
    list(itertools.islice(cache, peeked))
    for _ in range(3):
        for (n, got), (m, expected) in zip(list(cache), items(), strict=True):
            assert (n, got.levels) == (m, ["a"])
            assert got.codes.flags.writeable
            assert_array_equal(got.codes, expected.codes, strict=True)


def test_shelves_share_half_the_budget():
    shared = Budget("2MB")
    first, second = Cache(items(), shared), Cache(items(), shared)
    assert len([*first, *second]) == 16
    assert 0 < first.resident + second.resident <= 1e6
    assert not shared.has_room(500_000)
    del first
    assert shared.has_room(500_000)


def test_a_failed_source_never_passes_for_a_short_one():
    cache = Cache((1 / n for n in (1, 0, 1)), Budget(None))
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            list(cache)


def test_a_full_disk(monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Full())
    with pytest.raises(OSError, match=r"No space left.*TMPDIR"):
        list(Cache(items(), Budget(1)))


def test_prefetch_keeps_order_and_errors_and_stops():
    assert list(prefetch(range(50))) == list(range(50))
    with pytest.raises(ZeroDivisionError):
        list(prefetch(1 / n for n in (1, 0)))
    before = set(threading.enumerate())
    endless = prefetch(itertools.count())
    next(endless)
    endless.close()
    assert set(threading.enumerate()) <= before
