"""Fitting: each estimator and container, many classes, and the first compilation."""

import os
from collections.abc import Iterator
from tempfile import TemporaryDirectory
from unittest import mock

from sklearn.datasets import make_classification

from bench.interfaces.cases import MIXED, NUMBERS, Timing, containers, fitted
from bench.peers import OURS
from bench.report import in_fresh_process, timed
from bench.tables import friedman_1, load


def timings(quick: bool) -> Iterator[Timing]:
    for name in [*NUMBERS.values(), *MIXED.values()][: 1 if quick else None]:
        yield from _fits(name)
    three, thirty = (_classes(count, 1000 if quick else 5000) for count in (3, 30))
    yield Timing("fit GEMS", "30 classes", thirty, "3 classes", three)
    with TemporaryDirectory() as folder, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=folder):
        [cold], [warm] = (in_fresh_process(first_fit) for _ in range(2))
    yield Timing("first fit, which compiles", "300 rows", cold, "the next process's", warm)


def first_fit() -> list[float]:
    """The seconds of this process's first fit."""
    return [timed(OURS["GEMS"](False, 0).fit, *friedman_1(300, 5))[0]]


def _fits(name: str) -> Iterator[Timing]:
    table, theirs = load(name), fitted("CatBoost", name)[0]
    y, inputs = table.y[table.split()[0]], containers(name)
    for label, make in OURS.items():
        ours = {
            kind: timed(make(table.classify, 0).fit, X, y)[0]
            for kind, X in inputs.items()
            if label == "GEMS" or kind == "pandas"  # They all read their rows alike.
        }
        for kind, seconds in ours.items():
            yield Timing(f"fit {label}", f"{name}, {kind}", seconds, "CatBoost", theirs)


def _classes(count: int, n_rows: int) -> float:
    X, y = make_classification(n_rows, 20, n_informative=10, n_classes=count, random_state=0)
    return timed(OURS["GEMS"](True, 0).fit, X, y)[0]
