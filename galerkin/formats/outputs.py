"""Make a file appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from galerkin.errors import GalerkinError, InputError
from galerkin.formats.inputs import PathLike, file_name


def same_file(first: str, second: str) -> bool:
    """Say whether two names lead to one file or folder, which need not exist yet."""
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.path.normcase(os.path.realpath(first)) == os.path.normcase(os.path.realpath(second))


def _is_device(name: str) -> bool:
    return os.path.exists(name) and not os.path.isfile(name) and not os.path.isdir(name)


def _reserve(name: str) -> Path:
    """Create an empty file from which `name` can be made, or say why `name` cannot be written."""
    if os.path.isdir(name) or name.endswith(("/", os.sep)):
        raise InputError(f"{name}: cannot be written: it is a folder. Give a file name.")
    folder = Path(tempfile.gettempdir()) if _is_device(name) else Path(os.path.realpath(name)).parent
    suffix = Path(name).suffix
    temporary = folder / f".galerkin-{os.urandom(8).hex()}{suffix if len(suffix) < 10 else ''}"
    try:
        with suppress(FileNotFoundError):
            os.stat(name)  # raises if the name is too long for the file system
            if not os.access(name, os.W_OK):
                raise InputError(f"{name}: cannot be written: the file is read-only.")
        temporary.touch(0o666, exist_ok=False)
    except FileNotFoundError:
        raise InputError(f"{name}: cannot be written: the folder {folder} does not exist.") from None
    except OSError as error:
        raise InputError(f"{name}: cannot be written: {error.strerror}.") from None
    return temporary


def check_folder(path: PathLike) -> None:
    """Raise InputError now if a file of any kind could not be written to `path` later."""
    _reserve(file_name(path)).unlink()


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same folder and suffix, which becomes `path` if the block succeeds.

    Otherwise nothing is left behind, and an older file stays as it was. A replaced file keeps its
    permissions, a symbolic link is written through, and a pipe or device is written to, not replaced.
    """
    name = file_name(path)
    temporary = _reserve(name)
    try:
        if os.path.isfile(name):
            with suppress(OSError):  # some file systems have no permissions
                shutil.copymode(name, temporary)
        yield temporary
        with open(temporary, "r+b") as written:
            if _is_device(name):
                with open(name, "wb") as device:
                    shutil.copyfileobj(written, device)
                return
            os.fsync(written.fileno())  # a network file system may report a full disk only now
        os.replace(temporary, os.path.realpath(name))
    except OSError as error:
        raise GalerkinError(f"{name}: was not written: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()
