"""MAT files of version 7.3, which are HDF5.

The HDF5 library can crash or loop on a damaged file, so `hdf5_worker.py` calls it in another process.
"""

import io
import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from galerkin.errors import InputError
from galerkin.formats.arrays import Array, Matrix, complex_from, from_compressed
from galerkin.formats.sizes import size_of
from galerkin.formats.variables import Variable, Variables
from galerkin.resources import available_memory

SECONDS = 60  # allowed to the worker, and one more for each megabyte of the file


def _ask(stream: BinaryIO, depth: int, wanted: str) -> tuple[dict[str, Any], dict[str, list[Array]]]:
    """Return a description of every variable, and the parts of `wanted`, or of the small ones if it is ""."""
    if not isinstance(getattr(stream, "name", None), str):
        raise InputError(
            "a MAT file of version 7.3 cannot be read from an archive or a pipe. Unpack it first."
        )
    worker = Path(__file__).with_name("hdf5_worker.py")
    request = {"path": stream.name, "depth": depth, "wanted": wanted, "memory": available_memory() // 4}
    search_path = [entry for entry in sys.path if entry and isinstance(entry, str)]
    try:
        done = subprocess.run(
            [sys.executable, "-P", str(worker)],
            input=json.dumps([search_path, request]).encode(),
            capture_output=True,
            timeout=SECONDS + size_of(stream) / 1e6,
        )
    except subprocess.TimeoutExpired:
        raise InputError("the MAT file is damaged: the HDF5 library does not finish reading it.") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(
            cause if done.returncode > 0 else "the MAT file is damaged: it crashes the HDF5 library."
        )
    answer = io.BytesIO(done.stdout)
    listing = json.loads(answer.readline())
    return listing, {name: [np.load(answer) for _ in range(item["sent"])] for name, item in listing.items()}


def read_hdf5(stream: BinaryIO, depth: int) -> Variables:
    listing, sent = _ask(stream, depth, "")

    def load(name: str) -> Matrix:
        *structure, values = sent[name] or _ask(stream, depth, name)[1][name]
        if values.dtype.names:
            values = complex_from(values["real"], values["imag"])
        if not structure:
            return values.T
        return from_compressed("csc", tuple(listing[name]["shape"]), structure[0], structure[1], values)

    return {
        name: Variable(tuple(item["shape"]), item["sparse"], partial(load, name))
        for name, item in listing.items()
    }
