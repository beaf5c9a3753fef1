"""One fit's workers, clock and progress.

All jobs of a `map` read one large `shared` object, here called the *table*. A user's executor
cannot broadcast, so its workers keep the table. Jobs travel with only its key, and a worker that
lacks it says so. Those jobs go out again, a few of them with the table: twice as many each time.
That also supplies a worker that joins late or replaces a dead one.
"""

import math
import os
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from time import time as now
from typing import Any, NamedTuple, Self

from evoens.parameters import number, refuse, whole
from evoens.runtime.threads import Result, current_pool, limit_this_thread, single_blas_thread

_MAX_KEPT = 4  # Tables per worker: room for concurrent fits, and a bound if a clean-up is missed.
_kept: dict[str, object] = {}  # In a worker, the tables by their keys, oldest first.


@dataclass(frozen=True)
class Deadline:
    """Call it to learn whether to stop: `at` has passed, or the run was cancelled.

    `at` is wall-clock time, because a monotonic clock means nothing on another machine.
    """

    at: float = math.inf
    cancelled: threading.Event = field(default_factory=threading.Event)

    def __call__(self) -> bool:
        return self.cancelled.is_set() or now() >= self.at

    def __reduce__(self) -> tuple[type, tuple[float]]:
        """Pickle only the time, since an event cannot cross to another process."""
        return Deadline, (self.at,)


class Remote:
    """Sends one fit's jobs to the user's executor, whose workers run `_work`."""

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
            n_with_table = 2  # No worker has a new table, so the first two jobs carry it.
        waiting = list(range(len(jobs)))
        while waiting:
            futures: dict[Future, int] = {}
            try:
                for index, position in enumerate(waiting):
                    table = shared if index < n_with_table else None
                    # `call` is a unique token, or Dask would answer a retry from its cache.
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
        """Ask the workers to drop the table, and wait half a second at most. A worker that is
        missed drops the table once it has received `_MAX_KEPT` newer ones."""
        with suppress(RuntimeError):  # The executor has broken or shut down.
            # A call cannot be aimed at a worker, so send twice as many as may hold the table.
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


class Progress(NamedTuple):
    """What a callback sees: the stage, the steps done in it, and its best loss so far."""

    stage: str
    step: int
    total: int
    loss: float


class Run:
    """A context in which jobs run. Leaving it, for any reason, ends every thread it started."""

    def __init__(
        self,
        n_jobs: int | None = None,
        executor: Executor | None = None,
        max_time: float | None = None,
        verbose: bool = False,
        callback: Callable[[Progress], object] | None = None,
    ) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        if n_jobs is not None and whole("n_jobs", n_jobs, -1024, 1024) == 0:
            refuse("n_jobs", n_jobs, "a number of threads, or -1 for one per core")
        if executor is not None and not isinstance(executor, Executor):
            refuse(
                "executor",
                executor,
                "a concurrent.futures.Executor, such as Dask's client.get_executor()",
            )
        if callback is not None and not callable(callback):
            refuse("callback", callback, "None or a function of one Progress")
        if verbose not in (0, 1, 2, 3):  # The levels 1 to 3 all mean True.
            refuse("verbose", verbose, "True or False")
        self._threads = n_jobs or 1
        if self._threads < 0:  # As in scikit-learn: -1 is every core, -2 all but one.
            self._threads = max(1, (cores or 1) + 1 + self._threads)
        budget = math.inf if max_time is None else number("max_time", max_time, 0, ends=False)
        self._remote = None if executor is None else Remote(executor)
        self._callback = callback
        self._bar: Any = None
        self._make_bar = _progress_bar() if verbose else None
        self._progress = Progress("", 0, 0, math.inf)
        self.deadline = Deadline(now() + budget)
        self.cut_short = False
        """Whether a stage has ended at its deadline. The stages set it."""

    def __enter__(self) -> Self:
        """Limit BLAS to one thread, start the pool, and publish it in `current_pool` for
        `threads.share`. The stack undoes this in reverse order, on a failure here or on exit."""
        with ExitStack() as stack:
            stack.enter_context(single_blas_thread())
            stack.callback(self._close_bar)
            if self._remote:
                stack.callback(self._remote.close)
            self._pool = ThreadPoolExecutor(self._threads, "evoens", self._prepare_thread)
            stack.callback(self._pool.shutdown, cancel_futures=True)
            stack.callback(self.deadline.cancelled.set)
            stack.callback(current_pool.reset, current_pool.set((self._pool, self._threads)))
            self._exits = stack.pop_all()
        return self

    def __exit__(self, *failure: object) -> None:
        self._exits.close()

    @property
    def stopped(self) -> bool:
        """Whether the callback has asked to stop."""
        return self.deadline.cancelled.is_set()

    def until(self, fraction: float) -> Deadline:
        """The deadline for a stage that may take this fraction of the time that is left."""
        if (end := self.deadline.at) == math.inf:
            return self.deadline
        return replace(self.deadline, at=end - (1 - fraction) * max(end - now(), 0.0))

    def map(
        self,
        function: Callable[..., Result],
        shared: object,
        jobs: Sequence[tuple],
        brief: bool = False,
    ) -> Iterator[tuple[int, Result]]:
        """(position, `function(shared, *job)`) for each job, as they finish.

        A lone job runs here. `brief` jobs get no threads, which would mostly wait for the GIL.
        An executor's workers cannot hear a request to stop. The jobs that they have not returned
        by then are withdrawn and run here, where their deadline ends them at once.
        """
        left = dict(enumerate(jobs))
        if self._remote and len(jobs) > 1 and not self.stopped:
            with closing(self._remote.map(function, shared, jobs)) as results:
                for position, result in results:
                    del left[position]
                    yield position, result
                    if self.stopped:
                        break
        if self._threads == 1 or len(jobs) == 1 or brief:
            yield from ((position, function(shared, *job)) for position, job in left.items())
        else:
            futures = {self._pool.submit(function, shared, *job): i for i, job in left.items()}
            yield from ((futures[future], future.result()) for future in as_completed(futures))

    def begin(self, stage: str, total: int) -> None:
        """Start a stage of at most `total` steps."""
        self._close_bar()
        self._progress = Progress(stage, 0, total, math.inf)
        if self._make_bar:
            self._bar = self._make_bar(desc=stage, total=total)

    def step(self, loss: float = math.inf) -> bool:
        """Note a finished step. True once the callback has asked to stop."""
        stage, step, total, best = self._progress
        self._progress = Progress(stage, step + 1, total, min(best, loss))
        if self._bar is not None:
            if loss < best:
                self._bar.set_postfix_str(f"best loss {loss:.5g}", refresh=False)
            self._bar.update()
        if self._callback is not None and not self.stopped and self._callback(self._progress):
            self.deadline.cancelled.set()
        return self.stopped

    def _prepare_thread(self) -> None:
        """Give a new thread of the pool one BLAS thread, and let its jobs use the pool too."""
        limit_this_thread()
        current_pool.set((self._pool, self._threads))

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.total = self._bar.n  # A stage that ends early has still ended.
            self._bar.close()
            self._bar = None


def _progress_bar() -> Any:
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError("verbose=True needs tqdm, from the extra named progress.") from error
    return tqdm
