"""From a table's rows to one trained wide network: its knots, its start and its schedule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evoens.data.folds import WeightedRows
from evoens.losses import Loss
from evoens.model.embedding import Embedding
from evoens.nn.network import Network
from evoens.nn.wide.buffers import padded
from evoens.nn.wide.layers import Layers
from evoens.nn.wide.table_kernels import locate
from evoens.nn.wide.tables import Tables, category_column, curved
from evoens.nn.wide.training import Trainer, draw
from evoens.preprocessing.knots import Axis, Cuts, find_cuts, place_knots, sketch

Array = np.ndarray
Levels = Sequence[Sequence[str] | None]

_MAX_HELD_OUT = 2**15  # Enough rows to choose a checkpoint.
_TREE_ROWS, _TREE_CELLS = 2**13, 2**19
_BLOCK = 2**17  # Cells that are located at a time.
_HALF = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class WideConfig:
    """`depth` layers of `width` units, a multiple of 16 that includes one for the biases.

    `dropout` acts on the last of them. A number's curve has about `knots` knots. It starts along
    the values or their `ranks`, with random waves of height `ripple`, and `jumps` where shallow
    trees cut; `spikes` is the rate at which single knots learn. `focus`, from 0 to 1, mutes at
    first the columns that those trees ignore.
    """

    width: int = 64
    depth: int = 3
    epochs: int = 12
    rate: float = 0.014
    dropout: float = 0.08
    knots: int = 48
    ranks: bool = False
    ripple: float = 0.55
    jumps: float = 0.7
    spikes: float = 0.1
    focus: float = 0.7

    def schedule(self, n_rows: int) -> tuple[int, int]:
        """The rows of a batch, and the steps. Small tables get more epochs, and huge ones fewer."""
        batch = 256 if n_rows > 20_000 else min(max(padded(n_rows // 16), 32), 128)
        share = min(max((30_000 / n_rows) ** 0.5, 0.25), 1)
        return batch, round(self.epochs * max(share * n_rows / batch, 32))


def vector_width(n_columns: int) -> int:
    """The numbers in a column's vector: the first layer's cost grows with their total."""
    return 8 if n_columns <= 16 else 4 if n_columns <= 32 else 2 if n_columns <= 128 else 1


class TrainingTable(NamedTuple):
    """The `columns` of a table that a network reads, at least one, and the rows that train it."""

    table: Array
    columns: Array
    levels: Levels
    targets: Array
    train: WeightedRows

    def cells(self, rows: Array) -> Array:
        """As (columns, rows)."""
        return self.table[np.ix_(self.columns, rows)]

    def cuts(self, rng: np.random.Generator) -> Cuts:
        """Those of a few shallow trees."""
        (rows, row_weights), categories = _weighty(self.train), [bool(n) for n in self.levels]
        count = min(len(rows), _TREE_ROWS, _TREE_CELLS // len(self.columns))
        drawn = rows[draw(row_weights, count, rng)]
        signal = sketch(self.targets[:, drawn], rng)
        return find_cuts(self.cells(drawn), np.array(categories), signal, rng)

    def axes(self, cuts: Cuts, count: int, expired: Callable[[], bool]) -> list[Axis]:
        """Each column's knots, about `count` for a number. Once `expired()`, columns are empty."""
        rows, axes = _weighty(self.train).rows, []
        signal = sketch(self.targets[:, rows], np.random.default_rng(0))
        gains = np.bincount(cuts.columns, cuts.gains, len(self.columns)).tolist()
        for j, (column, names) in enumerate(zip(self.columns, self.levels)):
            axis, own = Axis(np.arange(max(len(names or ()), 1), dtype=float)), cuts.within(j)
            if names is None and not expired():
                axis = place_knots(
                    self.table[column, rows], signal, count, np.append(own.below, own.above)
                )
                axis = axis._replace(jumps=own.jumps(axis.knots))
            axes.append(axis._replace(gain=gains[j]))
        return axes


def train_wide(
    config: WideConfig,
    training: TrainingTable,
    axes: Sequence[Axis],
    held_out: WeightedRows,
    loss: Loss,
    rng: np.random.Generator,
    expired: Callable[[], bool],
) -> tuple[Embedding, Network]:
    """Train on the training rows. `held_out` only chooses the checkpoint, and may be empty.

    Once `expired()`, the best so far is returned. The network's shape depends only on the config
    and the numbers of columns and outputs.
    """
    train, held_out = _weighty(training.train), _weighty(held_out)
    stride = len(held_out.rows) // _MAX_HELD_OUT + 1
    trainer = prepare(config, training, axes, held_out.rows[::stride], loss, rng)
    vectors, weights = trainer.fit(
        train.row_weights, held_out.row_weights[::stride],
        config.schedule(len(train.rows))[1], config.rate, config.dropout, rng, expired,
    )  # fmt: skip
    vectors = vectors[:-1, : trainer.tables.width].clip(-_HALF, _HALF).astype(np.float16)
    embedding = Embedding(training.columns, *_joined(axes), vectors)
    return embedding, trainer.layers.network(weights)


def prepare(
    config: WideConfig,
    training: TrainingTable,
    axes: Sequence[Axis],
    held_out: Array,
    loss: Loss,
    rng: np.random.Generator,
) -> Trainer:
    """An untrained network for the training rows, which alone shape it, and the `held_out` rows."""
    (rows, row_weights), (starts, knots) = _weighty(training.train), _joined(axes)
    n_rows, rows, width = len(rows), np.append(rows, held_out), vector_width(len(axes))
    positions, shares = np.empty((len(rows), len(axes)), np.float32), np.zeros(len(knots))
    for start in range(0, len(rows), step := 1 + _BLOCK // len(axes)):
        block, weights = positions[start : start + step], row_weights[start : start + step]
        locate(training.cells(rows[start : start + step]), starts, knots, block)
        shares += _shares(block[: len(weights)], weights / row_weights.sum(), starts)

    columns = []
    for axis, own in zip(axes, np.split(shares, starts[1:-1])):
        column = category_column(own, n_rows, width, rng)
        if axis.line is not None:
            line, jumps = None if config.ranks else axis.line, config.jumps * axis.jumps
            column = curved(column, n_rows, line, jumps, config.ripple, config.spikes, rng)
        columns.append(column)
    tables = Tables(positions, columns, _scales(axes, config.focus))

    targets = training.targets[:, rows]
    prior = loss.best_constant(targets[:, :n_rows], row_weights)
    batch, widths = config.schedule(n_rows)[0], [config.width] * config.depth
    layers = Layers(len(axes) * width, widths, prior, batch, rng)
    # No row may pull much harder than the hardest does at the start, as it could with a log link.
    pulls = loss.gradient(prior[:, None], targets[:, :n_rows])
    return Trainer(tables, layers, targets, loss, 4 * float(np.abs(pulls).max(initial=1)))


def _joined(axes: Sequence[Axis]) -> tuple[Array, Array]:
    """The starts and knots of an `Embedding`."""
    starts = np.cumsum([0, *(len(axis.knots) + 1 for axis in axes)])
    return starts, np.concatenate([knots for axis in axes for knots in ([0.0], axis.knots)])


def _weighty(subset: WeightedRows) -> WeightedRows:
    """The rows of any weight, with the heaviest at 1."""
    kept = subset.row_weights > 0
    weights = subset.row_weights[kept]
    return WeightedRows(subset.rows[kept].astype(np.intp), weights / weights.max(initial=0))


def _shares(positions: Array, row_weights: Array, starts: Array) -> Array:
    """Each slot's part of the weight; a cell between two knots gives some to both."""
    below = positions.astype(np.intp)
    slots, weights = (below + starts[:-1]).ravel(), row_weights.repeat(positions.shape[1])
    upper = np.bincount(slots, (positions - below).ravel() * weights, starts[-1])
    return np.bincount(slots, weights, starts[-1]) - upper + np.roll(upper, 1)


def _scales(axes: Sequence[Axis], focus: float) -> Array:
    """The columns' first scales, which grow slowly with what the trees gained from them."""
    gains = np.array([axis.gain for axis in axes]) + 1e-12
    scales = 1 - focus + focus * (gains / gains.max()) ** 0.25
    return scales / np.mean(scales**2) ** 0.25
