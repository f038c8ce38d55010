"""How every kernel is compiled and cached, and how it is handed a sparse matrix."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from filelock import FileLock
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import NDArray

from galerkin.kernels.clock import paused
from galerkin.progress import announce

Array = NDArray[Any]
Rows = tuple[Array, Array, Array]  # CSR: where each row starts, columns, values


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    return numba.njit(function, error_model="numpy", forceinline=True, no_cpython_wrapper=True)


class _Announcer(event.Listener):
    def on_start(self, event: event.Event) -> None:
        announce("Compiling kernels (only the first time)")

    def on_end(self, event: event.Event) -> None:
        pass


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function on first use, to run without the GIL, and keep it on disk if a folder is writable."""
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    try:
        dispatcher.enable_caching()
    except RuntimeError:  # no folder is writable
        return dispatcher
    compile_unlocked = dispatcher.compile
    lock = Path(dispatcher.stats.cache_path, "kernels.lock")

    def compile_locked(signature: Any) -> Any:
        # Two processes that save different signatures at once can leave one's index naming the other's code.
        announcing = event.install_listener("numba:compile", _Announcer())
        with global_compiler_lock, paused(), FileLock(lock), announcing:
            return compile_unlocked(signature)

    dispatcher.compile = compile_locked
    return dispatcher


def frozen(array: Array, dtype: Any = None) -> Array:
    """Return a read-only view, so that users' read-only arrays need no kernel of their own."""
    view = array.view(dtype or array.dtype)
    view.flags.writeable = False
    return view


def rows_of(csr: Any) -> Rows:
    """Return a CSR matrix as kernels take it. Unsigned indices spare Numba's test for negative ones."""
    starts, columns = (index.astype(np.int32, copy=False) for index in (csr.indptr, csr.indices))
    return frozen(starts, np.uint32), frozen(columns, np.uint32), frozen(csr.data)
