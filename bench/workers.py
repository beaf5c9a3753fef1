"""How busy a cluster would be: a fit's jobs are timed on one thread, and replayed on many."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np

from bench.features import fitted
from bench.medium_tables import MEDIUM_UNTUNED
from bench.report import compile_kernels, show, timed
from evoens.runtime.run import Run

WORKERS, EFFORT = 32, 10


def makespan(seconds: Sequence[float], n_workers: int) -> float:
    """When the last job ends, if each in turn goes to the worker that is free first."""
    ends = [0.0] * n_workers
    for job in seconds:
        heapq.heapreplace(ends, ends[0] + job)
    return max(ends)


def replayed(name: str) -> list[float]:
    """A fit's seconds, its widest wave of jobs, and the workers' share of time at work: while there
    are jobs, and in the whole fit. A wave waits for its slowest job. Sending one takes no time,
    and workers share their transforms, so a real cluster is slower."""
    waves: list[list[float]] = []

    def timed_map(run: Run, function: Callable, shared: Any, jobs: Sequence, *_: Any) -> Iterator:
        waves.append([])
        for position, job in enumerate(jobs):
            seconds, result = timed(function, shared, *job)
            waves[-1].append(seconds)
            yield position, result

    with mock.patch.object(Run, "map", timed_map):
        total = fitted(name, effort=EFFORT)[2]
    work, waited = sum(map(sum, waves)), sum(makespan(wave, WORKERS) for wave in waves)
    whole = waited + total - work
    busy = [100 * work / WORKERS / seconds for seconds in (waited, whole)]
    return [total, max(map(len, waves)), *busy, total / whole]


def run(quick: bool) -> None:
    compile_kernels()
    rows = {name: replayed(name) for name in list(MEDIUM_UNTUNED)[: 1 if quick else None : 2]}
    rows["median"] = np.median(list(rows.values()), axis=0).tolist()
    show(
        f"GEMS with effort={EFFORT} on {WORKERS} workers",
        ["table", "one thread s", "most jobs", "% busy in jobs", "% in the fit", "times faster"],
        ([name, *figures] for name, figures in rows.items()),
    )
