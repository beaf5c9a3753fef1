"""Jobs on any `concurrent.futures.Executor`, without sending the table along with each.

An executor cannot broadcast, so workers keep the table. Jobs travel with only its key, and a
worker that lacks it says so. Those jobs go out again, a few of them with the table: twice as many
each time. That also supplies a worker that joins late or replaces a dead one.
"""

import uuid
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, Future, as_completed, wait
from contextlib import suppress

from evoens.runtime.blas import single_blas_thread
from evoens.runtime.sharing import Result

_MAX_KEPT = 4  # Tables per worker: room for concurrent fits, and a bound if a clean-up is missed.
_kept: dict[str, object] = {}


class Remote:
    """The client's side of one fit."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._key = ""
        self._tables_sent = 0
        self._shared: object = None

    def map(
        self, function: Callable[..., Result], shared: object, jobs: Sequence[tuple]
    ) -> Generator[tuple[int, Result], None, None]:
        """(position, `function(shared, *job)`) for each job as they finish. Closing cancels."""
        n_with_table = 0
        if shared is not self._shared:
            self.close()
            self._key, self._shared = uuid.uuid4().hex, shared
            n_with_table = 2
        waiting = list(range(len(jobs)))
        while waiting:
            futures: dict[Future, int] = {}
            try:
                for index, position in enumerate(waiting):
                    table = shared if index < n_with_table else None
                    # A fresh first argument, or Dask would answer a retry from its cache.
                    call, job = uuid.uuid4().hex, _OpaqueJob(jobs[position])
                    future = self._executor.submit(_work, call, self._key, table, function, job)
                    futures[future] = position
                self._tables_sent += min(n_with_table, len(waiting))
                waiting, n_with_table = [], max(1, 2 * n_with_table)
                for future in as_completed(futures):
                    if answer := future.result():
                        yield futures[future], answer[0]
                    else:
                        waiting.append(futures[future])
                waiting.sort()
            finally:
                for future in futures:
                    future.cancel()

    def close(self) -> None:
        """Ask the workers to drop the table. One that is missed drops it after a few more fits."""
        with suppress(RuntimeError):  # The executor has broken or shut down.
            calls = [(_forget, uuid.uuid4().hex, self._key) for _ in range(2 * self._tables_sent)]
            wait([self._executor.submit(*call) for call in calls], timeout=0.5)
        self._tables_sent = 0


class _OpaqueJob:
    """Keeps Dask from reading a job's tuples as a task graph."""

    def __init__(self, job: tuple) -> None:
        self.job = job


def _work(
    call: str, key: str, table: object, function: Callable[..., Result], opaque: _OpaqueJob
) -> tuple[Result] | None:
    """The job's result in a tuple, or None from a worker that lacks the table."""
    if table is not None:
        _kept[key] = table
        for old in list(_kept)[:-_MAX_KEPT]:
            _kept.pop(old, None)
    shared = _kept.get(key, table)
    if shared is None:
        return None
    with single_blas_thread():
        return (function(shared, *opaque.job),)


def _forget(call: str, key: str) -> None:
    _kept.pop(key, None)
