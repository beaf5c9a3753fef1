"""A parallel loop for one job, on the threads that the fit's other jobs leave idle."""

from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import ContextVar
from typing import TypeVar

Result = TypeVar("Result")

current_pool: ContextVar[tuple[Executor, int]] = ContextVar("pool", default=(Executor(), 1))
"""The thread pool of the fit that is running, and its number of threads."""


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

    pool, n_threads = current_pool.get()
    helpers = [pool.submit(work, worker) for worker in range(1, min(n_threads, count))]
    try:
        work(0)
    finally:
        list(parts)  # Empty the iterator, so that no part begins after a failure.
        begun = [helper for helper in helpers if not helper.cancel()]
    for helper in begun:
        helper.result()
    return [results[part] for part in range(count)]
