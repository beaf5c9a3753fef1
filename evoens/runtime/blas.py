"""One BLAS thread while evoens works: its products are small, and results then do not depend on
the number of cores."""

import importlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

from threadpoolctl import LibController, ThreadpoolController

from evoens.runtime.sharing import Result

_lock = threading.Lock()
_process_limits: list[int] = []
_users = 0


@contextmanager
def single_blas_thread() -> Iterator[None]:
    """Safe to nest, and to enter from several threads.

    Depending on the library, a limit holds for the whole process or only for the thread that sets
    it. So the first thread to enter sets the process's limit, which the last to leave restores,
    and every thread also sets and restores its own.
    """
    global _process_limits, _users
    with _lock:
        if not _users:
            _process_limits = _outside_this_thread(limit_this_thread)
        _users += 1
    own_limits = limit_this_thread()
    try:
        yield
    finally:
        _set_limits(own_limits)
        with _lock:
            _users -= 1
            if not _users:
                _outside_this_thread(lambda: _set_limits(_process_limits))


def limit_this_thread() -> list[int]:
    """Limit each BLAS library to one thread, and return their former limits.

    A worker thread that ends inside another thread's `single_blas_thread` need not restore them.
    """
    former = [library.num_threads for library in _libraries()]
    _set_limits([1] * len(former))
    return former


def _outside_this_thread(change: Callable[[], Result]) -> Result:
    """Run a `change` of limits so that it leaves any limit of the calling thread as it was."""
    if all(map(_has_only_a_process_limit, _libraries())):
        return change()  # The usual case, as in the wheels on PyPI. Starting a thread is slow.
    with ThreadPoolExecutor(1) as temporary:
        return temporary.submit(change).result()


def _has_only_a_process_limit(library: LibController) -> bool:
    return library.internal_api == "openblas" and library.threading_layer == "pthreads"


def _set_limits(limits: list[int]) -> None:
    for library, limit in zip(_libraries(), limits):
        if library.num_threads == limit:
            continue
        if _has_only_a_process_limit(library):
            # threadpoolctl drops the request if another thread has set a limit, so call OpenBLAS.
            getter = next(name for name in library.check_symbols if hasattr(library.dynlib, name))
            getattr(library.dynlib, getter.replace("_get_", "_set_"))(limit)
        else:
            library.set_num_threads(limit)


@cache
def _libraries() -> list[LibController]:
    importlib.import_module("scipy.linalg")  # SciPy has its own BLAS; only a loaded one is found.
    return ThreadpoolController().select(user_api="blas").lib_controllers
