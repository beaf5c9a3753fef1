"""The search trains briefly and favours small networks. Its best get more before members are
chosen: wider layers, finer inputs and longer training."""

import math
from collections.abc import Mapping
from dataclasses import replace
from statistics import mode

from evoens.nn.training import Settings
from evoens.runtime.deadline import Deadline
from evoens.selfagp.architecture import MAX_WIDTH, Architecture
from evoens.selfagp.evaluator import ArchitectureEvaluator
from evoens.stacking.crossfit import Candidate, cross_fit

_GROWN = 3  # The finalists that are also tried wider.
_BINNED: dict[int, str | float] = {24: "ard", 48: 0.3}  # Principal components, and regularisation.
_ROUNDS, _STEPS = 12, 25
_GAIN = 0.1  # The share of its error that a finalist must shed in a round to get another.
_HORIZON = 3  # The rounds in which it must, at that pace, catch up with the best.
_AGAIN = 0.25  # Finalists that stall at under this share of the error before them grow again.


def train_finalists(evaluator: ArchitectureEvaluator, count: int) -> None:
    """Add to the evaluator's candidates what comes of `count` of its best."""
    run, data, deadline = evaluator.run, evaluator.data, evaluator.run.until(0.75)
    run.begin("finalists", _ROUNDS)

    # Bins suit targets with sharp bends.
    best = _unrelated(evaluator.known)[:count]
    binned = [_binned(evaluator, key, *how) for key, how in zip(best, _BINNED.items())]
    evaluator.others += cross_fit(run, data, binned, deadline)

    finalists: dict[Architecture, Candidate] = {}
    lowest, at_call = _lowest(evaluator), math.inf
    for _ in range(_ROUNDS):
        if not finalists:
            if lowest >= _AGAIN * at_call:
                break
            # After such a fall there is little noise, and a kink may be what holds them back.
            finalists = _called_up(evaluator, count, deadline, smooth=at_call < math.inf)
            at_call = lowest
        longer = {
            key: Candidate(evaluator.config(key).longer(candidate.models, _STEPS, 5e-4), 0)
            for key, candidate in finalists.items()
        }
        cross_fit(run, data, list(longer.values()), deadline)
        evaluator.keep(longer)
        lowest = _lowest(evaluator)
        finalists = {k: c for k, c in longer.items() if _promising(finalists[k], c, lowest)}
        if run.step(data.loss.reported(lowest)):
            break


def _called_up(
    evaluator: ArchitectureEvaluator, count: int, deadline: Deadline, smooth: bool
) -> dict[Architecture, Candidate]:
    """The best so far, and larger children of the first few."""
    known = evaluator.known
    best = {key: known[key] for key in _unrelated(known)[:count]}
    larger = [_grown(_smoothed(key) if smooth else key) for key in list(best)[:_GROWN]]
    children = {key: evaluator.child(key, best) for key in larger if key not in best}
    done = cross_fit(evaluator.run, evaluator.data, list(children.values()), deadline)
    evaluator.keep(children)
    return {key: child for key, child in children.items() if child in done} | best


def _lowest(evaluator: ArchitectureEvaluator) -> float:
    return min(candidate.error for candidate in evaluator.candidates)


def _grown(architecture: Architecture) -> Architecture:
    """Every layer at full width, and one more layer if there are under two or all were full."""
    layers = tuple(tuple(sorted((layer * MAX_WIDTH)[:MAX_WIDTH])) for layer in architecture.hidden)
    if len(layers) < 2 or layers == architecture.hidden:
        layers += (("tanh",) * MAX_WIDTH,)
    return Architecture.of(architecture.columns, layers)


def _smoothed(architecture: Architecture) -> Architecture:
    columns, hidden = architecture
    layers = ([{"relu": "smooth_relu"}.get(name, name) for name in layer] for layer in hidden)
    return Architecture.of(columns, layers)


def _unrelated(known: Mapping[Architecture, Candidate]) -> list[Architecture]:
    """The best for each main activation of the first layer, best first.

    The very best are mostly siblings, with one another's weights and one another's limits.
    """
    families: dict[str | None, Architecture] = {}
    for key in sorted(known, key=lambda key: known[key].error):
        families.setdefault(mode(key.hidden[0]) if key.hidden else None, key)
    return list(families.values())


def _binned(
    evaluator: ArchitectureEvaluator, key: Architecture, size: int, regularization: str | float
) -> Candidate:
    config = replace(
        evaluator.config(key),
        settings=Settings(regularization, 20, 1e-3, accelerate=False),
        encoding="bins",
        columns=None,
        max_inputs=size,
        n_components=size,
    )
    return Candidate(config, key.seed)


def _promising(before: Candidate, after: Candidate, lowest: float) -> bool:
    if not after.error < (1 - _GAIN) * before.error:
        return False
    return after.error * (after.error / before.error) ** _HORIZON <= lowest
