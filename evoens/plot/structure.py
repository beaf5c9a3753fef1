"""Pictures of what a model is made of.

`needed(model, name, kind)` returns that attribute, or raises an error that names the kind of model
required. A network's layer is (neurons, inputs + 1), with the bias last. A small network's inputs
come from an `Encoder`: first *ramps*, which scale numbers, and then *lookups*, which have a value
for a missing cell and for each level of a category. A wide network's inputs come from an
`Embedding`, which gives each column a vector. In both, `columns` lists the features that are read.

`short(name, limit)` shortens a label. Other bare numbers only set sizes and margins.
"""

from collections.abc import Iterator
from itertools import count, pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from evoens.gp import Tree
from evoens.gp.text import read
from evoens.model.encoders import Embedding, Encoder
from evoens.model.explanation import output_names
from evoens.model.interface import BaseMember
from evoens.model.member import BaggedMember, as_networks
from evoens.model.model import Model
from evoens.nn.activations import ACTIVATIONS
from evoens.plot.style import BLUE, GREY, ORANGE, TEXT, axes_or_new, needed, short

_MAX_UNITS = 16  # Of one layer, in the picture of a network. More would not be legible.


def tree(model: object, ax: Axes | None = None) -> Axes:
    """On `ax`, the evolved tree of a GEMS `model` or a blend, with each member's whole share of
    the answer beside its first leaf. It also takes a `gp.Tree`, or a `gp.Evolution` or its archive
    for the best tree."""
    root, notes = _tree_of(model)
    leaves = sum(not node.children for node in root.postfix())
    # A new figure's height, in inches, grows with the leaves. `rows` numbers the leaves' lines.
    axes, rows = axes_or_new(ax, min(max(1 + 0.3 * leaves, 2.5), 40)), count()

    def place(node: Tree, depth: int, factor: str = "") -> float:
        """Draw a subtree, with the root on the left and one line for each leaf; returns its y."""
        # GEMS's node `*` has a factor and a subtree, and is drawn as a prefix of that subtree.
        if weighted and node.name == "*" and node.children:
            return place(node.children[1], depth, f"{node.children[0].value:g} × ")
        children = [place(child, depth + 1) for child in node.children]
        y = float(np.mean(children)) if children else -next(rows)
        for y_child in children:
            axes.plot([depth, depth, depth + 1], [y, y_child, y_child], color=GREY, lw=1)
        colour, side = (GREY, "center") if children else (BLUE, "left")
        box = {"boxstyle": "round,pad=0.3", "fc": colour, "ec": colour}
        name = factor + short(node.name if node.value is None else float(node.value))
        label = axes.text(depth, y, name, ha=side, color="white", bbox=box, **TEXT)
        if not children and node.name in notes:
            axes.annotate(notes.pop(node.name), (1, 0.5), (8, 0), label, "offset points", **TEXT)
        return y

    # Only GEMS and blends have notes and weights. `room` widens the x axis for the longest note.
    weighted, room = bool(notes), 1.2 + max(map(len, notes.values()), default=0) / 40
    place(root, depth=0)
    depth = max(axes.dataLim.x1, 1)
    axes.set(xlim=(-0.08 * depth, depth * room), ylim=(0.5 - next(rows), 0.6))
    axes.set_axis_off()
    return axes


def network(model: object, ax: Axes | None = None) -> Axes:
    """On `ax`, the layers of a `model` that is an MLP or a member, whose first network stands for
    all. Blue weights are positive, orange ones negative, and grey ones carry a column's vector.

    A wide layer shows its strongest neurons.
    """
    fitted = needed(model, "model_", "a fitted model")
    if len(fitted.members) > 1:
        raise ValueError("This model has several members: draw one of its members_.")
    member, axes = as_networks(fitted.members[0]), axes_or_new(ax)
    net, encoder = member.networks[0], member.encoder
    layers = [layer[:, :-1].astype(float) for layer in net.layers]
    embedded = isinstance(encoder, Embedding)
    if isinstance(encoder, Embedding):
        layers[0] = _through_vectors(layers[0], encoder)
    sizes = [layers[0].shape[1], *net.sizes[1:]]
    # For each level from the inputs to the outputs, `shown` has the units that are drawn, and
    # `heights` their y, centred on 0. Outputs are ranked by their incoming weights.
    shown = [_strongest(layer) for layer in (*layers, layers[-1].T)]
    heights = [(len(kept) - 1) / 2 - np.arange(len(kept)) for kept in shown]
    # Draw the weights as lines, which are wider for larger weights.
    for depth, (below, above) in enumerate(pairwise(heights)):
        layer = layers[depth][np.ix_(shown[depth + 1], shown[depth])].ravel()
        lines = [[(depth, a), (depth + 1, b)] for b in above for a in below]
        colours = GREY if embedded and not depth else np.where(layer > 0, BLUE, ORANGE).tolist()
        strength = abs(layer) / (abs(layer).max(initial=0) + 1e-300)
        # Among many lines, which would be one smear, cubing thins all but the strongest.
        widths = 2 * strength ** (1 if len(layer) < 150 else 3)
        axes.add_collection(LineCollection(lines, colors=colours, linewidths=widths, alpha=0.6))
    # Draw the inputs and outputs as squares, and hidden neurons in their activation's colour.
    for depth in (0, len(layers)):
        ys = heights[depth]
        axes.scatter(np.full(len(ys), depth), ys, 50, "k", marker="s", zorder=3)
    for code, name in enumerate(ACTIVATIONS):
        spots = [
            (depth, y)
            for depth, names in enumerate(net.hidden, 1)
            for y, neuron in zip(heights[depth], shown[depth])
            if names[neuron] == name
        ]
        if spots:  # Matplotlib's colours C0 and C1 are blue and orange, like the weights.
            across, up = np.array(spots).T
            axes.scatter(across, up, s=100, c=f"C{code + 2}", ec="k", label=name, zorder=3)
    # Name the inputs and outputs, and say where a level has units that are not shown.
    outputs = np.array(output_names(fitted) or ["y"], object)[shown[-1]]
    for y, name in zip(heights[0], _input_names(fitted, encoder, shown[0])):
        axes.annotate(name, (0, y), (-8, 0), textcoords="offset points", ha="right", **TEXT)
    for y, name in zip(heights[-1], outputs):
        axes.annotate(short(name), (len(layers), y), (8, 0), textcoords="offset points", **TEXT)
    for depth, (kept, size) in enumerate(zip(shown, sizes)):
        if len(kept) < size:
            axes.text(depth, heights[depth][0] + 1, f"{len(kept)} of {size:,}", ha="center", **TEXT)
    # Empty lines make the legend's entries for the colours.
    edges = {"positive weight": BLUE, "negative weight": ORANGE, "column's vector": GREY}
    for label, colour in list(edges.items())[: 2 + embedded]:
        axes.plot([], [], color=colour, label=label)
    axes.legend(loc="lower right", frameon=False, fontsize=8, labelspacing=1)
    axes.set_xlim(-0.3, 1.3 * len(layers) + 0.3)
    axes.set_axis_off()
    return axes


def _tree_of(model: object) -> tuple[Tree, dict[str, str]]:
    """The tree, and a note for each of its members."""
    if isinstance(best := getattr(getattr(model, "archive", model), "best", model), Tree):
        return best, {}
    if hasattr(model, "expression"):
        shares = needed(model, "weights", "a blend")
        notes = {name: f"{share:.0%} in all" for name, share in shares.items()}
        return read(model.expression), notes
    root = read(needed(model, "expression_", "GEMS, a blend, a gp.Tree or a gp.Evolution"))
    shares, members = needed(model, "weights_", "GEMS"), needed(model, "model_", "GEMS").members
    return root, {m.name: f"{shares[m.name]:.0%} in all  {_outline(m)}" for m in members}


def _outline(member: BaseMember) -> str:
    """A few words on a member, such as its number of networks and their layer sizes."""
    if not isinstance(member, BaggedMember):
        return short(member.description, 48)
    widths = "–".join(map(str, member.networks[0].sizes))
    text = short(f"{len(member.networks)} × {widths}  {member.note}".strip(), 48)
    return f"{text}, features" if member.evolved else text


def _strongest(layer: np.ndarray) -> np.ndarray:
    """The positions of the layer's inputs that have the largest weights, in ascending order."""
    return np.sort(np.argsort(-(layer**2).sum(axis=0), kind="stable")[:_MAX_UNITS])


def _through_vectors(layer: np.ndarray, embedding: Embedding) -> np.ndarray:
    """How far each column's vectors move each neuron's sum, as (neurons, columns)."""
    # A column's table is (entries, width): a vector for a missing cell, which is skipped, and then
    # one for each knot (a value of the column). The layer has `width` adjacent inputs per column.
    tables = np.split(embedding.vectors.astype(float), embedding.starts[1:-1])
    slopes = np.split(layer, len(tables), axis=1)
    return np.array([(table[1:] @ slope.T).std(axis=0) for table, slope in zip(tables, slopes)]).T


def _input_names(model: Model, encoder: Encoder | Embedding, inputs: np.ndarray) -> Iterator[str]:
    """Each input's column or evolved feature, and for a one-hot input also its level."""
    schema, [member] = model.schema, model.members
    for position in inputs:
        column = encoder.columns[position]
        # Evolved features are numbered after the schema's, which each have an entry in `levels`.
        if isinstance(member, BaggedMember) and member.evolved and column >= len(schema.levels):
            yield short(member.evolved.texts[column - len(schema.levels)])
            continue
        name = short(schema.feature_name(column))
        if isinstance(encoder, Encoder) and (lookup := position - encoder.ramps.shape[1]) >= 0:
            # A lookup's values start at its offset. It is one-hot if just one is positive.
            levels = ["missing", *(schema.levels[column] or ())]
            values = encoder.lookups[encoder.offsets[lookup] :][: len(levels)]
            name += f" = {short(levels[values.argmax()], 20)}" if (values > 0).sum() == 1 else ""
        elif isinstance(encoder, Encoder) and not encoder.ramps[:2, position].any():
            # Rows 0 and 1 are a ramp's clipping limits. If both are 0, it only flags missing cells.
            name += " = missing"
        yield name
