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

_TIME_FRACTION = 0.75  # Of the time left. The rest is for choosing and refitting the members.
_GROWN = 3  # This many of the best finalists are also tried with wider layers.
# For the best and the second best on binned inputs: principal components, and regularisation.
_BINNED: dict[int, str | float] = {24: "ard", 48: 0.3}
_ROUNDS = 12  # Only nearly noise-free targets keep improving for so long.
_STEPS = 25  # Training iterations in a round.
_MIN_GAIN = 0.1  # A finalist gets another round if its error fell by this fraction in the last,
_HORIZON = 3  # and if, falling at that rate, it would reach the best within this many rounds.
_REGROW = 0.25  # When all have stalled, they grow again if the error has fallen to this fraction.


def train_finalists(evaluator: ArchitectureEvaluator, count: int) -> None:
    """Add wider, binned and longer-trained versions of the evaluator's `count` best to it."""
    run, data = evaluator.run, evaluator.data
    deadline = run.until(_TIME_FRACTION)
    run.begin("finalists", _ROUNDS)

    # Bins suit targets with sharp bends.
    best = _best_by_activation(evaluator.known)[:count]
    binned = [_binned(evaluator, key, *how) for key, how in zip(best, _BINNED.items())]
    evaluator.others += cross_fit(run, data, binned, deadline)

    finalists: dict[Architecture, Candidate] = {}
    lowest, at_selection = _lowest(evaluator), math.inf
    for _ in range(_ROUNDS):
        if not finalists:
            if lowest >= _REGROW * at_selection:
                break
            # A second selection means little noise, where ReLU's corner may limit the fit.
            finalists = _select(evaluator, count, deadline, smooth=at_selection < math.inf)
            at_selection = lowest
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


def _select(
    evaluator: ArchitectureEvaluator, count: int, deadline: Deadline, smooth: bool
) -> dict[Architecture, Candidate]:
    """The best so far, and larger children of the first few."""
    known = evaluator.known
    best = {key: known[key] for key in _best_by_activation(known)[:count]}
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


def _best_by_activation(known: Mapping[Architecture, Candidate]) -> list[Architecture]:
    """The best for each main activation of the first layer, best first.

    The best overall are mostly close relatives with inherited weights, which would add no variety.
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
    if not after.error < (1 - _MIN_GAIN) * before.error:
        return False
    return after.error * (after.error / before.error) ** _HORIZON <= lowest
