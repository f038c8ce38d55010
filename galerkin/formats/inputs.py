"""Open a file for reading, unpack it, and make every failure an InputError that names it."""

import bz2
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, BinaryIO

from galerkin.errors import InputError
from galerkin.formats.sizes import check_fits, size_of

PathLike = str | os.PathLike[str]
ALWAYS_UNPACKED = 2**28  # bytes; beyond this, a stream may grow by no more than the next factor
MAX_EXPANSION = 200

_COMPRESSIONS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh[1-9]": bz2, rb"\xfd7zXZ\x00": lzma}
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, gzip.BadGzipFile)


def file_name(path: PathLike) -> str:
    """Return a path as text, with a leading ~ expanded."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A file name must be a string or a path, not {type(path).__name__}.")
    name = os.path.expanduser(os.fsdecode(path))
    if not name or "\0" in name:
        raise InputError(f"{name!r} is not a file name.")
    return name


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put `name` in front of whatever goes wrong with a file inside the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except MemoryError:
        raise InputError(f"{name}: it does not fit in memory.") from None
    except _DAMAGE as error:
        raise InputError(f"{name}: the archive is cut short or damaged ({error}).") from None
    except OSError as error:
        cause = "it is a folder, not a file" if os.path.isdir(name) else error.strerror or error
        raise InputError(f"{name}: cannot be read: {cause}.") from None


@contextmanager
def opened(path: PathLike) -> Iterator[BinaryIO]:
    """Yield the file's content as a seekable stream, unpacked if it is gzip, bzip2 or xz."""
    name = file_name(path)
    with naming(name), open(name, "rb") as file:
        yield unpacked(file if file.seekable() else _in_memory(file, None))


def peek(stream: BinaryIO, count: int) -> bytes:
    """Return the first bytes of a stream, and rewind it."""
    stream.seek(0)
    start = stream.read(count)
    stream.seek(0)
    return start


def unpacked(stream: BinaryIO) -> BinaryIO:
    """Return the stream itself, or its content if it is compressed."""
    start = peek(stream, 6)
    for magic, module in _COMPRESSIONS.items():
        if re.match(magic, start):
            limit = unpacking_limit(size_of(stream))
            with module.open(stream) as content:
                return _in_memory(content, limit)
    return stream


def unpacking_limit(packed_size: int) -> int:
    """Return how many bytes a compressed stream of this size may hold."""
    return max(ALWAYS_UNPACKED, MAX_EXPANSION * packed_size)


def _in_memory(source: IO[bytes], limit: int | None) -> BinaryIO:
    content = io.BytesIO()
    while block := source.read(2**24):
        content.write(block)
        if limit is not None and content.tell() > limit:
            raise InputError(
                f"it unpacks to over {MAX_EXPANSION} times its size, like a compression bomb. "
                "If you trust it, unpack it first."
            )
        check_fits(content.tell(), "its content")
    content.seek(0)
    return content


def tar_members(stream: BinaryIO) -> dict[str, Any]:
    """Return, for each plain file in a tar archive, a function that gives its content in memory."""
    import tarfile  # slow to load, and seldom needed

    if size_of(stream) % tarfile.BLOCKSIZE:
        raise InputError("the archive is cut short: it ends inside a block.")
    try:
        archive = tarfile.TarFile(fileobj=stream)  # holds nothing but the caller's stream
        members = [member for member in archive if member.isfile() and not member.issparse()]
    except (ValueError, tarfile.TarError) as error:
        raise InputError(f"the archive is cut short or damaged ({error}).") from None
    stream.seek(archive.offset)
    if stream.read(2 * tarfile.BLOCKSIZE) != bytes(2 * tarfile.BLOCKSIZE):  # tarfile stops here in silence
        raise InputError("the archive is cut short or damaged: its end mark is missing.")

    def content(member: tarfile.TarInfo) -> BinaryIO:
        check_fits(2 * member.size, member.name)
        stream.seek(member.offset_data)
        return unpacked(io.BytesIO(stream.read(member.size)))

    return {member.name: lambda member=member: content(member) for member in members}
