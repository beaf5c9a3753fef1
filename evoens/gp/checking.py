"""Tools for the author of an operator: checking its contract, and timing it.

`apply` calls an operator as the engine does, and raises unless it returns a forest with one child
for each parent. `selection.choose` does the like for a selection.
"""

import time
from collections.abc import Callable
from functools import partial
from timeit import Timer
from typing import NamedTuple

import numpy as np

from evoens.gp import selection, variation
from evoens.gp.forest import Forest
from evoens.gp.variation import apply, operator_name
from evoens.parameters import refuse, whole

_BATCH_SECONDS = 0.002  # A timed batch of calls lasts this long, to outlast the clock's noise.
_MUTATIONS = variation.PointMutation(), variation.SubtreeMutation()
_CROSSOVERS = variation.subtree_crossover, variation.one_point_crossover
_SELECTIONS = selection.Tournament(), selection.proportional, selection.NSGA2(), selection.lexicase


def check_operator(operator: Callable[..., Forest], *parents: Forest, seed: int = 0) -> Forest:
    """Run `operator` and return its children: a mutation on one of `parents`, a crossover on two.

    Raises a ValueError unless there is one child per parent, each well typed and within the
    grammar's limits, the parents are untouched, and the same `seed` gives the same children.
    """
    before = [list(forest) for forest in parents]
    children = apply(operator, *parents, np.random.default_rng(seed))
    # `Forest` checks the trees' types and limits. Forests from compiled operators skip that check.
    rebuilt = list(Forest(children.grammar, children))
    if before != [list(forest) for forest in parents]:
        raise ValueError(f"The operator {operator_name(operator)} changed its parents.")
    if rebuilt != list(apply(operator, *parents, np.random.default_rng(seed))):
        raise ValueError(
            f"The operator {operator_name(operator)} gave different children for the same seed: "
            "draw all random numbers from the rng that it is given."
        )
    return children


class Timing(NamedTuple):
    """Microseconds per tree: the median of the repeats, and their quartiles."""

    median: float
    low: float
    high: float


class Timings(dict[str, Timing]):
    """A `Timing` for each operator's name. It prints as a table."""

    def __repr__(self) -> str:
        width = max(map(len, ["operator", *self]))
        rows = (
            f"{name:{width}}  {median:11.3f}  {low:.3f} to {high:.3f}"
            for name, (median, low, high) in self.items()
        )
        return "\n".join([f"{'operator':{width}}  us per tree  quartiles", *rows])


def time_operator(
    operator: Callable[..., object],
    *parents: Forest | np.ndarray,
    repeats: int = 15,
    clock: Callable[[], float] = time.perf_counter,
) -> Timings:
    """Time `operator` beside the built-in ones of its kind. `parents` is one forest for a mutation,
    two for a crossover, or an array of fitness for a selection.

    The result maps names, yours first, to the `median`, `low` and `high` quartile of the
    microseconds per tree, and prints as a table. Each operator is warmed up, and then they take
    turns `repeats` times, so that a busy spell slows all alike. `clock` gives seconds.
    """
    whole("repeats", repeats, 1)
    if not callable(operator):
        refuse("operator", operator, "a mutation, a crossover or a selection")
    rivals, call = _rivals_and_caller(parents)
    # The user's operator comes first. It is marked if a different built-in one has its name.
    named = {operator_name(rival): rival for rival in rivals if rival != operator}
    name = operator_name(operator)
    named = {f"{name} (yours)" if name in named else name: operator} | named
    timers = [Timer(partial(call, entrant), timer=clock) for entrant in named.values()]
    batches = [(timer, _batch_size(timer)) for timer in timers]
    # Seconds per call as (repeats, operators), and then a `Timing`'s three numbers for each.
    seconds = [[timer.timeit(calls) / calls for timer, calls in batches] for _ in range(repeats)]
    quartiles = np.percentile(seconds, [50, 25, 75], axis=0).T * 1e6 / len(parents[0])
    return Timings(zip(named, map(Timing._make, quartiles.tolist())))


def _rivals_and_caller(parents: tuple) -> tuple[tuple[Callable, ...], Callable[[Callable], object]]:
    """The built-in operators that take these parents, and how the engine would call one."""
    rng = np.random.default_rng(0)
    match parents:
        case [Forest() as trees] | [Forest() as trees, Forest()] if len(trees):
            rivals = _MUTATIONS if len(parents) == 1 else _CROSSOVERS
            return rivals, lambda operator: apply(operator, *parents, rng)
        case [np.ndarray() as fitness] if fitness.size and fitness.ndim in (1, 2):
            table = fitness.reshape(len(fitness), -1)
            return _SELECTIONS, lambda select: selection.choose(select, table, len(table), rng)
    refuse("parents", parents, "one or two forests that hold trees, or an array of fitness")


def _batch_size(timer: Timer) -> int:
    """How many calls take `_BATCH_SECONDS`. The first call, which may compile, is ignored."""
    calls = 1
    timer.timeit(calls)
    while timer.timeit(calls) < _BATCH_SECONDS:
        calls *= 2
    return calls
