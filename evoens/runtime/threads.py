"""Limiting BLAS to one thread, and sharing a loop among the idle threads of a fit's pool."""

import importlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from threadpoolctl import LibController, ThreadpoolController

_lock = threading.Lock()
_process_limits: list[int] = []  # Each BLAS library's number of threads, to be restored.
_users = 0  # The calls of `single_blas_thread` that are open, in all threads.

Result = TypeVar("Result")

current_pool: ContextVar[tuple[Executor, int]] = ContextVar("pool", default=(Executor(), 1))
"""The running fit's thread pool and its number of threads. With one thread, no pool is used."""


@contextmanager
def single_blas_thread() -> Iterator[None]:
    """A context in which BLAS uses one thread. It may be nested, and entered by several threads.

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
    """Set the number of threads of each of `_libraries()`."""
    for library, limit in zip(_libraries(), limits):
        if library.num_threads == limit:
            continue
        if _has_only_a_process_limit(library):
            # threadpoolctl drops the request if another thread has set a limit, so call OpenBLAS.
            # `check_symbols` lists the names that builds give to the getter of the thread count.
            getter = next(name for name in library.check_symbols if hasattr(library.dynlib, name))
            getattr(library.dynlib, getter.replace("_get_", "_set_"))(limit)
        else:
            library.set_num_threads(limit)


@cache
def _libraries() -> list[LibController]:
    importlib.import_module("scipy.linalg")  # SciPy has its own BLAS; only a loaded one is found.
    return ThreadpoolController().select(user_api="blas").lib_controllers


def share(function: Callable[[int, int], Result], count: int) -> list[Result]:
    """`function(part, worker)` for `count` parts, on this thread and the current pool's idle ones.

    Calls that overlap have different workers, numbered from 0. The caller waits only for helpers
    that have begun, so a job can share its work with its own pool without a deadlock.
    """
    parts = iter(range(count))  # All workers draw from it, so each part runs once.
    results: dict[int, Result] = {}

    def work(worker: int) -> None:
        for part in parts:
            results[part] = function(part, worker)

    pool, n_threads = current_pool.get()
    helpers = [pool.submit(work, worker) for worker in range(1, min(n_threads, count))]
    try:
        work(0)
    finally:
        list(parts)  # Empty the iterator, so that no part begins after this thread fails.
        begun = [helper for helper in helpers if not helper.cancel()]
    for helper in begun:
        helper.result()
    return [results[part] for part in range(count)]
