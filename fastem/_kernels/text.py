"""Text, eight bytes at a time: whether its quotes are plain, and which cells are equal."""

import numpy as np

from fastem._kernels.runtime.jit import kernel, leaf
from fastem._kernels.target import extent
from fastem._kernels.tile import frozen
from fastem._types import Array

WORD_COUNTS = (1, 3, 8)  # for each of which `factorise` is compiled
LONGEST_CELL = 8 * WORD_COUNTS[-1]  # bytes

_ONES = np.uint64(0x0101010101010101)
_LOW_BITS = np.uint64(0x7F7F7F7F7F7F7F7F)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_BYTE, _HALF, _LAST_BYTE = np.uint64(8), np.uint64(32), np.uint64(56)
_SIZES = np.arange(-LONGEST_CELL, LONGEST_CELL + 1).clip(0, 8).tolist()
_MASKS = np.array([(1 << 8 * size) - 1 for size in _SIZES], np.uint64)  # by bytes left in a cell


@leaf
def _where(word: int, byte: int) -> int:
    """1 in each byte of `word` that equals `byte`, and 0 in the others."""
    other = word ^ (_ONES * np.uint64(byte))
    return (~(((other & _LOW_BITS) + _LOW_BITS) | other) >> np.uint64(7)) & _ONES  # type: ignore[return-value]


@kernel
def _plainly_quoted(words: Array, separator: int, quote: int) -> bool:
    faults = inside = closed = np.uint64(0)
    edge = np.uint64(1)  # each of these three is about the byte before the word
    for word in words:
        quotes, breaks = _where(word, quote), _where(word, 10) | _where(word, 13)
        edges = quotes | breaks | _where(word, separator)
        within = ((quotes + inside) * _ONES) & _ONES  # the parity of the quotes so far
        opening, closing = quotes & within, quotes & ~within
        faults |= opening & ~((edges << _BYTE) | edge)
        faults |= ((closing << _BYTE) | closed) & ~edges
        faults |= breaks & within
        inside, closed, edge = within >> _LAST_BYTE, closing >> _LAST_BYTE, edges >> _LAST_BYTE
    return not faults


def plainly_quoted(lines: memoryview, separator: int, quote: int) -> bool:
    """Whether quotes only ever enclose a whole cell, within one line. `lines` is padded with line
    breaks to a multiple of 8 bytes."""
    return _plainly_quoted(frozen(np.frombuffer(lines, "<u8")), separator, quote)


@kernel
def _factorise(
    text: Array, offsets: Array, n_words: tuple[int, ...], masks: Array, slots: Array,
    keys: Array, codes: Array, firsts: Array,
) -> int:  # fmt: skip
    """`text[i]` is the word that starts at byte i. A key is a cell's words, and then its length."""
    n_distinct, last, wrap = np.uint64(0), len(text) - 1, np.uint64(len(slots) - 1)
    for row in range(len(codes)):
        start, size = offsets[row], offsets[row + 1] - offsets[row]
        key = keys[n_distinct]
        key[len(n_words)] = digest = np.uint64(size)
        for w in range(len(n_words)):
            at = min(start + 8 * w, last)
            word = text[np.uint64(at)] >> np.uint64(8 * (start + 8 * w - at) & 63)
            key[w] = word = word & masks[np.uint64(size + LONGEST_CELL - 8 * w)]
            digest = (digest + word) * _GOLDEN
        slot = ((digest ^ (digest >> _HALF)) * _GOLDEN >> _HALF) & wrap
        while slots[slot]:  # a slot holds 1 more than its code
            other, difference = keys[np.uint64(slots[slot] - 1)], np.uint64(0)
            for w in range(len(n_words) + 1):
                difference |= key[w] ^ other[w]
            if not difference:
                break
            slot = (slot + np.uint64(1)) & wrap
        else:
            firsts[n_distinct], n_distinct = row, n_distinct + np.uint64(1)
            slots[slot] = n_distinct
        codes[row] = slots[slot] - 1
    return n_distinct  # type: ignore[return-value]


def factorise(data: Array, offsets: Array, longest: int) -> tuple[Array, Array]:
    """A code for each cell `data[offsets[i] : offsets[i + 1]]`, and each code's first row.

    Arrow's `dictionary_encode` takes as long as parsing a CSV file, and several times this.
    """
    data = data if len(data) > 8 else np.pad(data, (0, 9))
    text, n_rows = np.ndarray(len(data) - 7, "<u8", data, strides=1), len(offsets) - 1
    n_words = next(n for n in WORD_COUNTS if 8 * n >= longest)
    slots = np.zeros(2 << n_rows.bit_length(), np.int32)
    keys, (codes, firsts) = (
        np.empty((n_rows, n_words + 1), np.uint64),
        np.empty((2, n_rows), np.int32),
    )
    arguments = frozen(text), frozen(offsets), extent(n_words), _MASKS, slots, keys, codes, firsts
    return codes, firsts[: _factorise(*arguments)]
