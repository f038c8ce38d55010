"""How large a file is, and whether there is room for it. Reading a job list needs this, but not NumPy."""

import os
from typing import BinaryIO

from galerkin.errors import InputError, ResourceError
from galerkin.resources import require_memory


def check_fits(size: int, what: str) -> None:
    """Refuse to take `size` bytes if this process cannot have them."""
    try:
        require_memory(size, what)
    except ResourceError as error:
        raise InputError(str(error)) from None


def size_of(stream: BinaryIO) -> int:
    """Return the length of a stream, leaving its position alone."""
    position = stream.tell()
    size = stream.seek(0, os.SEEK_END)
    stream.seek(position)
    return size


def read_bytes(stream: BinaryIO, growth: int = 4) -> bytes:
    """Return the whole of a text file, if there is room for it to grow by that factor in parsing."""
    check_fits(growth * size_of(stream), "parsing its text")
    stream.seek(0)
    return stream.read()
