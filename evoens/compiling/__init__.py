"""How evoens compiles: the decorators that every `kernels.py` uses.

Compiled code allocates nothing: its caller passes in every array. So Numba's reference counting
is switched off. `tests/test_numba_internals.py` checks each private name of Numba that is used.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast
from weakref import WeakSet

from numba import config, njit
from numba.core import event

from evoens.compiling.caching import KernelCache

if config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise RuntimeError("The kernels of evoens cannot run as plain Python: unset NUMBA_DISABLE_JIT.")

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",  # Division by zero gives inf or NaN; a check would stop vectorising.
    "no_cfunc_wrapper": True,  # No kernel is called from C, so that wrapper need not be compiled.
    "_nrt": False,  # Counting references would cost an atomic operation for each view of an array.
}


class _CompileNotice(event.Listener):
    """Logs a warning the first time that one of `kernels` is not in the cache and must compile."""

    def __init__(self) -> None:
        self.kernels: WeakSet[object] = WeakSet()
        self._logged = False

    def on_start(self, compilation: event.Event) -> None:
        if not self._logged and compilation.data["dispatcher"] in self.kernels:
            self._logged = True
            logging.getLogger("evoens").warning(
                "evoens is compiling its kernels, which takes some seconds. "
                "They are kept for next time."
            )

    def on_end(self, compilation: event.Event) -> None:
        pass


_notice = _CompileNotice()
event.register("numba:compile", _notice)


def kernel(function: Function) -> Function:
    """Compile an entry point on first use, cached on disk, and run it without the GIL.

    It is compiled again when its module changes, or any module of evoens that this imports.
    """
    return _cached(function, nogil=True)


def brief_kernel(function: Function) -> Function:
    """A `kernel` that keeps the GIL, because it ends sooner than another thread could wake."""
    return _cached(function, nogil=False)


def subroutine(*, reorder_sums: bool = False) -> Callable[[Function], Function]:
    """Compile a function that only kernels call; it is cached as part of them.

    `reorder_sums` lets sums be vectorised and fused. NaN and infinity keep their meaning.
    """
    options: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}
    options["fastmath"] = {"reassoc", "contract"} if reorder_sums else False
    return cast(Callable[[Function], Function], njit(**options))


def _cached(function: Function, nogil: bool) -> Function:
    compiled: Any = njit(nogil=nogil, **_OPTIONS)(function)
    _notice.kernels.add(compiled)
    with suppress(RuntimeError, OSError):  # No cache folder is writable, or there is no source.
        compiled._cache = KernelCache(function)
    return compiled
