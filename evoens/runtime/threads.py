"""A pool of threads. The standard library's takes no more work once the main thread has ended."""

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
_lender: ContextVar["Threads | None"] = ContextVar("lender", default=None)

# A fit imports SciPy, which imports this module, and that fails once the main thread has ended.
with suppress(RuntimeError):
    importlib.import_module("concurrent.futures.thread")


class Threads(Executor):
    """Up to `count` threads for one caller. Each runs `prepare` before its first job."""

    def __init__(self, count: int, prepare: Callable[[], object] = lambda: None) -> None:
        self._count, self._prepare, self._cancelling = count, prepare, False
        self._threads, self._starting = list[Thread](), Lock()
        self._jobs: SimpleQueue[tuple[Future, Callable[[], object]] | None] = SimpleQueue()

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        future: Future[Result] = Future()
        self._jobs.put((future, partial(fn, *args, **kwargs)))
        with self._starting:
            if (started := len(self._threads)) < self._count:
                self._threads.append(Thread(target=self._serve, name=f"evoens-{started}"))
                self._threads[-1].start()
        return future

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Within this, `share` may use these threads, as it always may in their own jobs."""
        token = _lender.set(self)
        try:
            yield
        finally:
            _lender.reset(token)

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
        _lender.set(self)
        for future, job in iter(self._jobs.get, None):
            if self._cancelling:
                future.cancel()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except BaseException as error:
                    future.set_exception(error)


def share(function: Callable[[int, int], Result], count: int) -> list[Result]:
    """`function(part, worker)` for `count` parts, here and on any idle threads that are lent.

    Calls that overlap have different workers, numbered from 0. The caller waits only for those
    that have begun, so a job may share its work with its own pool.
    """
    parts, results = iter(range(count)), dict[int, Result]()

    def work(worker: int) -> None:
        for part in parts:
            results[part] = function(part, worker)

    pool = _lender.get()
    helpers = [pool.submit(work, k) for k in range(1, min(pool._count, count))] if pool else []
    try:
        work(0)
    finally:
        list(parts)  # After a failure, no more begin.
        begun = [helper for helper in helpers if not helper.cancel()]
    for helper in begun:
        helper.result()
    return [results[part] for part in range(count)]
