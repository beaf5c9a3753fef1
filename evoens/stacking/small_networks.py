"""The learner of small networks, up to a few thousand weights, which Levenberg-Marquardt trains.

`LMConfig` is a complete recipe for such a network, and `linear_learner` is the recipe without
hidden layers. A `ConfigTemplate` leaves the sizes open, and becomes an `LMConfig` once the table is
known. A network's *inputs* are the table's columns after encoding (scaling, one-hot and so on).

`data.splits[fold]` has a fold's training, validation and held-out rows. A `Trained` is a network
with a checkpoint to resume from. The stacking core calls a learner's methods in this order:

1. `for_table` sizes the learner, or gives None if it is too large; `seconds` estimates its cost.
2. `fit` trains one fold, and `held_out` gives that model's outputs for the fold's held-out rows.
3. `out_of_fold` makes the model a predictor of those rows, for importances. Its target encodings
   come from the fold's training rows only.
4. `refit` trains a chosen model on all rows, and `finished` makes it a predictor of new rows, whose
   target encodings come from all rows.

`lengthened` gives the same recipe with more steps, and `anew` gives it without earlier weights. A
*response* has the targets that the network learns (y less its trend), their loss, and the link that
turns the network's scores into clipped outputs. An `Origin` is the value of y from which a log link
measures. A *screening* ranks the inputs and finds their principal components, to narrow a table.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from evoens.data.folds import WeightedRows, subsample
from evoens.data.sample import Sample
from evoens.losses import CrossEntropy, SquaredError
from evoens.model.member import BaggedMember
from evoens.nn.network import Checkpoint, Hidden, Network, Signs, count_weights, uniform_layers
from evoens.nn.objective import TrainingRows, check_size
from evoens.nn.training import Settings, Trained, solve_linear, train
from evoens.runtime.blocks import blocks
from evoens.runtime.run import Deadline
from evoens.stacking.cvdata import CVData
from evoens.stacking.learner import Learner
from evoens.stacking.transforms.encodings import Encoding
from evoens.stacking.transforms.narrowing import Projection
from evoens.stacking.transforms.response import Origin, Response

# Limits on a network's size. A training step's cost grows with the square of the weights.
MAX_INPUTS = 96
MAX_COMPONENTS = 64
_MAX_WEIGHTS = 4000
_FEWEST_INPUTS = 40  # A network may have this many inputs, however many outputs there are.
_INPUTS_TIMES_OUTPUTS = 700  # Many outputs widen the layers, and so leave room for fewer inputs.
_NARROWEST, _WIDEST = 4, 32  # The range of the first hidden layer's width.
_WIDEST_FOR_OUTPUTS = 16  # So many neurons tell any number of classes apart well enough.

# Limits on the linear model, which must be quick because no time limit stops it.
_LINEAR_WEIGHTS = 600
_LINEAR_INPUTS = 200
_LINEAR_ROWS = 5000

_FEWEST_REFIT_STEPS = 12  # Enough to adapt to the held-out rows.
_REFIT_STEPS_BY_NOISE = 4  # A regression's steps are this over the unexplained share of its error.
_REFIT_DAMPING = 3.0  # Restarts Levenberg-Marquardt's damping, since new rows move the minimum.
_REFIT_WORK = 2e10  # The most rows times weights squared in one step, summed over the folds.
_REFIT_CELLS = 5e6  # The most rows times encoded inputs, which bounds the memory.

Models = tuple[Trained, ...]  # One for each fold.


class Inputs(NamedTuple):
    """How a network's inputs are made: an encoding, and a projection if there are too many."""

    encoding: Encoding
    projection: Projection | None = None

    def __call__(self, data: CVData, rows: np.ndarray) -> np.ndarray:
        """The inputs (inputs, rows) of these rows of the sample."""
        return self.encoding.inputs(data.sample, rows, self.projection)

    def of_fold(self, fold: int) -> "Inputs":
        """These inputs with target encodings from the fold's training rows alone."""
        return self._replace(encoding=self.encoding.of_fold(fold))


@dataclass(frozen=True, eq=False)
class LMConfig(Learner[Trained]):
    """A network's hidden layers, training settings and inputs.

    `columns` restricts the network to some of the table's features. More than `max_inputs` inputs
    are projected onto that many, of which `n_components` are principal components. A fold's rows
    are sampled down to `max_rows`. `log` chooses a log link, and `squared` trains a classifier on
    squared error. `closed_form` solves a linear model without iterating. `start` has each fold's
    earlier model, from which training goes on.

    `hidden` has, for each hidden layer, each neuron's activation; it is empty for a linear model.
    `encoding` is "standard", which standardises numbers, "robust", which also clips them and
    compresses heavy tails, or "bins", which gives an input for each quantile bin.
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
    start: Models = field(default=(), repr=False)

    def for_table(self, data: CVData, max_weights: float) -> "LMConfig | None":
        return self if self.n_weights(data) <= min(max_weights, _MAX_WEIGHTS) else None

    def fit(self, data: CVData, fold: int, rng: np.random.Generator, deadline: Deadline) -> Trained:
        rows, stopping = (self.subsample_rows(data, fold, part) for part in data.splits[fold][:2])
        start = (self.start[fold].network, self.start[fold].checkpoint) if self.start else rng
        return self.train(data, self.inputs(data, fold), rows, start, deadline, stopping)

    def seconds(self, data: CVData) -> float:
        # Timed on one core: a step's overhead, its passes over the rows, and its factorisation.
        # A network is assumed to take all its steps, and a linear model to take 8.
        rows, weights = min(len(data.splits[0].train.rows), self.max_rows), self.n_weights(data)
        per_row = 1e-9 + 2.4e-12 * weights + 1.6e-10 * (len(data.sample.targets) - 1)
        per_step = 1.2e-4 + weights * (rows * per_row + 4.6e-12 * weights**2)
        return per_step * (self.settings.max_iter if self.hidden else 8)

    def lengthened(self, factor: float) -> "LMConfig":
        return self.with_settings(max_iter=round(factor * self.settings.max_iter))

    def with_settings(self, **changes: Any) -> "LMConfig":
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
        steps = min(_FEWEST_REFIT_STEPS, self.max_refit_steps)
        # A classifier gets no more steps: on separable rows, cross-entropy falls for ever in vain.
        if not data.sample.classify:
            wanted = _REFIT_STEPS_BY_NOISE / (data.unexplained(error) + 1e-9)
            steps = round(np.clip(wanted, steps, self.max_refit_steps))
        inputs = self.inputs(data, fold)
        further = self.with_settings(max_iter=steps, tol=2e-3, accelerate=True)
        by_work = _REFIT_WORK / self.n_weights(data) ** 2 / len(data.splits)
        by_memory = _REFIT_CELLS / (1 + len(inputs.encoding.encoder.columns))
        # The factor 1.25 leaves room for the fold's training rows and its held-out rows.
        n_rows = int(max(min(by_work, by_memory), 1.25 * self.max_rows))
        rows = replace(self, max_rows=n_rows).subsample_rows(data, fold, data.all_rows)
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
        """Train on the `subset`, from random weights or from a network and its checkpoint.

        The `validation` rows stop the training early. `watch` gets each step's loss and may end the
        run. `measure` also computes the Bayesian evidence at the final weights.
        """
        response, (encoding, projection) = self._response(data), inputs

        def rows_of(part: WeightedRows) -> TrainingRows:
            rows, row_weights = part
            return TrainingRows(inputs(data, rows), response.targets[:, rows], row_weights)

        if self.closed_form:
            return solve_linear(rows_of(subset), data.sample.classify)
        # Refuse a network that is too large to solve for. The last class is implied by the others.
        n_residuals = (len(response.targets) - data.sample.classify) * len(subset.rows)
        check_size(self._sizes(data), n_residuals)
        rows = rows_of(subset)
        stopping = rows_of(validation) if validation and len(validation.rows) else None
        if isinstance(start, np.random.Generator):
            prior = response.loss.best_constant(rows.targets, rows.row_weights)
            network, resume = Network.random(self.hidden, len(rows.inputs), prior, start), None
        else:
            network, resume = start
        # With regularization="ard", the group of inputs from one feature has its own weight decay.
        groups = None if projection else encoding.encoder.groups
        signs = self._signs(data, inputs) if data.sample.schema.monotone else None
        arguments = stopping, groups, resume, deadline, watch, measure, signs
        return train(network, rows, response.loss, self.settings, *arguments)

    def resume(self, models: Models, max_iter: int, tol: float | None = None) -> "LMConfig":
        """A learner that goes on training these folds' `models`, with geodesic acceleration."""
        tol = self.settings.tol if tol is None else tol
        resumed = replace(self, start=models)
        return resumed.with_settings(max_iter=max_iter, tol=tol, accelerate=True)

    def outputs(self, data: CVData, inputs: Inputs, model: Trained, rows: np.ndarray) -> np.ndarray:
        """The model's outputs for rows of the sample, whose target encodings are out of fold."""
        response, parts = self._response(data), []
        for part in blocks(len(rows), max(self._sizes(data))):
            block = rows[part]
            parts.append(response.link(response.scale * model.network(inputs(data, block))))
            if response.trend is not None:
                parts[-1] += response.trend.summed(data.sample.table[:, block])
        return np.hstack(parts)

    def member(self, data: CVData, inputs: Inputs, model: Trained) -> BaggedMember:
        """The trained network as a predictor, with any projection merged into its first layer."""
        (encoding, projection), regularization = inputs, self.settings.regularization
        words = regularization if isinstance(regularization, str) else f"decay {regularization:g}"
        network = projection.absorb_into(model.network) if projection else model.network
        return self._response(data).member(encoding.encoder, network, f"{self.encoding}, {words}")

    def encoded(self, data: CVData) -> Encoding:
        """The encoding of this learner's columns, before any projection."""
        return data.transforms.encoding(self.encoding, self.columns)

    def inputs(self, data: CVData, fold: int) -> Inputs:
        """The inputs for one fold. Any projection is fitted on the fold's training rows."""
        encoding, size = self.encoded(data), self.n_inputs(data)
        if size == len(encoding.encoder.columns):
            return Inputs(encoding)
        # Any request for components is raised to `MAX_COMPONENTS`, so that learners share a cache.
        count = self.n_components and max(self.n_components, MAX_COMPONENTS)
        screening = data.transforms.screening(self.encoding, self.columns, fold, count)
        return Inputs(encoding, screening.projection(size, self.n_components))

    def n_inputs(self, data: CVData) -> int:
        """The number of inputs after any projection."""
        count = len(self.encoded(data).encoder.columns)
        return min(count, self.max_inputs or count)

    def n_weights(self, data: CVData) -> int:
        return count_weights(self._sizes(data))

    def _sizes(self, data: CVData) -> tuple[int, ...]:
        return self.n_inputs(data), *map(len, self.hidden), len(data.sample.targets)

    def subsample_rows(self, data: CVData, fold: int, subset: WeightedRows) -> WeightedRows:
        """About `max_rows` of the subset. All learners of one fold draw the same rows."""
        rng = np.random.default_rng([data.seed, fold])
        return subsample(data.sample, subset, self.max_rows, rng)

    def _signs(self, data: CVData, inputs: Inputs) -> Signs | None:
        """The monotonicity constraints on the network's inputs and outputs."""
        signs = inputs.encoding.signs(data.sample)
        signs = inputs.projection.signs(signs) if inputs.projection else signs
        return data.transforms.response(self.log).signs(signs)

    def _response(self, data: CVData) -> Response:
        """The targets and loss to train on. With the standard encoding, outputs are not clipped."""
        response = data.transforms.response(self.log)
        loss = SquaredError() if self.squared and data.sample.classify else response.loss
        link = loss.link if self.encoding == "standard" else response.link
        return response._replace(loss=loss, link=link)


@dataclass(frozen=True)
class ConfigTemplate(Learner):
    """A small network whose widths and inputs `for_table` chooses.

    `weights` is the number of weights on a small table, `depth` is the number of hidden layers, and
    `log` chooses a log link.
    """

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
        settings = Settings(self.regularization, max_iter=25, tol=1e-3, accelerate=False)
        config = LMConfig((), settings, self.encoding, log=self.log)
        n_encoded = len(config.encoded(data).encoder.columns)
        size, n_components = affordable_inputs(n_outputs), 0
        if self.encoding == "robust" and n_encoded > MAX_INPUTS:
            # The signal may lie in a few columns or in all, so learners differ at random in how
            # many inputs they get, and in how many are principal components (1/4 or 3/4).
            size = int(rng.choice([12, 24, 48]))
            if _WIDEST * n_encoded <= max_weights:  # Components need a weight for every input.
                n_components = size * rng.choice([1, 3]) // 4
        config = replace(config, max_inputs=size, n_components=n_components)
        # The weights grow as the fourth root of the rows, from 2,000 to 16,000 rows. Under a tight
        # `max_weights`, inputs are cut until there are five weights for each, and 30 to spare.
        n_weights = min(self.weights * np.clip(n_rows / 2000, 1, 8) ** 0.25, max_weights)
        if config.n_inputs(data) > (room := max(max_weights / 5 - 6, 1)):
            config = replace(config, max_inputs=int(room), n_components=0)
        widths = widths_for(n_weights, config.n_inputs(data), data.sample, self.depth)
        return replace(config, hidden=uniform_layers(widths, self.activation))


def linear_learner(data: CVData, max_weights: float = np.inf) -> LMConfig:
    """The linear model that every fit starts with, so that even a fit without time has a result."""
    n_outputs = len(data.sample.targets)
    # Each output has a weight for every input, and a bias. `allowed` is the most inputs in any
    # case, and `size` the most for iterative training.
    allowed = int(np.clip(max_weights / n_outputs - 1, 1, _LINEAR_INPUTS))
    size = min(max(_LINEAR_WEIGHTS // n_outputs - 1, 1), allowed)
    # With many outputs that leaves too few inputs. A closed-form solution can afford them all.
    too_few = size < min(len(data.sample.table), _FEWEST_INPUTS, allowed)
    solvable = isinstance(data.loss, SquaredError | CrossEntropy)
    closed_form = too_few and solvable and not data.sample.schema.monotone
    size = allowed if closed_form else size
    # Principal components give the saved model a weight for every input, which could be too many.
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
    """The most inputs that a network should have."""
    return int(np.clip(_INPUTS_TIMES_OUTPUTS // n_outputs, _FEWEST_INPUTS, MAX_INPUTS))


def widths_for(n_weights: float, n_inputs: int, sample: Sample, depth: int = 2) -> tuple[int, ...]:
    """The widest hidden layers with at most `n_weights`, each two thirds as wide as the one before.

    Every layer has at least 3 neurons, and enough to tell the outputs apart, whatever the weights.
    """
    n_outputs = len(sample.targets)
    floor = min(n_outputs - sample.classify, _WIDEST_FOR_OUTPUTS)  # The last class is implied.
    for first in range(_WIDEST, _NARROWEST - 1, -1):
        widths = tuple(max(round(first * (2 / 3) ** layer), 3, floor) for layer in range(depth))
        if count_weights((n_inputs, *widths, n_outputs)) <= n_weights:
            break
    return widths
