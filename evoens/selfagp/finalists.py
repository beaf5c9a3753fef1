"""The search trains briefly and favours small networks. Its best get more before members are
chosen: wider layers, finer inputs and longer training."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import mode

from evoens.nn.training import Settings
from evoens.selfagp.architecture import MAX_WIDTH, Architecture
from evoens.selfagp.evaluator import ArchitectureEvaluator
from evoens.stacking.crossfit import Candidate, cross_fit

_TIME_FRACTION = 0.75  # Of the time left. The rest is for choosing and refitting the members.
_GROWN = 3  # This many of the best finalists are also tried with wider layers.
# For the best and the second best on binned inputs: principal components, and regularisation.
_BINNED: dict[int, str | float] = {24: "ard", 48: 0.3}
_ROUNDS = 12  # Only nearly noise-free targets keep improving for so long.
_STEPS = 25  # Training iterations in a round.
_MIN_GAIN = 0.1  # A finalist gets another round if its error has just fallen by this fraction.


def train_finalists(evaluator: ArchitectureEvaluator, count: int) -> None:
    """Add wider, binned and longer-trained versions of the evaluator's `count` best to it."""
    run, data = evaluator.run, evaluator.data
    deadline = run.until(_TIME_FRACTION)
    run.begin("finalists", _ROUNDS)

    # Bins suit targets with sharp bends.
    best = _best_by_activation(evaluator.known)[:count]
    binned = [_binned(evaluator, key, *how) for key, how in zip(best, _BINNED.items())]
    evaluator.others += cross_fit(run, data, binned, deadline)

    known = {key: evaluator.known[key] for key in best}
    larger = (key for key in map(_grown, best[:_GROWN]) if key not in known)
    children = {key: evaluator.child(key, known) for key in larger}
    done = cross_fit(run, data, list(children.values()), deadline)
    evaluator.keep(children)

    finalists = {key: child for key, child in children.items() if child in done} | known
    for _ in range(_ROUNDS):
        longer = {
            key: Candidate(evaluator.config(key).longer(candidate.models, _STEPS, 5e-4))
            for key, candidate in finalists.items()
        }
        cross_fit(run, data, list(longer.values()), deadline)
        evaluator.keep(longer)
        enough = {key: (1 - _MIN_GAIN) * candidate.error for key, candidate in finalists.items()}
        finalists = {key: one for key, one in longer.items() if one.error < enough[key]}
        lowest = min(candidate.error for candidate in evaluator.candidates)
        if run.step(data.loss.reported(lowest)) or not finalists:
            break


def _grown(architecture: Architecture) -> Architecture:
    """Every layer at full width, and one more layer if there are under two or all were full."""
    layers = tuple(tuple(sorted((layer * MAX_WIDTH)[:MAX_WIDTH])) for layer in architecture.hidden)
    if len(layers) < 2 or layers == architecture.hidden:
        layers += (("tanh",) * MAX_WIDTH,)
    return Architecture.of(architecture.columns, layers)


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
