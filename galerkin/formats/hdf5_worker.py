"""The program that `matlab_hdf5.py` runs. It imports nothing of Galerkin, so that it starts quickly.

It reads a JSON request and writes one line of JSON followed by .npy arrays, or exits with a message.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

_NUMERIC = {"double", "single", "logical", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))}
_SENT_UNASKED = 2**24  # bytes


def _member(group: Any, name: str) -> Any:
    """Return a group or dataset that lies in this file. HDF5 would follow references to other files."""
    import h5py

    inside = isinstance(group.get(name, getlink=True), h5py.HardLink)
    if not inside or (isinstance(item := group[name], h5py.Dataset) and (item.external or item.is_virtual)):
        raise ValueError(f"{name} is missing or refers to another place")
    return item


def _variables(group: Any, prefix: str, depth: int) -> Iterator[tuple[str, tuple[int, ...], list[Any]]]:
    """Yield each numeric variable's name, shape and datasets. MATLAB stores arrays transposed."""
    import h5py
    import numpy as np

    for name in group:
        if name.startswith("#"):
            continue
        item = _member(group, name)
        kind = np.asarray(item.attrs.get("MATLAB_class", "double")).astype(str).item()
        if "MATLAB_sparse" in item.attrs:
            starts = _member(item, "jc")
            empty = "ir" not in item and "data" not in item
            rest = [np.empty(0, int), np.empty(0)] if empty else [_member(item, "ir"), _member(item, "data")]
            if any(part.ndim != 1 for part in (starts, *rest)):
                raise ValueError(f"the parts of {name} are not vectors")
            rows = int(np.asarray(item.attrs["MATLAB_sparse"]).item())
            yield prefix + name, (rows, len(starts) - 1), [starts, *rest]
        elif isinstance(item, h5py.Group) and kind == "struct" and depth > 1:
            yield from _variables(item, f"{prefix}{name}.", depth - 1)
        elif isinstance(item, h5py.Dataset) and kind in _NUMERIC and not item.attrs.get("MATLAB_empty"):
            if item.dtype.kind != "O":  # references, in an array of structs
                yield prefix + name, item.shape[::-1], [item]


def _answer(path: str, depth: int, wanted: str, memory: int) -> None:
    import h5py
    import numpy as np

    listing, arrays, unasked = {}, [], _SENT_UNASKED
    with h5py.File(path, "r", locking=False) as file:
        for name, shape, parts in _variables(file, "", depth):
            size = sum(part.size * part.dtype.itemsize for part in parts)
            send = name == wanted if wanted else size <= unasked
            listing[name] = {"shape": shape, "sparse": len(parts) > 1, "sent": len(parts) * send}
            if send and size > memory:
                needed, free = 4 * size / 1e9, 4 * memory / 1e9
                sys.exit(f"{name} needs {needed:,.1f} GB of memory, but {free:,.1f} GB is free.")
            if send:
                unasked -= size
                arrays += [np.asarray(part[()]) for part in parts]
    sys.stdout.buffer.write(json.dumps(listing).encode() + b"\n")
    for array in arrays:
        pair = array.dtype.names == ("real", "imag")
        if any(
            part.dtype.kind not in "biuf" for part in ((array["real"], array["imag"]) if pair else (array,))
        ):
            raise ValueError(f"an array of numbers has type {array.dtype}")
        dtype = [(part, array.dtype[part].str) for part in ("real", "imag")] if pair else array.dtype.str
        header = {"descr": dtype, "fortran_order": False, "shape": array.shape}
        np.lib.format.write_array_header_1_0(sys.stdout.buffer, header)
        sys.stdout.buffer.write(array.astype(dtype, copy=False).tobytes())


if __name__ == "__main__":
    sys.path[:], request = json.load(sys.stdin)
    try:
        _answer(**request)
    except ImportError:
        raise
    except Exception as error:  # h5py turns the library's errors into half a dozen types
        sys.exit(f"the MAT file is cut short or damaged ({' '.join(str(error).split())}).")
