"""A pool of threads, and a parallel loop that uses its idle ones.

`ThreadPoolExecutor` refuses all work once the main thread has ended, so with it a fit that a script
leaves running in a background thread would fail.
"""

import importlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeVar

Result = TypeVar("Result")
_current_pool: ContextVar["Threads | None"] = ContextVar("current_pool", default=None)

# SciPy imports this module, which can be imported only while the main thread runs. A fit imports
# SciPy late, so do it now.
with suppress(RuntimeError):
    importlib.import_module("concurrent.futures.thread")


class Threads(Executor):
    """Up to `count` threads for one caller. Each runs `prepare` before its first job."""

    def __init__(self, count: int, prepare: Callable[[], object] = lambda: None) -> None:
        self._count, self._prepare = count, prepare
        self._cancelling = False
        self._threads: list[Thread] = []
        self._starting = Lock()
        self._jobs: SimpleQueue[tuple[Future, Callable[[], object]] | None] = SimpleQueue()

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        future: Future[Result] = Future()
        self._jobs.put((future, partial(fn, *args, **kwargs)))
        with self._starting:
            started = len(self._threads)
            if started < self._count:
                self._threads.append(Thread(target=self._serve, name=f"evoens-{started}"))
                self._threads[-1].start()
        return future

    @contextmanager
    def as_current(self) -> Iterator[None]:
        """Within this context `share` uses this pool, as it always does in the pool's own jobs."""
        token = _current_pool.set(self)
        try:
            yield
        finally:
            _current_pool.reset(token)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._starting:
            self._cancelling, self._count = cancel_futures, 0
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            if wait and thread.is_alive():
                thread.join()

    def _serve(self) -> None:
        self._prepare()
        _current_pool.set(self)
        for future, job in iter(self._jobs.get, None):
            if self._cancelling:
                future.cancel()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except BaseException as error:
                    future.set_exception(error)


def share(function: Callable[[int, int], Result], count: int) -> list[Result]:
    """`function(part, worker)` for `count` parts, on this thread and the current pool's idle ones.

    Calls that overlap have different workers, numbered from 0. The caller waits only for helpers
    that have begun, so a job can share its work with its own pool without a deadlock.
    """
    parts = iter(range(count))
    results: dict[int, Result] = {}

    def work(worker: int) -> None:
        for part in parts:
            results[part] = function(part, worker)

    pool = _current_pool.get()
    helpers = [pool.submit(work, k) for k in range(1, min(pool._count, count))] if pool else []
    try:
        work(0)
    finally:
        list(parts)  # Empty the iterator, so that no part begins after a failure.
        begun = [helper for helper in helpers if not helper.cancel()]
    for helper in begun:
        helper.result()
    return [results[part] for part in range(count)]
