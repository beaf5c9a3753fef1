"""Calling a crossover or a mutation, which may be a user's, and checking the children."""

from collections.abc import Callable
from typing import Any

import numpy as np

from evoens.gp.forest import Forest


def operator_name(operator: Callable[..., object] | None) -> str:
    """An operator's name in histories and errors."""
    return "none" if operator is None else getattr(operator, "__name__", None) or repr(operator)


def apply(operator: Callable[..., Forest], *arguments: Any) -> Forest:
    """Call `operator(*parents, rng)`, and check that it returns one child for each parent, in the
    parents' grammar. Any error message names the operator."""
    mothers, *others = arguments
    try:
        # An operator that hands its parents back must not hand back their count as its own.
        children = operator(mothers._with_fallbacks(0), *others)
    except Exception as error:
        hint = ""
        if isinstance(error, AttributeError) and isinstance(error.obj, Forest):
            hint = " If it works on one tree at a time, decorate it with gp.per_tree."
        raise ValueError(f"The operator {operator_name(operator)} failed: {error}{hint}") from error
    sound = isinstance(children, Forest) and children.grammar == mothers.grammar
    if not sound or len(children) != len(mothers):
        raise ValueError(
            f"The operator {operator_name(operator)} must return a Forest of {len(mothers)} trees "
            f"in its parents' grammar; got {children!r}."
        )
    return children


def check_operator(operator: Callable[..., Forest], *parents: Forest, seed: int = 0) -> Forest:
    """Run `operator` and return its children: a mutation on one of `parents`, a crossover on two.

    Raises a ValueError unless there is one child per parent, each well typed and within the
    grammar's limits, the parents are untouched, and the same `seed` gives the same children.
    """
    before = [list(forest) for forest in parents]
    children = apply(operator, *parents, np.random.default_rng(seed))
    # Building them anew checks even what a kernel made.
    rebuilt = list(Forest(children.grammar, children))
    if before != [list(forest) for forest in parents]:
        raise ValueError(f"The operator {operator_name(operator)} changed its parents.")
    if rebuilt != list(apply(operator, *parents, np.random.default_rng(seed))):
        raise ValueError(
            f"The operator {operator_name(operator)} gave different children for the same seed: "
            "draw all random numbers from the rng that it is given."
        )
    return children
