"""The learner of small networks, which Levenberg-Marquardt trains."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from evoens.data.folds import WeightedRows, subsample
from evoens.data.sample import Sample
from evoens.losses import CrossEntropy, SquaredError
from evoens.model.member import BaggedMember
from evoens.nn.network import Checkpoint, Hidden, Network, count_weights, uniform_layers
from evoens.nn.objective import TrainingRows, check_size
from evoens.nn.training import Settings, Trained, solve_linear, train
from evoens.runtime.blocks import blocks
from evoens.runtime.run import Deadline
from evoens.stacking.cvdata import CVData
from evoens.stacking.learner import Learner
from evoens.stacking.transforms.encodings import Encoding
from evoens.stacking.transforms.narrowing import Projection
from evoens.stacking.transforms.response import Origin, Response

# A step's cost grows with the square of the weights, which sets most of these.
MAX_INPUTS = 96
MAX_COMPONENTS = 64
_MAX_WEIGHTS = 4000
_FEWEST_INPUTS = 40  # However many outputs there are.
_INPUTS_TIMES_OUTPUTS = 700  # Many outputs widen the layers, and so leave room for fewer inputs.
_NARROWEST, _WIDEST = 4, 32  # Of a first hidden layer.
_WIDEST_FOR_OUTPUTS = 16  # So many neurons tell any number of classes apart well enough.

# The first model, which no time limit stops, must be quick.
_LINEAR_WEIGHTS = 600
_LINEAR_INPUTS = 200
_LINEAR_ROWS = 5000

_FEWEST_REFIT_STEPS = 12  # Enough to take in a fifth more rows.
_REFIT_STEPS_BY_NOISE = 4  # Over the unexplained share of the error: less noise, more steps.
_REFIT_DAMPING = 3.0  # The fold's own was earned at a minimum, which the new rows have moved.
_REFIT_WORK = 2e10  # Rows times weights squared, for one iteration of all of a member's networks.
_REFIT_CELLS = 5e6  # Of encoded inputs, which bounds the memory.


class Inputs(NamedTuple):
    """What a network reads: encoded columns, narrowed by a projection if they are many."""

    encoding: Encoding
    projection: Projection | None = None

    def __call__(self, data: CVData, rows: np.ndarray) -> np.ndarray:
        """The inputs (inputs, rows) of these rows of the sample."""
        return self.encoding.inputs(data.sample, rows, self.projection)

    def signs(self, sample: Sample) -> np.ndarray:
        """Of those inputs."""
        signs = self.encoding.signs(sample)
        return self.projection.signs(signs) if self.projection else signs

    def of_fold(self, fold: int) -> "Inputs":
        """The same, with an encoder that saw no target of the rows that the fold holds out."""
        return self._replace(encoding=self.encoding.of_fold(fold))


@dataclass(frozen=True, eq=False)
class LMConfig(Learner[Trained]):
    """A network's shape and training, and what it reads.

    `columns` restricts it to some of the table's. Inputs beyond `max_inputs` are narrowed to that
    many, of which `n_components` are principal components. A fold's rows are sampled down to
    `max_rows`. `log` gives it a log link, and `squared` trains classes on squared error. With
    `start`, each fold goes on from its earlier training. A linear model may be `closed_form`.
    """

    hidden: Hidden
    settings: Settings
    encoding: str = "robust"
    columns: tuple[int, ...] | None = None
    max_inputs: int | None = MAX_INPUTS
    n_components: int = 0
    log: bool | Origin = False
    squared: bool = False
    max_rows: int = 20_000
    max_refit_steps: int = 100
    closed_form: bool = False
    start: tuple[Trained, ...] = field(default=(), repr=False)

    def for_table(self, data: CVData, max_weights: float) -> "LMConfig | None":
        return self if self.n_weights(data) <= min(max_weights, _MAX_WEIGHTS) else None

    def fit(self, data: CVData, fold: int, rng: np.random.Generator, deadline: Deadline) -> Trained:
        own, stopping = (self._thinned(data, fold, part) for part in data.splits[fold][:2])
        start = (self.start[fold].network, self.start[fold].checkpoint) if self.start else rng
        return self.train(data, self.inputs(data, fold), own, start, deadline, stopping)

    def seconds(self, data: CVData) -> float:
        # Timed on one core: a step's overhead, its passes over the rows, and its factorisation.
        rows, weights = min(len(data.splits[0].train.rows), self.max_rows), self.n_weights(data)
        per_row = 1e-9 + 2.4e-12 * weights + 1.6e-10 * (len(data.sample.targets) - 1)
        each = 1.2e-4 + weights * (rows * per_row + 4.6e-12 * weights**2)
        return each * (self.settings.max_iter if self.hidden else 8)

    def lengthened(self, factor: float) -> "LMConfig":
        return self.with_settings(max_iter=round(factor * self.settings.max_iter))

    def with_settings(self, **changes: Any) -> "LMConfig":
        """This learner with some of its training settings changed."""
        return replace(self, settings=replace(self.settings, **changes))

    def anew(self) -> "LMConfig":
        return replace(self, start=())

    def held_out(self, data: CVData, fold: int, model: Trained) -> np.ndarray:
        return self.outputs(data, self.inputs(data, fold), model, data.splits[fold].held_out.rows)

    def out_of_fold(self, data: CVData, fold: int, model: Trained) -> BaggedMember:
        return self.member(data, self.inputs(data, fold).of_fold(fold), model)

    def refit(
        self, data: CVData, fold: int, model: Trained, error: float, deadline: Deadline
    ) -> Trained:
        # Cross-entropy on separable rows falls for ever, without better predictions.
        wanted = (
            0 if data.sample.classify else _REFIT_STEPS_BY_NOISE / (data.unexplained(error) + 1e-9)
        )
        steps = round(np.clip(wanted, _FEWEST_REFIT_STEPS, self.max_refit_steps))
        inputs, further = self.inputs(data, fold), self.longer((), steps, tol=2e-3)
        by_work = _REFIT_WORK / self.n_weights(data) ** 2 / len(data.splits)
        by_memory = _REFIT_CELLS / (1 + len(inputs.encoding.encoder.columns))
        # At least the fold's own rows and those that it held out.
        n_rows = int(max(min(by_work, by_memory), 1.25 * self.max_rows))
        rows = subsample(
            data.sample, data.everything, n_rows, np.random.default_rng([data.seed, fold])
        )
        start = model.network, replace(model.checkpoint, damping=_REFIT_DAMPING)
        return further.train(data, inputs, rows, start, deadline)

    def finished(self, data: CVData, fold: int, model: Trained) -> BaggedMember:
        return self.member(data, self.inputs(data, fold), model)

    def train(
        self,
        data: CVData,
        inputs: Inputs,
        subset: WeightedRows,
        start: tuple[Network, Checkpoint] | np.random.Generator,
        deadline: Deadline,
        validation: WeightedRows | None = None,
        watch: Callable[[float], bool] | None = None,
        measure: bool = False,
    ) -> Trained:
        """Train on the subset: from random weights, or on from a network and its checkpoint."""
        response, (encoding, projection) = self._response(data), inputs

        def rows_of(part: WeightedRows) -> TrainingRows:
            return TrainingRows(
                inputs(data, part.rows), response.targets[:, part.rows], part.row_weights
            )

        if self.closed_form:
            return solve_linear(rows_of(subset), data.sample.classify)
        n_residuals = (len(response.targets) - data.sample.classify) * len(subset.rows)
        check_size(self._sizes(data), n_residuals)
        rows = rows_of(subset)
        stopping = rows_of(validation) if validation and len(validation.rows) else None
        if isinstance(start, np.random.Generator):
            prior = response.loss.best_constant(rows.targets, rows.row_weights)
            network, resume = Network.random(self.hidden, len(rows.inputs), prior, start), None
        else:
            network, resume = start
        groups = None if projection else encoding.encoder.groups
        signs = data.transforms.response(self.log).signs(inputs.signs(data.sample))
        arguments = stopping, groups, resume, deadline, watch, measure, signs
        return train(network, rows, response.loss, self.settings, *arguments)

    def longer(
        self, models: tuple[Trained, ...], max_iter: int, tol: float | None = None
    ) -> "LMConfig":
        """The learner that trains these folds' networks on, with geodesic acceleration."""
        tol = self.settings.tol if tol is None else tol
        return replace(self, start=models).with_settings(
            max_iter=max_iter, tol=tol, accelerate=True
        )

    def outputs(self, data: CVData, inputs: Inputs, model: Trained, rows: np.ndarray) -> np.ndarray:
        """For rows of the sample, whose levels' effects must not hold their own targets."""
        response, parts = self._response(data), []
        for part in blocks(len(rows), max(self._sizes(data))):
            block = rows[part]
            parts.append(response.link(response.scale * model.network(inputs(data, block))))
            if response.trend is not None:
                parts[-1] += response.trend.summed(data.sample.table[:, block])
        return np.hstack(parts)

    def member(self, data: CVData, inputs: Inputs, model: Trained) -> BaggedMember:
        """The network as it predicts: a projection joins its first layer."""
        (encoding, projection), regularization = inputs, self.settings.regularization
        words = regularization if isinstance(regularization, str) else f"decay {regularization:g}"
        network = projection.absorb_into(model.network) if projection else model.network
        return self._response(data).member(encoding.encoder, network, f"{self.encoding}, {words}")

    def encoded(self, data: CVData) -> Encoding:
        """The encoding of the columns that it reads."""
        return data.transforms.encoding(self.encoding, self.columns)

    def inputs(self, data: CVData, fold: int) -> Inputs:
        """A projection, if one is needed, comes from the fold's training rows."""
        encoding, size = self.encoded(data), self.n_inputs(data)
        if size == len(encoding.encoder.columns):
            return Inputs(encoding)
        count = self.n_components and max(self.n_components, MAX_COMPONENTS)
        screening = data.transforms.screening(self.encoding, self.columns, fold, count)
        return Inputs(encoding, screening.projection(size, self.n_components))

    def n_inputs(self, data: CVData) -> int:
        """The inputs that its networks are trained on."""
        count = len(self.encoded(data).encoder.columns)
        return min(count, self.max_inputs or count)

    def n_weights(self, data: CVData) -> int:
        """The weights that are trained."""
        return count_weights(self._sizes(data))

    def _sizes(self, data: CVData) -> tuple[int, ...]:
        return self.n_inputs(data), *map(len, self.hidden), len(data.sample.targets)

    def _thinned(self, data: CVData, fold: int, subset: WeightedRows) -> WeightedRows:
        return subsample(
            data.sample, subset, self.max_rows, np.random.default_rng([data.seed, fold])
        )

    def _response(self, data: CVData) -> Response:
        response = data.transforms.response(self.log)
        if self.squared and data.sample.classify:
            response = response._replace(loss=SquaredError())
        return (
            response._replace(link=response.loss.link) if self.encoding == "standard" else response
        )


def linear(data: CVData, max_weights: float = np.inf) -> LMConfig:
    """The model that every fit starts with, and that no time limit stops."""
    n_outputs = len(data.sample.targets)
    allowed = int(np.clip(max_weights / n_outputs - 1, 1, _LINEAR_INPUTS))
    size = min(max(_LINEAR_WEIGHTS // n_outputs - 1, 1), allowed)
    # Among many outputs, that would leave too few inputs, and a closed form takes over.
    too_few = size < min(len(data.sample.table), _FEWEST_INPUTS, allowed)
    solvable = (
        isinstance(data.loss, SquaredError | CrossEntropy) and not data.sample.schema.monotone
    )
    closed_form = too_few and solvable
    if closed_form:
        size = allowed
    # Components make a network read every input, and those weights would count against a bound.
    n_components = min(size // 2, MAX_COMPONENTS) if max_weights == np.inf else 0
    return LMConfig(
        hidden=(),
        settings=Settings(max_iter=20, tol=1e-3, accelerate=False),
        max_inputs=size,
        n_components=n_components,
        max_rows=_LINEAR_ROWS,
        closed_form=closed_form,
    )


def affordable_inputs(n_outputs: int) -> int:
    """Fewer for many outputs, which widen the layers."""
    return int(np.clip(_INPUTS_TIMES_OUTPUTS // n_outputs, _FEWEST_INPUTS, MAX_INPUTS))


def widths_for(n_weights: float, n_inputs: int, sample: Sample, depth: int = 2) -> tuple[int, ...]:
    """The widest hidden layers with about that many weights, each two thirds of the one before.

    They are wide enough to tell the outputs apart, whatever that costs.
    """
    n_outputs = len(sample.targets)
    floor = min(n_outputs - sample.classify, _WIDEST_FOR_OUTPUTS)  # The last class is implied.
    for first in range(_WIDEST, _NARROWEST - 1, -1):
        widths = tuple(max(round(first * (2 / 3) ** layer), 3, floor) for layer in range(depth))
        if count_weights((n_inputs, *widths, n_outputs)) <= n_weights:
            break
    return widths


@dataclass(frozen=True)
class ConfigTemplate(Learner):
    """`weights` is its size on a small table, and `log` gives it a log link."""

    encoding: str
    regularization: str | float
    activation: str = "smooth_relu"
    depth: int = 2
    weights: int = 250
    log: bool = False

    def for_table(self, data: CVData, max_weights: float) -> LMConfig | None:
        if self.log and not data.transforms.allows_log:
            return None
        rng = np.random.default_rng([data.seed, zlib.crc32(repr(self).encode())])
        n_rows, n_outputs = len(data.splits[0].train.rows), len(data.sample.targets)
        settings = Settings(self.regularization, 25, 1e-3, accelerate=False)
        config = LMConfig((), settings, self.encoding, log=self.log)
        if self.encoding == "robust" and len(config.encoded(data).encoder.columns) > MAX_INPUTS:
            # Whether a few columns hold the signal, or all of them share it, the blend decides.
            size = int(rng.choice([12, 24, 48]))
            # Components join the first layer, which then reads every input.
            dense = 32 * len(config.encoded(data).encoder.columns) <= max_weights
            n_components = size * rng.choice([1, 3]) // 4 * dense
            config = replace(config, max_inputs=size, n_components=n_components)
        else:
            config = replace(config, max_inputs=affordable_inputs(n_outputs))
        n_weights = min(self.weights * np.clip(n_rows / 2000, 1, 8) ** 0.25, max_weights)
        if config.n_inputs(data) > (room := max(max_weights / 5 - 6, 1)):
            config = replace(config, max_inputs=int(room), n_components=0)
        widths = widths_for(n_weights, config.n_inputs(data), data.sample, self.depth)
        return replace(config, hidden=uniform_layers(widths, self.activation))
