"""Creation, crossover and mutation of whole architectures, and not of single nodes of their trees.

The crossover is the paper's ASR, which averages the parents' structures. Creation and mutation are
those of the default, `operators="layers"`. `asr` and `edits` wrap them as operators for
`gp.Evolution`.

An `Architecture` has the `columns` that it reads, and in `hidden` each neuron's activation, layer
by layer. `Architecture.of` drops empty layers, and cuts the rest to the limits on depth and width.
`Blueprints` decodes a tree to an architecture, and encodes it back.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from evoens import gp
from evoens.nn.activations import NAMES
from evoens.nn.network import uniform_layers
from evoens.selfagp.architecture import MAX_LAYERS, MAX_WIDTH, Architecture, Blueprints

_STOP_DEEPENING = 0.45  # The chance that a layer of a random network is its last.
# The chance of each edit. A change of depth disturbs the inherited weights most, so it is rarest.
_EDITS = {"column": 0.3, "width": 0.35, "activation": 0.2, "depth": 0.15}


def average_structure(mother: Architecture, father: Architecture, rng: Generator) -> Architecture:
    """ASR (equations 4 to 7): the parents' mean depth and mean widths, halves rounded at random."""
    depth = (len(mother.hidden) + len(father.hidden) + rng.integers(2)) // 2
    layers = []
    for level in range(depth):
        parents = [one.hidden[level] for one in (mother, father) if level < len(one.hidden)]
        neurons = [name for layer in parents for name in layer]
        width = (len(neurons) + rng.integers(len(parents))) // len(parents)
        layers.append([neurons[i] for i in rng.permutation(len(neurons))[:width]])
    # The child reads the columns that both parents read, and each other one of theirs by chance.
    hers, his = set(mother.columns), set(father.columns)
    columns = [*(hers & his), *(column for column in sorted(hers ^ his) if rng.random() < 0.5)]
    return Architecture.of(columns or mother.columns, layers)


def random_architecture(n_columns: int, rng: Generator) -> Architecture:
    """An architecture of random depth and widths. It reads every column, since most columns
    matter, and each layer has one activation."""
    depth = min(rng.geometric(_STOP_DEEPENING), MAX_LAYERS)
    layers = [[_random_activation(rng)] * rng.integers(1, MAX_WIDTH + 1) for _ in range(depth)]
    return Architecture.of(range(n_columns), layers)


def ladder(n_columns: int, count: int) -> list[Architecture]:
    """`count` architectures that one would try by hand, from wide to narrow. They read every
    column, and have two layers and one layer in turn. "auto" is tanh, after any smooth ReLU."""
    widths = np.linspace(MAX_WIDTH, 2, count).round().astype(int).tolist()
    shapes = ([width] if turn % 2 else [width, width] for turn, width in enumerate(widths))
    return [Architecture.of(range(n_columns), uniform_layers(shape, "auto")) for shape in shapes]


def edit(architecture: Architecture, n_columns: int, rng: Generator) -> Architecture:
    """The architecture after one random change: of its columns, a layer's width, a layer's
    activations, or its depth."""
    columns, layers = set(architecture.columns), [list(layer) for layer in architecture.hidden]
    kind = rng.choice(list(_EDITS), p=list(_EDITS.values()))
    level = rng.integers(max(len(layers), 1))
    if kind == "column":  # Add or remove up to about a quarter of the columns on offer.
        unused = sorted(set(range(n_columns)) - columns)
        adding = unused and (len(columns) == 1 or rng.random() < 0.5)
        offered = unused if adding else sorted(columns)
        count = rng.integers(1 + len(offered) // 4) + 1
        toggled = set(rng.permutation(offered)[:count].tolist())
        if toggled != columns:  # One column at least must stay.
            columns ^= toggled
    elif not layers or (kind == "depth" and rng.random() < 0.5):
        # Insert a layer as wide as the one before. A network without any gets one neuron.
        layers.insert(level + 1, [_random_activation(rng)] * (len(layers[level]) if layers else 1))
    elif kind == "depth":
        del layers[level]
    elif kind == "width":  # Drop or copy up to about half of the layer's neurons.
        width = len(layers[level])
        change = rng.choice([-1, 1]) * (rng.integers(1 + width // 2) + 1)
        # The shuffled layer is listed twice, so that a cut beyond its width takes copies.
        layers[level] = (rng.permutation(layers[level]).tolist() * 2)[: max(width + change, 0)]
    else:  # Give a new activation to about half of the layer's neurons, or to all.
        name, share = _random_activation(rng), rng.choice([0.5, 1.0])
        layers[level] = [name if rng.random() < share else old for old in layers[level]]
    return Architecture.of(columns, layers)


def asr(blueprints: Blueprints) -> Callable[..., gp.Forest]:
    """`average_structure` as a crossover of trees."""

    @gp.per_tree
    def asr(mother: gp.Tree, father: gp.Tree, rng: Generator) -> gp.Tree:
        parents = blueprints.decode(mother), blueprints.decode(father)
        return blueprints.encode(average_structure(*parents, rng))

    return asr


def edits(blueprints: Blueprints, count: int) -> Callable[..., gp.Forest]:
    """`count` edits as a mutation of trees."""

    @gp.per_tree
    def edits(tree: gp.Tree, rng: Generator) -> gp.Tree:
        architecture = blueprints.decode(tree)
        for _ in range(count):
            architecture = edit(architecture, len(blueprints.columns), rng)
        return blueprints.encode(architecture)

    return edits


def _random_activation(rng: Generator) -> str:
    return NAMES[rng.integers(len(NAMES))]
