"""The decorators with which evoens compiles functions by Numba.

A *kernel* is a compiled function that Python calls. A *subroutine* is a compiled function that only
other compiled functions call.

Compiled code allocates nothing: its caller passes in every array. So Numba's reference counting is
switched off. `tests/test_numba_internals.py` checks each private name of Numba that is used.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from numba import config, njit

from evoens.compiling.caching import KernelCache

if config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise RuntimeError("The kernels of evoens cannot run as plain Python: unset NUMBA_DISABLE_JIT.")

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",  # Division by zero gives inf or NaN; a check would stop vectorising.
    "no_cfunc_wrapper": True,  # No kernel is called from C, so that wrapper need not be compiled.
    "_nrt": False,  # Counting references would cost an atomic operation for each view of an array.
}


def kernel(function: Function) -> Function:
    """Compile `function` on first use, cache the result on disk, and run it without the GIL.

    The function is compiled again when its module changes, or any module of evoens that its module
    imports.
    """
    return _compile(function, nogil=True)


def brief_kernel(function: Function) -> Function:
    """A `kernel` that keeps the GIL, because it ends sooner than another thread could wake."""
    return _compile(function, nogil=False)


def subroutine(*, reorder_sums: bool = False) -> Callable[[Function], Function]:
    """Compile a function that only kernels call; it is cached as part of them.

    `reorder_sums` lets sums be vectorised and fused. NaN and infinity keep their meaning.
    """
    options: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}
    options["fastmath"] = {"reassoc", "contract"} if reorder_sums else False
    return cast(Callable[[Function], Function], njit(**options))


def _compile(function: Function, nogil: bool) -> Function:
    compiled: Any = njit(nogil=nogil, **_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # No cache folder is writable, or there is no source.
        compiled._cache = KernelCache(function)
    return compiled
