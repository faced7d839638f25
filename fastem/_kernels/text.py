"""Looking at text eight bytes at a time: whether its quotes are plain, and which cells are equal."""

import numpy as np

from fastem._kernels.runtime.jit import kernel, leaf
from fastem._kernels.tile import frozen
from fastem._types import Array

_ONES = np.uint64(0x0101010101010101)
_LOW_BITS = np.uint64(0x7F7F7F7F7F7F7F7F)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_BYTE, _LAST_BYTE = np.uint64(8), np.uint64(56)
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)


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
def _pad(text: Array, offsets: Array, masks: Array, out: Array) -> None:
    for row in range(len(out)):
        start, size = offsets[row], offsets[row + 1] - offsets[row]
        for w in range(out.shape[1]):
            out[row, w] = (
                text[np.uint64(start + 8 * w)] & masks[np.uint64(min(max(size - 8 * w, 0), 8))]
            )
        out[row, -1] |= np.uint64(size) << _LAST_BYTE


def padded(text: Array, offsets: Array, longest: int) -> Array:
    """Each cell `text[offsets[i] : offsets[i + 1]]` as a row of words that ends with its length."""
    out = np.empty((len(offsets) - 1, longest // 8 + 1), np.uint64)
    used = np.concatenate([text[offsets[0] : offsets[-1]], np.zeros(longest + 16, np.uint8)])
    from_each_byte = np.ndarray(len(used) - 7, "<u8", used, strides=1)
    _pad(from_each_byte, np.subtract(offsets, offsets[0], dtype=np.int64), _MASKS, out)
    return out


@kernel
def _factorise(words: Array, slots: Array, shift: int, codes: Array, firsts: Array) -> int:
    n_distinct = 0
    for row in range(len(words)):
        key = np.uint64(0)
        for w in range(words.shape[1]):
            key = (key + words[row, w]) * _GOLDEN
        slot = (key ^ (key >> np.uint64(29))) * _GOLDEN >> np.uint64(shift)
        while slots[slot]:  # a slot holds 1 more than its first row
            first, difference = np.uint64(slots[slot] - 1), np.uint64(0)
            for w in range(words.shape[1]):
                difference |= words[row, w] ^ words[first, w]
            if not difference:
                codes[row] = codes[first]
                break
            slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
        else:
            slots[slot], codes[row], firsts[n_distinct] = row + 1, n_distinct, row
            n_distinct += 1
    return n_distinct


def factorise(words: Array) -> tuple[Array, Array]:
    """A code for each row of uint64 `words`, and the first row that has each code.

    Arrow's `dictionary_encode` takes five times as long, which is as long as parsing a CSV file.
    """
    bits = len(words).bit_length() + 1
    codes, firsts = np.empty(len(words), np.int32), np.empty(len(words), np.int32)
    n_distinct = _factorise(frozen(words), np.zeros(1 << bits, np.int32), 64 - bits, codes, firsts)
    return codes, firsts[:n_distinct]
