"""Prove that lines of text are plain numbers, so that SciPy's fast parser can be trusted with them.

`scipy.io.mmread` takes the longest number that starts a word and ignores the rest of the line. The
proof matches all lines at once, with one bit for each byte (Cameron and others 2011, "Parallel
scanning with bitstream addition"): every line has a marker bit, adding the bits of a run of digits
carries the marker to the run's end, and a marker that meets a wrong byte is dropped.
"""

from functools import reduce
from typing import BinaryIO

import numpy as np

from galerkin.formats.arrays import Array
from galerkin.formats.sizes import size_of

BLOCK = 2**20  # bytes: enough to hide NumPy's cost per call, and few enough to stay in the cache
_ONE, _LAST = np.uint64(1), np.uint64(63)


def _step(markers: Array) -> Array:
    """Move each marker on by one byte."""
    moved = markers << _ONE
    moved[1:] |= markers[:-1] >> _LAST
    return moved


def _skip(markers: Array, run: Array) -> Array:
    """Move each marker past the run that it stands on, if any. One on a very long run may be dropped."""
    total = markers + run
    total[1:] += (total < run)[:-1]
    total &= ~run
    return total


def _skip_one(markers: Array, allowed: Array) -> Array:
    taken = markers & allowed
    return markers ^ taken | _step(taken)


def count_plain_lines(block: bytes, indices: int, values: int) -> tuple[int, int] | None:
    """Count the lines and the negative values, if each line is just `indices` integers and `values` reals.

    `block` ends with a newline. None says only that the proof failed.
    """
    codes = np.frombuffer(block, np.uint8)
    flags = np.empty(len(block) // 64 * 64 + 64, bool)
    flags[len(block) :] = False
    filled = flags[: len(block)]

    def packed(compare: np.ufunc, numbers: Array, against: int) -> Array:
        compare(numbers, against, out=filled)
        return np.packbits(flags, bitorder="little").view("<u8")

    def where(characters: bytes) -> Array:
        found = [packed(np.equal, codes, code) for code in characters if code in block]
        return reduce(np.bitwise_or, found) if found else np.zeros(len(flags) // 64, np.uint64)

    digit = packed(np.less, np.subtract(codes, ord("0"), out=filled.view(np.uint8)), 10)
    blank, newline, minus = where(b" \t"), where(b"\n"), where(b"-")
    point, exponent = where(b"."), where(b"eE")
    markers = _step(newline)
    markers[0] |= _ONE
    negative = np.zeros_like(markers)
    for field in range(indices + values):
        if field or (markers & blank).max():
            markers = _skip(markers & blank if field else markers, blank)
        if field < indices:
            markers = _skip(markers & digit, digit)
            continue
        negative |= markers & minus
        markers = _skip_one(markers, minus)
        bare, markers = markers & point, _skip_one(_skip(markers & digit, digit), point)
        markers = _skip(markers | _step(bare) & digit if bare.max() else markers, digit)
        if (powers := markers & exponent).max():
            markers ^= powers
            markers |= _skip(_skip_one(_step(powers), minus | where(b"+")) & digit, digit)
    if not np.array_equal(markers, newline):
        markers = _skip_one(_skip(markers, blank), where(b"\r"))
        if not np.array_equal(markers, newline):
            return None
    return int(np.bitwise_count(newline).sum()), int(np.bitwise_count(negative).sum())


class ProvenLines:
    """A stream of `header` and then the lines of `source`, which ends before the first doubtful block."""

    def __init__(self, header: bytes, source: BinaryIO, indices: int, values: int) -> None:
        self._header, self._source, self._fields = header, source, (indices, values)
        self.lines = self.negatives = 0  # given out so far
        self.doubtful = False

    def read(self, size: int = -1) -> bytes:
        """Return a whole block whatever `size` is: SciPy asks for a kilobyte, but takes what it gets."""
        if self._header:
            header, self._header = self._header, b""
            return header
        if self.doubtful:
            return b""
        start = self._source.tell()
        self._source.seek(start + BLOCK)
        tail = self._source.readline(BLOCK)
        self._source.seek(start)
        block = self._source.read(min(BLOCK + len(tail), size_of(self._source) - start))
        if len(tail) < BLOCK and not tail.endswith(b"\n"):  # the end of the file
            block = block.rstrip() + b"\n"
            if block == b"\n":
                return b""
        if not block.endswith(b"\n") or (counts := count_plain_lines(block, *self._fields)) is None:
            self.doubtful = True
            return b""
        self.lines, self.negatives = self.lines + counts[0], self.negatives + counts[1]
        return block
