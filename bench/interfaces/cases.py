"""What is timed, on tables that no choice was based on."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import polars as pl

from bench.peers import OURS, PEERS, fitting
from bench.report import timed
from bench.tables import load

NUMBERS = {"small": "treasury", "large": "cpu_activity"}
MIXED = {"small": "email", "large": "incomes"}  # With text, gaps and dates.


class Timing(NamedTuple):
    """Our seconds for some work on a `given` input, and those of a `peer` or a floor."""

    work: str
    given: str
    ours: float
    peer: str
    theirs: float


def best(function: Callable[..., Any], *arguments: Any) -> float:
    """The shortest of at least two calls, and of as many as a third of a second holds."""
    end, times = time.perf_counter() + 0.3, list[float]()
    while len(times) < 2 or time.perf_counter() < end:
        times.append(timed(function, *arguments)[0])
    return min(times)


def containers(name: str) -> dict[str, Any]:
    """A table's training rows, in each kind of container that can hold them."""
    table = load(name)
    X = table.X.iloc[table.split()[0]].reset_index(drop=True)
    arrays = {} if table.text_columns else {"array": X.to_numpy(float)}
    return arrays | {"pandas": X, "polars": pl.from_pandas(X)}


@cache
def fitted(label: str, name: str) -> tuple[float, Any]:
    """The seconds of a default fit to a table's training rows, and the model."""
    table = load(name)
    (X, options), rows = fitting(label, table), table.split()[0]
    model = (OURS | PEERS)[label](table.classify, 0)
    return timed(model.fit, X.iloc[rows], table.y[rows], **options)
