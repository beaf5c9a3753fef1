"""Weight inheritance: a child network starts by imitating its parent, and not from random weights.

The child may have other columns, layers, widths and activations, so weights are not copied. They
are fitted by least squares to what the parent's neurons compute.

A network's `layers` are arrays (neurons, inputs + 1) with the bias last, and end with the output
layer. Its `hidden` names each hidden neuron's activation, layer by layer. A `Trained` model has a
network and a `checkpoint`: the solver's damping, and the decay (L2 penalty) of each weight.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import combinations

import numpy as np
from numpy.random import Generator

from evoens.nn.activations import activate
from evoens.nn.evidence import weight_groups
from evoens.nn.network import Hidden, Network
from evoens.nn.training import Trained
from evoens.runtime.run import Deadline
from evoens.selfagp.architecture import Architecture
from evoens.stacking.crossfit import Candidate
from evoens.stacking.cvdata import CVData
from evoens.stacking.small_networks import Inputs, LMConfig

_RIDGE = 1e-6  # Relative to the Gram matrix. It only settles weights that the rows leave open.
_DAMPING = 3.0  # A child's first damping. The parent's suits a minimum that the child has left.


@dataclass(frozen=True, eq=False)
class Heir(LMConfig):
    """A Levenberg-Marquardt learner that starts on each fold from its parent's network there.

    `parent.start` holds those networks. Since folds are never mixed, no network inherits anything
    from its held-out rows.
    """

    parent: LMConfig | None = field(default=None, repr=False)

    def child_of(self, parent: Candidate) -> "Heir":
        """This learner with `parent` to inherit from. The grandparent is dropped, to keep small
        what is sent to a worker."""
        assert isinstance(parent.learner, Heir)
        return replace(self, parent=replace(parent.learner, parent=None, start=parent.models))

    def anew(self) -> "Heir":
        """This learner with nothing to start from, so that it trains from random weights."""
        return replace(self, start=(), parent=None)

    def fit(self, data: CVData, fold: int, rng: Generator, deadline: Deadline) -> Trained:
        # Without a parent, or with networks of its own to continue (`start`), it trains as usual.
        if self.start or not self.parent:
            return super().fit(data, fold, rng, deadline)
        subset, model = (
            self.subsample_rows(data, fold, data.splits[fold].train),
            self.parent.start[fold],
        )
        child_inputs, parent_inputs = self.inputs(data, fold), self.parent.inputs(data, fold)
        parent_x, child_x = parent_inputs(data, subset.rows), child_inputs(data, subset.rows)
        network = inherit(model.network, parent_x, self.hidden, child_x, rng)
        decay = _inherit_decay(model, parent_inputs, network, child_inputs)
        checkpoint = replace(model.checkpoint, decay=decay, damping=_DAMPING, steps=0)
        return self.train(data, child_inputs, subset, (network, checkpoint), deadline)


def closest(child: Architecture, parents: Mapping[Architecture, Candidate]) -> Candidate:
    """The parent whose architecture differs least from the child's. The lower error breaks a tie.

    So no operator need record a child's parent, and the children of a user's operator inherit too.
    """
    traits = _traits(child)
    return parents[min(parents, key=lambda key: (len(traits ^ _traits(key)), parents[key].error))]


def inherit(
    parent: Network, parent_x: np.ndarray, hidden: Hidden, child_x: np.ndarray, rng: Generator
) -> Network:
    """A network with `hidden` layers that gives on the inputs `child_x` what `parent` gives on
    `parent_x`. Both are (inputs, rows), for the same rows.

    Layer by layer, a neuron with a counterpart in the parent is fitted by least squares to the
    counterpart's weighted sum, and any other neuron is random. So an added neuron changes nothing
    at first, and the remaining neurons make up for a dropped one.
    """
    # Run the parent. `sums[i]` (neurons, rows) are layer i's weighted sums. `importance[i]` says
    # how much each input moves them, so `importance[i + 1]` rates the neurons of layer i.
    sums, importance = [], []
    for level, layer in enumerate(parent.layers):
        importance.append(parent_x.var(axis=1) * (layer[:, :-1] ** 2).sum(axis=0))
        sums.append(layer[:, :-1] @ parent_x + layer[:, -1:])
        if level < len(parent.hidden):
            parent_x = activate(sums[-1], parent.hidden[level])

    # Fit the child from its first layer on. `child_x` becomes each layer's input in turn.
    child = Network.random(hidden, len(child_x), np.zeros(len(sums[-1])), rng)
    levels = _align_layers(hidden, parent.hidden)
    for level, (layer, names) in enumerate(zip(child.layers, hidden)):
        if (old := levels.get(level)) is not None:
            pairs = _counterparts(names, parent.hidden[old], importance[old + 1])
            layer[list(pairs)] = _least_squares(child_x, sums[old][list(pairs.values())])
        child_x = activate(layer[:, :-1] @ child_x + layer[:, -1:], names)
    child.layers[-1][:] = _least_squares(child_x, sums[-1])
    return child


@lru_cache(1024)
def _traits(architecture: Architecture) -> frozenset[object]:
    """A set by which architectures are compared. It has one entry for each column, and two for each
    neuron: its place, and its activation."""
    traits: set[object] = set(architecture.columns)
    for level, layer in enumerate(architecture.hidden):
        for place, name in enumerate(layer):
            # The count tells equal activations apart, as a layer's first and second tanh.
            traits |= {(level, place), (level, name, layer[:place].count(name))}
    return frozenset(traits)


def _align_layers(child: Hidden, parent: Hidden) -> dict[int, int]:
    """Map the child's layers to the parent's, in order, so that they share the most neurons."""
    depth = min(len(child), len(parent))
    pairings = (
        dict(zip(child_levels, parent_levels))
        for child_levels in combinations(range(len(child)), depth)
        for parent_levels in combinations(range(len(parent)), depth)
    )
    return max(pairings, key=lambda p: sum(_overlap(child[a], parent[b]) for a, b in p.items()))


def _overlap(child: Sequence[str], parent: Sequence[str]) -> float:
    """How many neurons two layers share. A pair with unequal activations counts as half."""
    same = sum(min(child.count(name), parent.count(name)) for name in set(child))
    return (same + min(len(child), len(parent))) / 2


def _counterparts(
    child: Sequence[str], parent: Sequence[str], importance: np.ndarray
) -> dict[int, int]:
    """Map the neurons of a child's layer to those of the parent's layer.

    Each neuron takes the most important free neuron with the same activation. The neurons that find
    none then take the most important free neurons of any activation.
    """
    left, pairs = np.argsort(-importance, kind="stable").tolist(), dict[int, int]()
    for neuron, name in enumerate(child):
        if alike := [old for old in left if parent[old] == name]:
            pairs[neuron] = alike[0]
            left.remove(alike[0])
    return pairs | dict(zip((neuron for neuron in range(len(child)) if neuron not in pairs), left))


def _least_squares(inputs: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """The weights and biases, as a layer, that best reproduce `sums` from `inputs`."""
    inputs = np.vstack([inputs, np.ones(inputs.shape[1])])
    gram = inputs @ inputs.T
    gram += _RIDGE * gram.diagonal().max() * np.eye(len(gram))
    return np.linalg.solve(gram, inputs @ sums.T).T


def _inherit_decay(parent: Trained, old: Inputs, child: Network, new: Inputs) -> np.ndarray:
    """The decay of each of the child's weights: the parent's for the same column, for later layers,
    and for biases. A new column gets the median. `old` and `new` are the two networks' inputs."""
    # `decay` is flat, in the order of the layers. So it starts with one value for each input of the
    # first neuron, and ends with a weight and the bias of the last output. `sizes[0]` counts a
    # network's inputs. If there are none, `or` supplies one entry so that indexing still works.
    decay = parent.checkpoint.decay
    first = decay[: parent.network.sizes[0] or 1]
    typical = np.sort(first)[(len(first) - 1) // 2]
    by_input = [typical] * child.sizes[0]
    # Projected inputs mix the columns. Otherwise `encoder.columns` has each input's column.
    if not new.projection and not old.projection:
        known = dict(zip(old.encoding.encoder.columns.tolist(), first))
        by_input = [known.get(column, typical) for column in new.encoding.encoder.columns.tolist()]
    later = decay[-2] if parent.network.hidden else typical
    # `groups` numbers each weight: by its input in the first layer, then one number for the later
    # layers, and one for all biases.
    groups = weight_groups(child.sizes, np.arange(len(by_input)))
    return np.array([*(by_input or [typical]), later, decay[-1]])[groups]
