"""Training the search's architectures, and the best of them for longer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import mode

import numpy as np

from evoens import gp
from evoens.nn.training import Settings
from evoens.options import SelfAGPOptions
from evoens.runtime.run import Deadline, Run
from evoens.selfagp.architecture import (
    MAX_COLUMNS,
    MAX_WIDTH,
    Architecture,
    Blueprints,
    connections,
)
from evoens.selfagp.inheritance import Heir, closest
from evoens.stacking.crossfit import Candidate, cross_fit
from evoens.stacking.cvdata import CVData
from evoens.stacking.small_networks import MAX_INPUTS, LMConfig, linear

_MAX_ROWS = 4000  # Training rows of a network in the search. The chosen ones then train on more.
_MARGIN = 0.05  # How much more error than the best network of its size an entrant may have.
_REFIT_STEPS = 30  # Few are needed: networks that gain from long training got it as finalists.

_TIME_FRACTION = 0.75  # Of the time left. The rest is for choosing and refitting the members.
_GROWN = 3  # This many of the best finalists are also tried with wider layers.
# For the best and the second best on binned inputs: principal components, and regularisation.
_BINNED: dict[int, str | float] = {24: "ard", 48: 0.3}
_ROUNDS = 12  # Only nearly noise-free targets keep improving for so long.
_STEPS = 25  # Training iterations in a round.
_MIN_GAIN = 0.1  # A finalist gets another round if its error has just fallen by this fraction.


class ArchitectureEvaluator:
    """Trains architectures on demand, and remembers each one's `Candidate`.

    New architectures first *race* on one fold, and only those near that fold's Pareto front of
    error and size are trained on the other folds. An architecture gets None in place of a candidate
    if it loses the race, diverges, or misses the deadline.

    Trees choose among `columns`, which are the columns that vary. On a table with too many, a tree
    only says how many inputs to keep, and each fold picks that many on its training rows. `others`
    are the candidates that no tree describes, at first only a linear model.
    """

    def __init__(self, run: Run, data: CVData, options: SelfAGPOptions, deadline: Deadline) -> None:
        self.run, self.data, self.deadline, self._options = run, data, deadline, options
        self._settings = Settings(options.regularization, options.max_iter, 1e-3, accelerate=False)
        self.others = cross_fit(run, data, [Candidate(linear(data), 0)], None)
        varying = data.transforms.best_columns(0, MAX_COLUMNS)
        self.columns = varying or (0,)
        self.encoding = data.transforms.encoding("robust", self.columns)
        self.blueprints = Blueprints(len(self.columns))
        self._wide = data.transforms.n_varying() > MAX_COLUMNS
        self._trained: dict[Architecture, Candidate | None] = {}

    @property
    def known(self) -> dict[Architecture, Candidate]:
        """The architectures that were trained on every fold."""
        return {key: candidate for key, candidate in self._trained.items() if candidate}

    @property
    def candidates(self) -> list[Candidate]:
        """The candidates that were trained on every fold, with or without an architecture."""
        return [*self.known.values(), *self.others]

    @property
    def n_tried(self) -> int:
        """The number of networks whose training was started, including those that were given up."""
        return len(self._trained) + len(self.others)

    def train(
        self, architectures: Sequence[Architecture], parents: Sequence[Architecture] = ()
    ) -> list[Candidate | None]:
        """Each architecture's candidate. New ones inherit from `parents`, and race against them."""
        elders = {key: candidate for key in parents if (candidate := self._trained.get(key))}
        new = [entry for entry in dict.fromkeys(architectures) if entry not in self._trained]
        children = entrants = [self.child(entry, elders) for entry in new]
        if self._options.race and len(self.data.splits) > 1:
            entrants = cross_fit(self.run, self.data, children, self.deadline, n_folds=1)
            entrants = self._leading(entrants, list(elders.values()))
        done = cross_fit(self.run, self.data, entrants, self.deadline)
        self._trained |= {key: c if c in done else None for key, c in zip(new, children)}
        return [self._trained[architecture] for architecture in architectures]

    def child(self, key: Architecture, parents: Mapping[Architecture, Candidate]) -> Candidate:
        """An untrained candidate for the architecture `key`, which inherits from the closest
        parent."""
        config = self.config(key)
        if self._options.inherit and parents:
            config = config.child_of(closest(key, parents))
        return Candidate(config, key.seed)

    def config(self, architecture: Architecture) -> Heir:
        """The learner for an architecture. It starts from random weights."""
        chosen = tuple(self.columns[column] for column in architecture.columns)
        size = len(chosen) if self._wide else MAX_INPUTS
        return Heir(
            architecture.hidden,
            self._settings,
            columns=None if self._wide or chosen == self.columns else chosen,
            max_inputs=size,
            n_components=size // 4,
            max_rows=_MAX_ROWS,
            max_refit_steps=_REFIT_STEPS,
        )

    def keep(self, offered: Mapping[Architecture, Candidate]) -> None:
        """Store each offered candidate whose error is lower than that of its architecture so
        far."""
        for key, candidate in offered.items():
            old = self._trained.get(key)
            if candidate.error < (old.error if old else np.inf):
                self._trained[key] = candidate

    def front(self) -> list[Candidate]:
        """The candidates that no other beats on both weights and error, smallest first."""
        candidates = self.candidates
        costs = np.array([(self._n_weights(c), c.error) for c in candidates])
        return [candidates[position] for position in gp.non_dominated(-costs)]

    def elite(self) -> list[Architecture]:
        """The architectures of the candidates in `front()`, lowest error first."""
        keys = {candidate: key for key, candidate in self.known.items()}
        return [keys[candidate] for candidate in self.front()[::-1] if candidate in keys]

    def _leading(self, entrants: list[Candidate], rivals: list[Candidate]) -> list[Candidate]:
        """The entrants that are on or near the Pareto front of the first fold."""
        rows, field = len(self.data.splits[0].held_out.rows), entrants + rivals
        errors = np.array([self.data.error(candidate.outputs[:, :rows]) for candidate in field])
        sizes = np.array([complexity(candidate) for candidate in field])
        return [
            entrant
            for entrant, error, size in zip(entrants, errors, sizes)
            if error <= (1 + _MARGIN) * errors[sizes <= size].min()
        ]

    def _n_weights(self, candidate: Candidate) -> int:
        config = candidate.learner
        assert isinstance(config, LMConfig)
        return replace(config, max_inputs=None).n_weights(self.data)


def complexity(candidate: Candidate) -> int:
    """The number of connections in the candidate's trained network."""
    return connections(candidate.models[0].network.sizes)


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
