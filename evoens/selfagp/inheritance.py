"""A child starts as close to its parent's function as its own architecture allows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import combinations

import numpy as np
from numpy.random import Generator

from evoens.learners.lm import Inputs, LMConfig
from evoens.nn.activations import activate
from evoens.nn.evidence import weight_groups
from evoens.nn.network import Hidden, Network
from evoens.nn.training import Trained
from evoens.runtime.deadline import Deadline
from evoens.selfagp.architecture import Architecture
from evoens.stacking.crossfit import Candidate
from evoens.stacking.cvdata import CVData

_RIDGE = 1e-6  # For each row. It only settles weights that the rows leave open.
_DAMPING = 3.0  # The parent's own was earned at a minimum, which the child has left.


@dataclass(frozen=True, eq=False)
class Heir(LMConfig):
    """A network that starts, on each fold, from the one that `parent.start` has for that fold.

    So no fold's network learns anything of the rows that judge it.
    """

    parent: LMConfig | None = field(default=None, repr=False)

    def child_of(self, parent: Candidate) -> "Heir":
        """It keeps no grandparent, so that a job stays small."""
        assert isinstance(parent.learner, Heir)
        return replace(self, parent=replace(parent.learner, parent=None, start=parent.models))

    def anew(self) -> "Heir":
        return replace(self, start=(), parent=None)

    def fit(self, data: CVData, fold: int, rng: Generator, deadline: Deadline) -> Trained:
        if self.start or not self.parent:
            return super().fit(data, fold, rng, deadline)
        subset, model = self._thinned(data, fold, data.splits[fold].train), self.parent.start[fold]
        ours, theirs = self.inputs(data, fold), self.parent.inputs(data, fold)
        network = inherit(
            model.network, theirs(data, subset.rows), self.hidden, ours(data, subset.rows), rng
        )
        decay = _decay(model, theirs, network, ours)
        checkpoint = replace(model.checkpoint, decay=decay, damping=_DAMPING, steps=0)
        return self.train(data, ours, subset, (network, checkpoint), deadline)


def closest(child: Architecture, parents: Mapping[Architecture, Candidate]) -> Candidate:
    """The parent that differs least from the child; of several, the best.

    So operators need not say where a child came from, and a user's own inherit like ours.
    """
    own = _traits(child)
    return parents[min(parents, key=lambda key: (len(own ^ _traits(key)), parents[key].error))]


def inherit(
    parent: Network, theirs: np.ndarray, hidden: Hidden, ours: np.ndarray, rng: Generator
) -> Network:
    """A network with `hidden` layers that gives on inputs `ours` what `parent` gives on `theirs`.

    Layer by layer, a neuron with a counterpart in the parent is fitted by least squares to that
    one's weighted sum, and any other is random. So what is added changes nothing at first, and
    what is left makes up for what is dropped.
    """
    sums, importance = [], []
    for level, layer in enumerate(parent.layers):
        importance.append(theirs.var(axis=1) * (layer[:, :-1] ** 2).sum(axis=0))
        sums.append(layer[:, :-1] @ theirs + layer[:, -1:])
        if level < len(parent.hidden):
            theirs = activate(sums[-1], parent.hidden[level])

    child = Network.random(hidden, len(ours), np.zeros(len(sums[-1])), rng)
    levels = _aligned(hidden, parent.hidden)
    for level, (layer, names) in enumerate(zip(child.layers, hidden)):
        if (old := levels.get(level)) is not None:
            pairs = _counterparts(names, parent.hidden[old], importance[old + 1])
            layer[list(pairs)] = _least_squares(ours, sums[old][list(pairs.values())])
        ours = activate(layer[:, :-1] @ ours + layer[:, -1:], names)
    child.layers[-1][:] = _least_squares(ours, sums[-1])
    return child


@lru_cache(1024)
def _traits(architecture: Architecture) -> frozenset[object]:
    """One for each column, and two for each neuron: its place, and its activation."""
    traits: set[object] = set(architecture.columns)
    for level, layer in enumerate(architecture.hidden):
        for place, name in enumerate(layer):
            traits |= {(level, place), (level, name, layer[:place].count(name))}
    return frozenset(traits)


def _aligned(ours: Hidden, theirs: Hidden) -> dict[int, int]:
    """Pairs of layers, in order, that have the most neurons in common."""
    depth = min(len(ours), len(theirs))
    pairings = (
        dict(zip(own, other))
        for own in combinations(range(len(ours)), depth)
        for other in combinations(range(len(theirs)), depth)
    )
    return max(
        pairings, key=lambda pairs: sum(_shared(ours[a], theirs[b]) for a, b in pairs.items())
    )


def _shared(ours: Sequence[str], theirs: Sequence[str]) -> float:
    """A neuron with another activation counts as half."""
    same = sum(min(ours.count(name), theirs.count(name)) for name in set(ours))
    return (same + min(len(ours), len(theirs))) / 2


def _counterparts(
    ours: Sequence[str], theirs: Sequence[str], importance: np.ndarray
) -> dict[int, int]:
    """Each neuron takes the most important one left: first of its own activation, then of any."""
    left, pairs = np.argsort(-importance, kind="stable").tolist(), dict[int, int]()
    for neuron, name in enumerate(ours):
        if alike := [old for old in left if theirs[old] == name]:
            pairs[neuron] = alike[0]
            left.remove(alike[0])
    return pairs | dict(zip((neuron for neuron in range(len(ours)) if neuron not in pairs), left))


def _least_squares(inputs: np.ndarray, sums: np.ndarray) -> np.ndarray:
    inputs = np.vstack([inputs, np.ones(inputs.shape[1])])
    gram = inputs @ inputs.T
    gram += _RIDGE * gram.diagonal().max() * np.eye(len(gram))
    return np.linalg.solve(gram, inputs @ sums.T).T


def _decay(parent: Trained, theirs: Inputs, child: Network, ours: Inputs) -> np.ndarray:
    """The parent's decay for each column, for later layers and for biases."""
    decay = parent.checkpoint.decay
    first = decay[: parent.network.sizes[0] or 1]
    typical = np.sort(first)[(len(first) - 1) // 2]
    by_input = [typical] * child.sizes[0]
    if not ours.projection and not theirs.projection:
        known = dict(zip(theirs.encoding.encoder.columns.tolist(), first))
        by_input = [known.get(column, typical) for column in ours.encoding.encoder.columns.tolist()]
    later = decay[-2] if parent.network.hidden else typical
    groups = weight_groups(child.sizes, np.arange(len(by_input)))
    return np.array([*(by_input or [typical]), later, decay[-1]])[groups]
