"""Training the architectures that SelfAGP's search proposes, and training the best for longer.

An *architecture* says which columns a network reads, and which activation each hidden neuron has.
Its *candidate* has a trained network for each fold, and their out-of-fold error. A new network may
*inherit* its first weights from a parent's network. The *finalists* are the best architectures at
the end of the search.

`cross_fit` trains candidates in place on the folds that they lack, and returns those that neither
diverged nor ran out of time. A candidate that is still untrained has an infinite error.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import mode
from typing import cast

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
from evoens.stacking.small_networks import MAX_INPUTS, LMConfig, linear_learner

_MAX_ROWS = 4000  # A network trains on at most this many rows in the search, and on more later.
_MARGIN = 0.05  # In the race, an error may exceed the best for its size by this fraction.
_REFIT_STEPS = 30  # A refit needs few steps, since the finalists have already trained for long.

_TIME_FRACTION = 0.75  # Finalists get this share of the time left, and the refit gets the rest.
_N_WIDENED = 3  # This many of the best finalists are also tried with wider layers.
# The two best finalists are also tried on binned inputs. For each: the number of principal
# components, and the regularisation, which is a fixed weight decay or "ard" (learned by input).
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
    are the candidates that no tree describes, at first only a linear model. For the search,
    `blueprints` translates between trees and architectures, and `encoding` gives the inputs on
    which the ensemble's combiner measures distances between rows.
    """

    def __init__(self, run: Run, data: CVData, options: SelfAGPOptions, deadline: Deadline) -> None:
        self.run, self.data, self.deadline, self._options = run, data, deadline, options
        # 1e-3 is Levenberg-Marquardt's tolerance, and `accelerate` its geodesic acceleration.
        self._settings = Settings(options.regularization, options.max_iter, 1e-3, accelerate=False)
        self.others = cross_fit(run, data, [Candidate(linear_learner(data))], deadline=None)
        varying = data.transforms.best_columns(0, MAX_COLUMNS)  # Of too many, the best on fold 0.
        self.columns = varying or (0,)
        self.encoding = data.transforms.encoding("robust", self.columns)
        self.blueprints = Blueprints(len(self.columns))
        self._too_many_columns = data.transforms.n_varying() > MAX_COLUMNS
        self._trained: dict[Architecture, Candidate | None] = {}

    @property
    def known(self) -> dict[Architecture, Candidate]:
        """The architectures that were trained on every fold."""
        return {key: candidate for key, candidate in self._trained.items() if candidate}

    @property
    def candidates(self) -> list[Candidate]:
        return [*self.known.values(), *self.others]

    @property
    def n_tried(self) -> int:
        """The number of networks whose training was started, including those that were given up."""
        return len(self._trained) + len(self.others)

    def train(
        self, architectures: Sequence[Architecture], parents: Sequence[Architecture] = ()
    ) -> list[Candidate | None]:
        """Each architecture's candidate. New architectures inherit from `parents` and race them."""
        known = {key: candidate for key in parents if (candidate := self._trained.get(key))}
        new = [entry for entry in dict.fromkeys(architectures) if entry not in self._trained]
        children = entrants = [self.child(entry, known) for entry in new]
        if self._options.race and len(self.data.splits) > 1:
            entrants = cross_fit(self.run, self.data, children, self.deadline, n_folds=1)
            entrants = self._near_front(entrants, list(known.values()))
        done = cross_fit(self.run, self.data, entrants, self.deadline)
        self._trained |= {key: c if c in done else None for key, c in zip(new, children)}
        return [self._trained[architecture] for architecture in architectures]

    def child(self, key: Architecture, parents: Mapping[Architecture, Candidate]) -> Candidate:
        """An untrained candidate for the architecture `key`, inheriting from the closest parent."""
        config = self.config(key)
        if self._options.inherit and parents:
            config = config.child_of(closest(key, parents))
        return Candidate(config, key.seed)

    def config(self, architecture: Architecture) -> Heir:
        """An architecture's learner. An `Heir` starts from random weights unless given a parent."""
        # An architecture's columns are positions in `self.columns`. For the learner, `columns=None`
        # means all. It projects more than `max_inputs` inputs onto that many, of which
        # `n_components` are principal components.
        chosen = tuple(self.columns[column] for column in architecture.columns)
        size = len(chosen) if self._too_many_columns else MAX_INPUTS
        return Heir(
            architecture.hidden,
            self._settings,
            columns=None if self._too_many_columns or chosen == self.columns else chosen,
            max_inputs=size,
            n_components=size // 4,
            max_rows=_MAX_ROWS,
            max_refit_steps=_REFIT_STEPS,
        )

    def keep(self, offered: Mapping[Architecture, Candidate]) -> None:
        """Store each offered candidate that beats the stored candidate of its architecture."""
        for key, candidate in offered.items():
            old = self._trained.get(key)
            if candidate.error < (old.error if old else np.inf):
                self._trained[key] = candidate

    def front(self) -> list[Candidate]:
        """The candidates that no other beats on both error and number of weights, smallest first.
        The weights are counted as if the inputs were not projected onto fewer."""
        candidates, costs = self.candidates, []
        for candidate in candidates:
            with_all_inputs = replace(cast(LMConfig, candidate.learner), max_inputs=None)
            costs.append((with_all_inputs.n_weights(self.data), candidate.error))
        return [candidates[position] for position in gp.non_dominated(-np.array(costs))]

    def elite(self) -> list[Architecture]:
        """The architectures of the candidates in `front()`, lowest error first."""
        keys = {candidate: key for key, candidate in self.known.items()}
        return [keys[candidate] for candidate in self.front()[::-1] if candidate in keys]

    def _near_front(self, entrants: list[Candidate], rivals: list[Candidate]) -> list[Candidate]:
        """The entrants that are on or near the Pareto front of the first fold."""
        rows, racers = len(self.data.splits[0].held_out.rows), entrants + rivals
        errors = np.array([self.data.error(candidate.outputs[:, :rows]) for candidate in racers])
        sizes = np.array([complexity(candidate) for candidate in racers])
        # Each error is compared with the lowest among the networks that are no larger.
        limits = [(1 + _MARGIN) * errors[sizes <= size].min() for size in sizes]
        return [one for one, error, limit in zip(entrants, errors, limits) if error <= limit]


def complexity(candidate: Candidate) -> int:
    return connections(candidate.models[0].network.sizes)


def train_finalists(evaluator: ArchitectureEvaluator, count: int) -> None:
    """Give the evaluator binned, wider and longer-trained versions of its `count` best networks."""
    run, data = evaluator.run, evaluator.data
    deadline = run.until(_TIME_FRACTION)
    run.begin("finalists", _ROUNDS)

    # Try binned inputs, which suit targets with sharp bends.
    best = _best_by_activation(evaluator.known)[:count]
    binned = []
    for key, (size, regularization) in zip(best, _BINNED.items()):
        settings = Settings(regularization, max_iter=20, tol=1e-3, accelerate=False)
        config = replace(evaluator.config(key), settings=settings, encoding="bins", columns=None)
        binned.append(Candidate(replace(config, max_inputs=size, n_components=size), key.seed))
    evaluator.others += cross_fit(run, data, binned, deadline)

    # Try wider versions of the best few, which inherit from the finalists.
    known = {key: evaluator.known[key] for key in best}
    larger = (key for key in map(_widen, best[:_N_WIDENED]) if key not in known)
    children = {key: evaluator.child(key, known) for key in larger}
    done = cross_fit(run, data, list(children.values()), deadline)
    evaluator.keep(children)

    finalists = {key: child for key, child in children.items() if child in done} | known
    # Train the finalists on in rounds, each for as long as its error falls fast.
    for _ in range(_ROUNDS):
        longer = {
            key: Candidate(evaluator.config(key).resume(candidate.models, _STEPS, tol=5e-4))
            for key, candidate in finalists.items()
        }
        cross_fit(run, data, list(longer.values()), deadline)
        evaluator.keep(longer)
        to_beat = {key: (1 - _MIN_GAIN) * candidate.error for key, candidate in finalists.items()}
        finalists = {key: one for key, one in longer.items() if one.error < to_beat[key]}
        lowest = min(candidate.error for candidate in evaluator.candidates)
        # `run.step` reports progress, and is true once the user's callback has asked to stop.
        if run.step(data.loss.reported(lowest)) or not finalists:
            break


def _widen(architecture: Architecture) -> Architecture:
    """The architecture with every layer at full width. It gets one more layer if it has fewer than
    two, or if all layers were full already."""
    # A layer is a tuple of activations, which is repeated until the layer is full.
    layers = tuple(tuple(sorted((layer * MAX_WIDTH)[:MAX_WIDTH])) for layer in architecture.hidden)
    if len(layers) < 2 or layers == architecture.hidden:
        layers += (("tanh",) * MAX_WIDTH,)
    return Architecture.of(architecture.columns, layers)


def _best_by_activation(known: Mapping[Architecture, Candidate]) -> list[Architecture]:
    """For each activation, the best architecture whose first layer mostly uses it; best first.

    The best architectures overall are mostly close relatives, which would add no variety.
    """
    families: dict[str | None, Architecture] = {}
    for key in sorted(known, key=lambda key: known[key].error):
        families.setdefault(mode(key.hidden[0]) if key.hidden else None, key)
    return list(families.values())
