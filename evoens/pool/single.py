"""One network on all rows: its size, its restarts, and how much each column matters to it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from evoens.nn.network import Hidden, Network, uniform_layers
from evoens.nn.objective import Rows, check_size
from evoens.nn.training import Settings, Trained, train
from evoens.pool.design import MAX_INPUTS, widths_for
from evoens.pool.narrowing import projection, widened
from evoens.pool.workshop import start_network
from evoens.runs.run import Run
from evoens.tables.encoder import Encoder
from evoens.tables.encodings import Encoding, encode
from evoens.tables.folds import Portion
from evoens.tables.sample import Sample


class Earlier(NamedTuple):
    """A fitted network to go on from."""

    encoder: Encoder
    network: Network
    decay: np.ndarray


class _Task(NamedTuple):
    """What all restarts share."""

    rows: Rows
    settings: Settings
    validation: Rows | None
    input_groups: np.ndarray | None

    def train(self, start: Network, decay: np.ndarray | None, *stops: Any) -> Trained:
        return train(start, *self, decay, *stops, measure=True)


def train_single(
    run: Run,
    sample: Sample,
    validation: Sample | None,
    hidden: Hidden | None,
    activation: str,
    encoding_name: str,
    settings: Settings,
    n_starts: int,
    earlier: Earlier | None,
    rng: np.random.Generator,
) -> tuple[Encoder, Trained, np.ndarray]:
    """The best of `n_starts` networks, its encoder, and each column's relevance.

    Without `hidden`, the layers are sized to the table, and a wide table is narrowed.
    """
    encoding, everything = encode(sample, encoding_name), np.arange(len(sample))
    if earlier:
        alike = np.array_equal(earlier.encoder.columns, encoding.encoder.columns)
        encoding = Encoding(earlier.encoder, encoding.held_out if alike else {})
    encoder, n_outputs, matrix = encoding.encoder, len(sample.targets), None
    n_inputs = len(encoder.columns)
    if hidden is None and n_inputs > MAX_INPUTS:
        n_inputs = MAX_INPUTS // 2
        portion = Portion(everything, sample.weights)
        matrix = projection(sample, encoding, portion, n_inputs, n_inputs // 2, rng)
    if earlier:
        start, matrix = _narrowed(earlier.network, matrix)
        hidden, n_inputs = start.hidden, start.sizes[0]
    elif hidden is None:
        n_weights = np.clip(len(sample) * SIZE[0], SIZE[1], SIZE[2])
        hidden = uniform_layers(widths_for(n_weights, n_inputs, n_outputs), activation)
    residuals = len(sample) * (n_outputs - settings.softmax)
    check_size((n_inputs, *map(len, hidden), n_outputs), residuals)

    rows, stopping = (
        Rows(encoding.inputs(sample, everything, matrix), sample.targets, sample.weights),
        None,
    )
    if validation is not None:
        inputs = Encoding(encoder, {}).inputs(validation, np.arange(len(validation)), matrix)
        stopping = Rows(inputs, validation.targets, validation.weights)
    task = _Task(rows, settings, stopping, encoder.groups if matrix is None else None)
    if earlier:
        jobs = [(start, earlier.decay if len(earlier.decay) == len(start.weights) else None)]
    else:
        jobs = [(start_network(hidden, rows, settings.softmax, rng), None) for _ in range(n_starts)]
    best = _best(run, task, jobs)
    best = replace(best, network=widened(best.network, matrix))
    return encoder, best, _relevance(best.network, encoder, sample)


def _best(run: Run, task: _Task, jobs: list[tuple]) -> Trained:
    if len(jobs) == 1:
        run.begin("training", task.settings.max_iter)
        return task.train(*jobs[0], run.deadline, run.step)
    run.begin("restarts", len(jobs))
    results = {}
    for position, trained in run.map(_Task.train, task, [(*job, run.deadline) for job in jobs]):
        losses = trained.history["loss"]
        results[position] = (trained.score, losses.min(initial=np.inf), position, trained)
        run.step(results[position][1])
    return min(results.values())[-1]


def _narrowed(network: Network, matrix: Any) -> tuple[Network, Any]:
    """The same function on a projection that also holds the network's own first layer."""
    if matrix is None:
        return network, None
    first, *rest = network.layers
    own = np.column_stack([np.eye(len(first), len(first) + matrix.shape[0]), first[:, -1]])
    return replace(network, layers=(own, *rest)), sparse.vstack([first[:, :-1], matrix], "csr")


@np.errstate(all="ignore")
def _relevance(network: Network, encoder: Encoder, sample: Sample) -> np.ndarray:
    """Each column's share of the outputs' root-mean-square slopes, per spread of its inputs."""
    some = slice(0, 200 + 2**19 // (1 + len(encoder.columns)))  # The rows are in no order.
    inputs, shares = (
        encoder(sample.table[:, some]),
        sample.weights[some] / sample.weights[some].sum(),
    )
    first, *rest = network.layers
    slopes, identity = first[:, :-1], np.eye(len(first), len(first) + 1)
    above, sums = replace(network, layers=(identity, *rest)), slopes @ inputs + first[:, -1:]
    nudged = np.array([above(sums + 1e-6 * unit[:-1, None]) - above(sums) for unit in identity])
    effects = (nudged * np.sqrt(shares)).reshape(len(first), -1)
    variances = (inputs - (inputs @ shares)[:, None]) ** 2 @ shares
    squares = np.vecdot(slopes.T, slopes.T @ (effects @ effects.T)) * variances
    relevance = np.sqrt(np.bincount(encoder.columns, squares.clip(0), len(sample.table)))
    return np.nan_to_num(relevance / relevance.sum())


SIZE = [0.4, 100, 400]
