"""Matrix Market files (Boisvert, Pozo and Remington 1996)."""

import io
import re
from collections.abc import Iterator
from functools import cache
from itertools import islice
from types import SimpleNamespace
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import scipy.sparse as sp

from galerkin.errors import InputError
from galerkin.formats.arrays import Array, Matrix, check_sparse_shape, complex_from, from_entries, mirrored
from galerkin.formats.inputs import peek
from galerkin.formats.numerals import is_finite_number, load_table, not_a_number
from galerkin.formats.scanning import BLOCK, ProvenLines
from galerkin.formats.sizes import check_fits, read_bytes, size_of
from galerkin.formats.text import plain, quoted
from galerkin.resources import thread_count

# Comments may come first. The rest of the line is taken as the banner only if a known word starts it.
_BANNER = re.compile(
    rb"\s*+(?:%[^\n]*+\n\s*+)*?(?:%%[ \t]*MatrixMarket|%+[ \t]*Matrix ?Market(?=[ \t]+(?:matrix|vector)))",
    re.IGNORECASE,
)
_SMALL = 2**14  # bytes, below which setting up SciPy's parser takes longer than parsing
_BANNER_WORDS = (
    ("matrix", "vector"),
    ("coordinate", "array"),
    ("real", "double", "integer", "unsigned-integer", "complex", "pattern"),
    ("general", "symmetric", "skew-symmetric", "hermitian"),
)
_CONTENT = re.compile(rb"^[^%\n]*?[^%\s\x1c-\x1f\x85\xa0]", re.MULTILINE)  # a line that NumPy finds not blank


class Header(NamedTuple):
    """The banner and the size line."""

    indices: int  # on each line: 0 in an array, 1 in a sparse vector, 2 in a sparse matrix
    field: str
    symmetry: str
    shape: tuple[int, int]
    entries: int
    size_line: int
    body: int  # the offset of the line after it

    @property
    def values(self) -> int:
        return {"pattern": 0, "complex": 2}.get(self.field, 1)


def has_banner(start: bytes) -> bool:
    return bool(_BANNER.match(start))


def lacks_banner(table: Array) -> bool:
    """Say whether a table is a size line followed by just the entries that it promises."""
    if table.shape[1] != 3 or len(table) < 4 or table[0, 2] != len(table) - 1 or table.dtype.kind == "c":
        return False
    places = table[1:, :2]
    return bool(((places >= 0) & (places <= table[0, :2]) & (places == np.rint(places))).all())


def _lines(text: bytes, offset: int = 0, first: int = 1) -> Iterator[tuple[int, list[bytes], int]]:
    """Yield the number, words and end of each line that is neither blank nor a comment."""
    lines = io.BytesIO(text)
    lines.seek(offset)
    for number, line in enumerate(lines, first):
        if words := line.partition(b"%")[0].split():
            yield number, words, lines.tell()


def _banner(text: bytes) -> list[str]:
    if not (match := _BANNER.match(text)):
        return ["matrix", "coordinate", "real", "general"]
    line = text.count(b"\n", 0, match.end()) + 1
    words = (
        text[match.end() : match.end() + 1024].partition(b"\n")[0].decode(errors="replace").lower().split()
    )
    for word, known in zip([*words, "", "", "", ""], _BANNER_WORDS, strict=False):
        if word not in known:
            raise InputError(f"line {line}: the banner has {quoted(word)} in place of {', '.join(known)}.")
    if len(words) > 4 and words[4][0] != "%":
        raise InputError(f"line {line}: the banner ends in the unknown word {quoted(words[4])}.")
    if words[1:3] == ["array", "pattern"]:
        raise InputError(f"line {line}: an array cannot be a pattern.")
    return words[:4]


def parse_header(text: bytes) -> Header:
    """Parse the start of a file. One without a banner is taken for a general real sparse matrix."""
    kind, layout, field, symmetry = _banner(text)
    sides = 2 if kind == "matrix" else 1
    names = ["rows", "columns"][:sides] + ["entries"] * (layout == "coordinate")
    line, words, body = next(_lines(text), (0, [], 0))
    if not words:
        raise InputError(f"line {len(text.splitlines())}: the file ends before its size line.")
    if len(words) != len(names) or not all(re.fullmatch(rb"\+?[0-9]{1,18}", word) for word in words):
        raise InputError(
            f"line {line}: the size line should give the number of {', '.join(names)}, "
            f"but is {quoted(b' '.join(words))}."
            + ("" if _BANNER.match(text) else " The %%MatrixMarket banner is missing too.")
        )
    rows, columns = int(words[0]), int(words[1]) if sides == 2 else 1
    if symmetry != "general" and rows != columns:
        raise InputError(f"line {line}: a {symmetry} matrix must be square, not {rows} by {columns}.")
    if layout == "coordinate":
        return Header(sides, field, symmetry, (rows, columns), int(words[-1]), line, body)
    triangle = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
    entries = rows * columns if symmetry == "general" else triangle
    return Header(0, field, symmetry, (rows, columns), entries, line, body)


def check_size(header: Header) -> None:
    """Refuse a size line that this machine cannot hold."""
    try:
        if header.indices:
            check_sparse_shape(header.shape, header.entries * (1 if header.symmetry == "general" else 2))
        else:
            check_fits(16 * header.values * header.shape[0] * header.shape[1], "an array of that size")
    except InputError as error:
        raise InputError(f"line {header.size_line}: {error}") from None


class _Body:
    """The entries of a file, parsed strictly, and the line on which each one stands."""

    def __init__(self, text: bytes, header: Header) -> None:
        self.text, self.header = text, header

    def place(self, entry: int) -> str:
        lines = _lines(self.text, self.header.body, self.header.size_line + 1)
        return f"line {next(islice(lines, entry, None))[0]}"

    def table(self) -> Array:
        header, width = self.header, self.header.indices + self.header.values
        blocks, start = [np.empty((0, width))], header.body
        while start < len(self.text):
            stop = self.text.find(b"\n", start + BLOCK) + 1 or len(self.text)
            if _CONTENT.search(self.text, start, stop):
                block = load_table(self.text[start:stop], comments="%")
                if block is None or block.shape[1] != width:
                    raise self._first_fault(start, width)
                blocks.append(block)
            start = stop
        table = np.concatenate(blocks)
        promise = f"line {header.size_line} promises {header.entries:,} entries"
        if len(table) > header.entries:
            raise InputError(f"{self.place(header.entries)}: {promise}, but there are {len(table):,}.")
        if len(table) < header.entries:
            last = self.text.rstrip().count(b"\n") + 1
            raise InputError(
                f"line {last}: the file ends after {len(table):,} entries, but {promise}. "
                "It is cut short, or its size line is wrong."
            )
        return table

    def _first_fault(self, start: int, width: int) -> InputError:
        names = ["row", "column"][: self.header.indices]
        names += [[], ["value"], ["real part", "imaginary part"]][self.header.values]
        for line, words, _ in _lines(self.text, start, self.text.count(b"\n", 0, start) + 1):
            if len(words) != width:
                return InputError(
                    f"line {line}: an entry has {width} numbers ({', '.join(names)}), "
                    f"but {quoted(b' '.join(words))} has {len(words)}."
                )
            for word in words:
                if not is_finite_number(spelled := word.decode(errors="replace")):
                    return not_a_number(spelled, line)
        return InputError("its entries cannot be parsed.")

    def indices(self, table: Array, axis: int) -> Array:
        """Return the row or column indices, counting from 0."""
        if axis >= self.header.indices:
            return np.zeros(len(table), np.int32)
        given, limit = table[:, axis], self.header.shape[axis]
        if (wrong := np.flatnonzero((given < 1) | (given > limit) | (given != np.rint(given)))).size:
            raise InputError(
                f"{self.place(wrong[0])}: the {('row', 'column')[axis]} index {given[wrong[0]]:.15g} is not "
                f"one of 1 to {limit}." + " Matrix Market counts from 1." * bool(given[wrong[0]] == 0)
            )
        return given.astype(np.int32) - 1


def assemble_array(header: Header, values: Array) -> Array:
    """Return the dense matrix whose columns, or their parts below the diagonal, are `values`."""
    if header.symmetry == "general":
        return np.ascontiguousarray(values).reshape(header.shape, order="F")
    matrix = np.zeros(header.shape, values.dtype)
    upper = ~np.tri(header.shape[0], k=0 if header.symmetry == "skew-symmetric" else -1, dtype=bool)
    matrix[upper] = mirrored(values, header.symmetry)
    matrix.T[upper] = values
    return matrix


@cache
def _parser_threads() -> Any:
    from scipy.io import mminfo
    from threadpoolctl import ThreadpoolController

    mminfo(io.BytesIO(b"%%MatrixMarket matrix array real general\n1 1\n0\n"))  # loads the parser, to be found
    return ThreadpoolController().select(internal_api="scipy_mmio")


def _read_plain(stream: BinaryIO) -> Matrix | None:
    """Return the matrix by SciPy's threaded parser, or None unless the file is provably plain and sound."""
    from scipy.io import mmread

    start = peek(stream, 2**17)
    start = start[: start.rfind(b"\n") + 1]
    if not has_banner(start) or (b"\r" in start and start.count(b"\r") != start.count(b"\r\n")):
        return None
    try:
        header = parse_header(start)
        if header.indices == 1 or not 0 < 2 * header.entries <= size_of(stream):
            return None
        check_size(header)
        layout = "coordinate" if header.indices else "array"
        sizes = (*header.shape, header.entries) if header.indices else (header.entries, 1)
        field = ("pattern", "real", "complex")[header.values]
        plain_header = f"%%MatrixMarket matrix {layout} {field} general\n{' '.join(map(str, sizes))}\n"
        stream.seek(header.body)
        lines = ProvenLines(plain_header.encode(), stream, header.indices, header.values)
        with _parser_threads().limit(limits=min(thread_count(), 1 + size_of(stream) // BLOCK)):
            found = mmread(lines, spmatrix=False)
        if lines.read() or lines.doubtful or lines.lines != header.entries:
            return None
        if header.indices:
            return from_entries(header.shape, found.row, found.col, found.data, header.symmetry, str)
        values = found.ravel()  # SciPy adds each to zero, which makes -0.0 positive
        exact = np.isfinite(values).all() and np.signbit(values.view(np.float64)).sum() == lines.negatives
        return assemble_array(header, values) if exact else None
    except (ValueError, OverflowError):  # the strict parser will find the line
        return None


def read_matrix_market(stream: BinaryIO) -> Matrix:
    if size_of(stream) > _SMALL and (matrix := _read_plain(stream)) is not None:
        return matrix
    text = plain(read_bytes(stream))
    header = parse_header(text)
    body = _Body(text, header)
    if header.entries <= len(text):  # otherwise the table's length is the better complaint
        check_size(header)
    table = body.table()
    parts = table[:, header.indices :].T
    values = complex_from(*parts) if len(parts) == 2 else parts[0] if len(parts) else np.ones(len(table))
    if not header.indices:
        return assemble_array(header, values)
    rows, columns = body.indices(table, 0), body.indices(table, 1)
    lower, upper = (rows > columns).any(), (rows < columns).any()
    if not _BANNER.match(text) and header.shape[0] == header.shape[1] and lower != upper:
        raise InputError(
            "line 1: it has no banner and holds one triangle, so it may or may not be symmetric. "
            "Add the line '%%MatrixMarket matrix coordinate real symmetric', or the same with 'general'."
        )
    return from_entries(header.shape, rows, columns, values, header.symmetry, body.place)


def write_matrix_market(stream: BinaryIO, value: Matrix) -> None:
    """Write every entry, with the fewest digits that give back its bits."""
    from scipy.io import mmwrite

    value = value.astype(np.result_type(value.dtype, np.float64), copy=False)
    sink = SimpleNamespace(write=stream.write)  # SciPy would seek in a compressed stream
    mmwrite(sink, value if sp.issparse(value) else value.reshape(len(value), -1), symmetry="general")
