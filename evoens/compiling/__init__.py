"""How evoens compiles: the decorators that every `kernels.py` uses.

Compiled code allocates nothing, so it counts no references: its caller brings every array.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from numba import config, njit

from evoens.compiling.caching import KernelCache
from evoens.compiling.pipeline import Pipeline

if config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise RuntimeError("The kernels of evoens cannot run as plain Python: unset NUMBA_DISABLE_JIT.")

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "pipeline_class": Pipeline,
    "_nrt": False,
}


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
    with suppress(RuntimeError, OSError):  # No cache folder is writable, or there is no source.
        compiled._cache = KernelCache(function)
    return compiled
