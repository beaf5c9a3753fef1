"""GEMS's pools: the default, which adapts to the table, and the paper's."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.optimize import nnls

from evoens.nn.network import uniform_layers
from evoens.nn.solver import Damping
from evoens.nn.training import Settings
from evoens.pool.crossfit import Candidate, constant, cross_fit
from evoens.pool.design import MAX_INPUTS, Design, widths_for
from evoens.pool.workshop import Workshop
from evoens.runs.deadline import Deadline
from evoens.runs.run import Run

_LINEAR_WEIGHTS = 1000


class Kind(NamedTuple):
    """A design that is not yet sized to a table. `size` is relative; `columns` is a share."""

    encoding: str
    regularization: str | float
    activation: str = "smooth_relu"
    depth: int = 2
    size: float = 1.0
    columns: float = 1.0


# Cheap and strong kinds come first, so that a pool cut short is still a good one.
KINDS = (
    Kind("robust", "bayesian", depth=0),
    Kind("robust", "ard"),
)


def adaptive_pool(
    run: Run, workshop: Workshop, size: int, rng: Generator, deadline: Deadline
) -> list[Candidate]:
    """Every kind once; the rest of the pool goes to variants of the kinds that a blend leans on."""
    run.begin("pool", size)
    kinds = KINDS[:size] if size > 1 else KINDS[1:2]
    pool = _train(run, workshop, [_design(kind, workshop, rng) for kind in kinds], rng, deadline)
    trained = [(kind, candidate) for kind, candidate in zip(kinds, pool) if candidate]
    if trained and size > len(kinds):
        shares = _blend_shares(workshop, [candidate for _, candidate in trained])
        turns = np.searchsorted(
            shares.cumsum(), (np.arange(size - len(kinds)) + 0.5) / (size - len(kinds))
        )
        variants = [_design(_variant(trained[turn][0], rng), workshop, rng) for turn in turns]
        pool += _train(run, workshop, variants, rng, deadline)
    return [candidate for candidate in pool if candidate] or [constant(run, workshop)]


def paper_pool(
    run: Run, workshop: Workshop, size: int, rng: Generator, deadline: Deadline
) -> list[Candidate]:
    """Random widths, half with one hidden layer and half with two, trained as `trainlm` would."""
    run.begin("pool", size)
    trainlm = Settings(
        regularization=0.0,
        tol=0.0,
        damping=Damping(1e-3, 0.1, 10.0, graded=False),
        accelerate=False,
        float32=False,
    )
    blank, classes = Design((), trainlm, "standard", max_inputs=None), len(workshop.targets)
    designs = []
    for turn in range(size):
        widths = [max(int(math.sqrt(workshop.n_inputs(blank) * classes) * (1 + rng.random())), 1)]
        if turn % 2:
            first = widths[0] * classes // 3
            widths = [max(first, 2), max(first // 2, 2)]
        designs.append(replace(blank, hidden=uniform_layers(widths, "tanh")))
    pool = _train(run, workshop, designs, rng, deadline)
    return [candidate for candidate in pool if candidate] or [constant(run, workshop)]


POOLS: dict[str, tuple[tuple[str, ...], Callable[..., list[Candidate]]]] = {
    "adaptive": (("robust", "bins"), adaptive_pool),
    "paper": (("standard",), paper_pool),
}
"""For each name, the encodings that the pool needs and the function that trains it."""


def _train(
    run: Run, workshop: Workshop, designs: Sequence[Design], rng: Generator, deadline: Deadline
) -> list[Candidate | None]:
    seeded, units = (
        list(zip(designs, rng.integers(2**32, size=len(designs)).tolist())),
        workshop.sample.target,
    )
    return cross_fit(
        run, workshop, seeded, deadline, lambda c: run.step(units.in_own_units(c.loss))
    )


def _design(kind: Kind, workshop: Workshop, rng: Generator) -> Design:
    sample, n_rows = workshop.sample, len(workshop.splits[0].train.rows)
    settings = Settings(sample.classify, kind.regularization, 30, 1e-3, accelerate=False)
    design, n_outputs = Design((), settings, kind.encoding), len(sample.targets)
    if kind.columns < 1:
        varying = np.unique(workshop.encoder(design).columns)
        chosen = rng.permutation(varying)[: math.ceil(kind.columns * len(varying))]
        design = replace(design, columns=tuple(chosen.tolist()))
    if not kind.depth:
        design = replace(design, max_inputs=max(_LINEAR_WEIGHTS // n_outputs, 8))
    elif kind.encoding == "robust" and len(workshop.encoder(design).columns) > MAX_INPUTS:
        design = replace(design, max_inputs=int(rng.choice([12, 24, 48])))
    if kind.encoding == "robust":
        design = replace(
            design, n_components=int(rng.choice([0.25, 0.75]) * min(design.max_inputs or 0, 64))
        )
    n_weights = 250 * kind.size * np.clip(n_rows / 2000, 1, 8) ** 0.25
    widths = widths_for(n_weights, workshop.n_inputs(design), n_outputs, kind.depth)
    return replace(design, hidden=uniform_layers(widths, kind.activation))


def _variant(kind: Kind, rng: Generator) -> Kind:
    """The same encoding and about the same regulariser, in another shape."""
    regularization = kind.regularization
    if not isinstance(regularization, str):
        regularization = float(f"{regularization * rng.choice([0.4, 1.0, 2.0]):.2g}")
    return kind._replace(
        regularization=regularization,
        activation=str(rng.choice([kind.activation, "smooth_relu", "tanh", "relu"])),
        depth=int(rng.choice([2, 2, 3])) if kind.depth else 1,
        size=min(kind.size * rng.choice([0.7, 1.0, 1.5]), 2.0),
    )


def _blend_shares(workshop: Workshop, candidates: Sequence[Candidate]) -> np.ndarray:
    """The weights, summing to one, with the least squared error."""
    root = np.sqrt(workshop.judges.weights / workshop.judges.weights.sum())
    residuals = np.array([((c.outputs - workshop.targets) * root).ravel() for c in candidates]).T
    triangle = np.linalg.qr(residuals / (min(c.loss for c in candidates) ** 0.5 + 1e-30), mode="r")
    # With a row of ones to be matched to 1, the solution is the simplex's, up to its scale.
    weights = (
        nnls(np.vstack([triangle, np.ones(len(candidates))]), np.eye(len(triangle) + 1)[-1])[0]
        + 1e-12
    )
    return weights / weights.sum()
