"""The fit of `MLPRegressor` and `MLPClassifier`: plan, train, and diagnose one network.

A `Plan` says which network trains on which rows. The plan follows the user's layers, or held-out
rows choose a size (`sizing.py`), or an earlier fit is continued (`warm_start.py`). A *noise level*
is the estimated standard deviation of an output's noise. A network's *effective parameters* count
its weights, less what the weight decay suppresses. An `LMConfig` has a network's hidden layers,
training settings and input encoding; without hidden layers, it is a linear model.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from evoens.data.folds import Fold, Split, WeightedRows, make_folds, subsample
from evoens.data.sample import ENOUGH_ROWS, Sample
from evoens.data.targets import Quantities
from evoens.losses import Link
from evoens.mlp.sizing import JUDGED_STEPS, Plan, choose_size, folds_for
from evoens.mlp.warm_start import earlier_member, outgrows_link, plan_warm_start
from evoens.model.member import BaggedMember, as_networks
from evoens.model.model import Model
from evoens.model.results import Result
from evoens.nn.activations import NAMES
from evoens.nn.network import NOT_RISING, Hidden, uniform_layers
from evoens.nn.solver import Stop
from evoens.nn.training import Settings, Trained
from evoens.options import MLPOptions
from evoens.parameters import choice, gather, listed, number, refuse, whole
from evoens.runtime.blocks import MEMORY_CELLS
from evoens.runtime.run import Deadline, Run
from evoens.stacking.crossfit import Candidate
from evoens.stacking.cvdata import CVData
from evoens.stacking.finishing import extrapolate
from evoens.stacking.importance import column_report
from evoens.stacking.intervals import calibrate_intervals
from evoens.stacking.small_networks import MAX_INPUTS, LMConfig, affordable_inputs, linear_learner
from evoens.stacking.task import Task
from evoens.stacking.transforms.trend import fit_trend

# A warm start that converges at this many times the earlier noise level has stalled.
_STALLED = 1.25
_MAX_WIDTH = 2000  # The most neurons that the user may ask for in one layer.
_BACKTEST_STEPS = 40  # Backtests gain nothing from longer training.
_REPLACED = 0.5  # A fresh fit replaces a stalled one if it has under this share of its noise level.

# Training errors say nothing about new rows once twice the effective parameters, per row, reach
# this limit. The limit is lower if the weight decay is a fixed number instead of learned.
_MAX_PER_ROW = 0.7
_MAX_WITH_FIXED_DECAY = 0.1


def fit(
    task: Task,
    validation: Sample | None,
    options: MLPOptions,
    earlier: Result | None,
    run: Run,
    rng: Generator,
) -> Result:
    """Fit one network. `validation` rows stop the training early, and `earlier` is a fit to
    continue. If that warm start stalls, a fresh fit is tried too."""
    # Start afresh if the new targets lie far outside what the earlier fit's log link can predict.
    start = None if earlier and outgrows_link(task, earlier) else earlier
    result, add_extrapolation = _fit_once(task, validation, options, start, run, rng)
    if earlier:
        result = _prepend_history(earlier, result, warm=start is not None)
    if start and _stalled(result, start):
        fresh, add_to_fresh = _fit_once(task, validation, options, None, run, rng)
        if _noise(fresh) < _REPLACED * _noise(result):
            result, add_extrapolation = _prepend_history(result, fresh, warm=False), add_to_fresh
    return add_extrapolation(result)


def _fit_once(
    task: Task,
    validation: Sample | None,
    options: MLPOptions,
    earlier: Result | None,
    run: Run,
    rng: Generator,
) -> tuple[Result, Callable[[Result], Result]]:
    """A result, and a function that prepares a result for rows beyond the training range. That
    function may run backtests, so the caller uses it only for the fit that is kept."""
    config, given_layers = _read_config(task, options, earlier)
    sizing = not given_layers and not earlier
    data = _split_rows(task, validation, options, sizing, rng)
    if config.encoding != "standard":
        # The trend is a sum of straight lines, and the network learns the rest. The "standard"
        # encoding promises a bare network, and so gets none. With layers that the user chose, the
        # trend is 0 among the training rows, and only continues the network beyond their range.
        earlier_trend = earlier_member(earlier, data.sample).trend if earlier else None
        data = replace(data, trend=fit_trend(data.sample, within=sizing, earlier=earlier_trend))
    # Narrow a table with too many inputs, to at most half the limit. Half of the inputs that remain
    # are principal components, and half are selected from the table's.
    if config.max_inputs and len(config.encoded(data).encoder.columns) > config.max_inputs:
        size = min(config.max_inputs, MAX_INPUTS // 2)
        config = replace(config, max_inputs=size, n_components=size // 2)

    # Plan the training, on all rows except those that stop it early.
    subset = data.splits[0].train if data.has_validation else data.all_rows
    if earlier:
        plan = plan_warm_start(data, config, earlier, not given_layers, subset)
    elif sizing:
        plan = choose_size(run, data, config, options, subset, rng)
    else:
        plan = Plan(config, config.inputs(data, 0), subset)

    # Train from the plan's weights if it has any, and else from `n_init` random starts.
    starts = [plan.start] if plan.start else rng.spawn(options.n_init)
    if len(starts) == 1:
        run.begin("training", plan.config.settings.max_iter)
        trained = _train(data, plan, starts[0], run.deadline, run.step)
    else:
        trained = _train_restarts(run, data, plan, starts)
    if trained.stop is Stop.TIME and given_layers and not earlier and not run.stopped:
        plan, trained = _fall_back_to_linear(data, plan, trained, rng)
    # If held-out rows chose fewer steps than the user allows, report that as the reason to stop.
    shortened = sizing and plan.config.settings.max_iter < options.max_iter
    if trained.stop is Stop.MAX_ITER and shortened:
        trained = replace(trained, stop=Stop.HELD_OUT)

    result, outputs = diagnose(task, data, plan, trained, run)
    # A backtest trains anew on earlier rows, for about as many steps, and learns its own decay.
    steps = int(np.clip(trained.checkpoint.steps, 1, _BACKTEST_STEPS))
    backtested = Candidate(plan.config.with_settings(max_iter=steps, keep_decay=False))
    return result, lambda final: extrapolate(final, task, data, [backtested], outputs, run)


def _read_config(task: Task, options: MLPOptions, earlier: Result | None) -> tuple[LMConfig, bool]:
    """The network and training that the options describe, and whether the user chose the layers."""
    # `gather` fills the fields of `Settings` from the options of the same names.
    hidden, settings = _read_layers(options), gather(Settings, vars(options))
    n_outputs, encoding = len(task.sample.targets), options.encoding
    if (weights := settings.output_weights) is not None:
        if len(listed(weights)) != n_outputs:
            refuse("output_weights", weights, f"None, or a number for each of {n_outputs} outputs")
        for weight in listed(weights):
            number("output_weights", weight, 0, ends=False)
    # A monotone network needs a neuron that never falls in each layer. While the sizes are open,
    # one neuron stands in for the layers.
    layers = uniform_layers([1], str(options.activation)) if hidden is None else hidden
    if task.sample.schema.monotone and any(set(layer) <= set(NOT_RISING) for layer in layers):
        refuse("activation", options.activation, "one that never falls, with monotonic_cst")
    if earlier:  # A network's note starts with its encoding, as in "robust, bayesian".
        encoding = as_networks(earlier.model.members[0]).note.partition(",")[0]
        if options.encoding not in ("auto", encoding):
            raise ValueError(f"warm_start needs the encoding of the earlier fit, {encoding!r}.")
    elif encoding == "auto":
        encoding = "standard" if hidden == () else "robust"
    max_inputs = affordable_inputs(n_outputs) if hidden is None else None
    return LMConfig(hidden or (), settings, encoding, max_inputs=max_inputs), hidden is not None


def _read_layers(options: MLPOptions) -> Hidden | None:
    """Each hidden neuron's activation, layer by layer; or None if the sizes are "auto"."""
    sizes, names = options.hidden_layer_sizes, options.activation
    if isinstance(sizes, str):
        if sizes != "auto":
            refuse("hidden_layer_sizes", sizes, "'auto' or the width of each hidden layer")
        choice("activation", names, ("auto", *NAMES))
        return None
    widths = [whole("hidden_layer_sizes", width, 1, _MAX_WIDTH) for width in listed(sizes)]
    if isinstance(names, str):
        return uniform_layers(widths, choice("activation", names, ("auto", *NAMES)))
    # The activation has an entry for each layer, as in ["relu", ["tanh", "relu"]] for (3, 2).
    layers = listed(names)
    hidden = [[n] * width if isinstance(n, str) else listed(n) for n, width in zip(layers, widths)]
    if len(layers) != len(widths) or list(map(len, hidden)) != widths:
        refuse("activation", names, "one name, or for each layer a name or one for each neuron")
    return tuple(tuple(choice("activation", name, NAMES) for name in layer) for layer in hidden)


def _split_rows(
    task: Task, validation: Sample | None, options: MLPOptions, sizing: bool, rng: Generator
) -> CVData:
    """Set aside the rows for early stopping, which then also choose the network's size. Without
    such rows, make folds if `sizing` needs them, and else one fold of all rows."""
    sample, used = task.sample, task.sample.used
    if validation is not None:
        # Append the validation rows with zero weight, so that no preprocessing learns from them.
        filled = task.imputer(validation.table) if task.imputer else validation.table
        table = np.hstack([sample.table, filled])
        targets = np.hstack([sample.targets, validation.targets])
        row_weights = np.append(sample.row_weights, np.zeros(len(validation)))
        stopping_rows = len(sample) + validation.used
        stopping = WeightedRows(stopping_rows, validation.row_weights[validation.used])
        split = Split(WeightedRows(used, sample.row_weights[used]), stopping, held_out=stopping)
        groups = None if sample.groups is None else np.pad(sample.groups, (0, len(validation)))
        sample = Sample(sample.schema, sample.target, table, targets, row_weights, groups)
        return CVData(sample, task.loss, (split,), int(rng.integers(2**63)))
    if options.validation_fraction:  # `make_folds` ignores `auto` when it is given a number.
        folds = make_folds(options.validation_fraction, sample, task.sample.groups, rng, auto=0)
        data = CVData.of(task, folds, rng)
        return replace(data, splits=tuple(s._replace(validation=s.held_out) for s in data.splits))
    folds = folds_for(task, rng) if sizing else []
    return CVData.of(task, folds or [Fold(used, used)], rng)


def _train(
    data: CVData, plan: Plan, start: Any, deadline: Deadline, watch: Callable | None = None
) -> Trained:
    """Carry out the plan. `start` is a generator for random weights, or the plan's `start`."""
    stopping = data.splits[0].validation
    return plan.config.train(
        data, plan.inputs, plan.subset, start, deadline, stopping, watch, measure=True
    )


def _train_restarts(run: Run, data: CVData, plan: Plan, starts: list) -> Trained:
    """Train from each start, in parallel if possible, and return the lowest `score`'s network."""
    run.begin("restarts", len(starts))
    results = {}
    for position, trained in run.map(_train, data, [(plan, one, run.deadline) for one in starts]):
        results[position] = trained
        run.step(trained.history["loss"].min(initial=np.inf))
    # Results arrive in any order. Sorting makes the first start win a tie.
    return results[min(sorted(results), key=lambda position: results[position].score)]


def _fall_back_to_linear(
    data: CVData, plan: Plan, trained: Trained, rng: Generator
) -> tuple[Plan, Trained]:
    """Replace a network that ran out of time by a linear model, if the linear model is better."""
    config = replace(linear_learner(data), encoding=plan.config.encoding)
    baseline = replace(config.fit(data, 0, rng, Deadline()), stop=Stop.TIME)
    rows = data.oof_rows.rows[: config.max_rows]
    linear_plan = Plan(config, config.inputs(data, 0), plan.subset)
    linear_error = data.error(config.outputs(data, linear_plan.inputs, baseline, rows))
    error = data.error(plan.config.outputs(data, plan.inputs, trained, rows))
    return (linear_plan, baseline) if linear_error < error else (plan, trained)


def diagnose(
    task: Task, data: CVData, plan: Plan, trained: Trained, run: Run
) -> tuple[Result, np.ndarray]:
    """Build the result: the model with its intervals, the importances and the noise levels.

    Also returns outputs for `data.oof_rows`, which are rows of one of three kinds:

    - With validation rows, they are those rows, which the final network did not train on.
    - If folds chose the size, they are the folds' held-out rows. `plan.chosen` is then the winning
      candidate, with each fold's network and its out-of-fold outputs.
    - Otherwise they are the training rows, for which only the final network's `fitted` outputs
      exist. Their errors are too small, and must be widened for the intervals.
    """
    config, inputs, chosen = plan.config, plan.inputs, plan.chosen
    member = config.member(data, inputs, trained)
    fitted = config.outputs(data, inputs, trained, data.oof_rows.rows)
    outputs = chosen.outputs if chosen else fitted
    n_parameters = np.nan_to_num(trained.effective_parameters) / len(fitted)  # For each output.

    unseen = _estimate_held_out_outputs(task, data, plan, fitted, n_parameters)
    intervals = None if unseen is None else calibrate_intervals(data.sample, data.oof_rows, unseen)
    model = Model(data.sample.schema, data.final_target(outputs), (member,), imputer=task.imputer)

    # Importances come from the folds' networks if there are any, and else from this network.
    # `column_report` takes an ensemble, which here is one nameless member with the share 1.
    if chosen and not data.has_validation:
        by_fold = chosen.fold_members(data)
    elif inputs.encoding.held_out:  # Target encodings must not have seen the rows that judge them.
        by_fold = [config.member(data, inputs.of_fold(0), trained)]
    else:
        by_fold = [member]
    memorised = 0.0 if chosen or data.has_validation else n_parameters
    columns = column_report(data, {"": by_fold}, {"": 1.0}, run.deadline, memorised)
    return Result(
        model=replace(model, loss_name=data.loss_name, intervals=intervals),
        columns=replace(columns, by_member={}),
        history=trained.history,
        best_step=trained.best_step,
        stop_reason=str(Stop.CALLBACK if run.stopped else trained.stop),
        cut_short=run.cut_short or trained.stop in (Stop.TIME, Stop.CALLBACK),
        discounted=task.discounted,
        effective_parameters=trained.effective_parameters,
        relevance=_relevance(data.sample, member),
        noise_level=_noise_levels(data.sample, plan, member, n_parameters),
        checkpoint=trained.checkpoint,
    ), outputs if unseen is None else unseen


def _estimate_held_out_outputs(
    task: Task, data: CVData, plan: Plan, fitted: np.ndarray, n_parameters: float
) -> np.ndarray | None:
    """Outputs for `oof_rows` whose errors are as large as those on new rows will be; or None.

    Without held-out rows, generalised cross-validation says how much larger each `fitted` residual
    would be if its row had been left out. That fails near interpolation, and for grouped rows.
    """
    if data.has_validation:
        return fitted
    settings = plan.config.settings
    # Parameters count double: their effective number treats the network as linear in its weights,
    # and so understates how far the network can bend towards a row.
    per_row = 2 * n_parameters / len(plan.subset.rows)
    limit = _MAX_PER_ROW if isinstance(settings.regularization, str) else _MAX_WITH_FIXED_DECAY
    reliable = task.sample.groups is None and per_row < limit
    # Prefer the out-of-fold outputs of the `chosen` size. But folds train for at most
    # `JUDGED_STEPS`, and would overstate the errors of a final network that trains for longer.
    outlasts_folds = settings.max_iter > JUDGED_STEPS and plan.config.hidden
    if plan.chosen and not (outlasts_folds and reliable):
        return plan.chosen.outputs
    return data.targets + (fitted - data.targets) / (1 - per_row) if reliable else None


def _noise_levels(
    sample: Sample, plan: Plan, member: BaggedMember, n_parameters: float
) -> np.ndarray | None:
    """Each output's training RMSE in the units of y, corrected for its degrees of freedom."""
    if not isinstance(sample.target, Quantities):
        return None
    enough = 1 + MEMORY_CELLS // max(member.networks[0].sizes)
    rows, row_weights = subsample(sample, plan.subset, enough, np.random.default_rng(0))
    residuals = member.outputs(sample.table[:, rows]) - sample.targets[:, rows]
    freedom = max(1 - n_parameters / plan.subset.row_weights.sum(), 1e-6)
    return sample.target.scale * np.sqrt(residuals**2 @ row_weights / row_weights.sum() / freedom)


@np.errstate(all="ignore")
def _relevance(sample: Sample, member: BaggedMember) -> np.ndarray:
    """Each column's share of the root-mean-square slopes of the network, taken before its link.

    To make columns comparable, each slope is multiplied by the step from the row's inputs to the
    inputs of a random row.
    """
    sizes = member.networks[0].sizes
    if member.link.name != "identity":
        member = replace(member, link=Link())
    cells_of_a_row = sizes[0] + max(sizes[1:]) * sizes[-1]
    rows = sample.some(1 + min(ENOUGH_ROWS, MEMORY_CELLS // cells_of_a_row))
    table, weights = sample.table[:, rows], sample.row_weights[rows]
    layer, others = member.first_layer(len(table)), np.random.default_rng(0).permutation(table, 1)
    # `layer` is the member in a form that can be differentiated by each feature. `slopes` takes the
    # one output that a mask (outputs, rows) picks, and gives its change (features, rows) as a cell
    # moves to that of `others`. Squares are summed over outputs, rows, and each column's features.
    masks = (np.outer(one_hot, np.ones(len(rows))) for one_hot in np.eye(sizes[-1]))
    squares = sum(layer.slopes(table, others, mask) ** 2 @ weights for mask in masks)
    by_column = np.sqrt(np.bincount(sample.schema.sources, squares, sample.schema.n_columns))
    return np.nan_to_num(by_column / by_column.sum())


def _stalled(result: Result, earlier: Result) -> bool:
    """Whether a warm start has converged to a worse fit than the earlier one. A network whose
    size and weight decay suit one function may be unable to learn another."""
    converged = result.stop_reason in (Stop.CONVERGED, Stop.NO_DESCENT)
    return converged and _noise(result) > _STALLED * _noise(earlier)


def _noise(result: Result) -> float:
    """The geometric mean of the outputs' standardised noise levels; 0 for classes."""
    if result.noise_level is None or not isinstance(target := result.model.target, Quantities):
        return 0.0
    return float(np.exp(np.log(result.noise_level / (target.scale + 1e-300) + 1e-9).mean()))


def _prepend_history(earlier: Result, result: Result, warm: bool) -> Result:
    """The result, with its history and best step counted on from the earlier fit. `warm` says
    whether its training began with the earlier weights. A series that one fit lacks gets NaN."""
    first, second = earlier.history, dict(result.history)
    if "seconds" in first and "seconds" in second:
        second["seconds"] = first["seconds"][-1] + second["seconds"]
    history = {}
    for name in first | second:
        parts = [part.get(name, np.full(len(part["loss"]), np.nan)) for part in (first, second)]
        history[name] = np.concatenate(parts)
    unimproved = warm and result.best_step == 0
    best_step = earlier.best_step if unimproved else len(first["loss"]) + result.best_step
    return replace(result, history=history, best_step=best_step)
