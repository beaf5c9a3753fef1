"""Fitting one network on all rows, and what that network says about its table."""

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
from evoens.model.member import BaggedMember
from evoens.model.model import Model
from evoens.model.results import Result
from evoens.nn.activations import NAMES
from evoens.nn.network import NOT_RISING, Checkpoint, Hidden, Network, uniform_layers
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
from evoens.stacking.small_networks import MAX_INPUTS, LMConfig, affordable_inputs, linear
from evoens.stacking.task import Task
from evoens.stacking.transforms.trend import fit_trend

_STALLED = 1.25  # Times the earlier noise level. A warm start that rests above it may be trapped.
_MAX_WIDTH = 2000
_BACKTEST_STEPS = 40  # Later rows gain nothing from a finer fit.
_REPLACED = 0.5  # Of the warm start's noise level: what a fresh fit must reach to take its place.

# Training errors say nothing about new rows once the parameters use up this share of the rows.
_MOST_USED = 0.7
_MOST_USED_WITH_FIXED_DECAY = 0.1


def fit(
    task: Task,
    validation: Sample | None,
    options: MLPOptions,
    earlier: Result | None,
    run: Run,
    rng: Generator,
) -> Result:
    """`validation` rows stop the training, and `earlier` is a fit to go on from."""
    start = None if earlier and outgrows_link(task, earlier) else earlier
    result, *behind = _fit(task, validation, options, start, run, rng)
    result = _after(earlier, result, continues=start is not None)
    if start and _stalled(result, start):
        fresh, *behind_fresh = _fit(task, validation, options, None, run, rng)
        if _noise(fresh) < _REPLACED * _noise(result):
            result, behind = _after(result, fresh, continues=False), behind_fresh
    data, learner, outputs = behind
    return extrapolate(result, task, data, [Candidate(learner)], outputs, run)


def _after(earlier: Result | None, result: Result, continues: bool) -> Result:
    """The result, with its history and its best step counted on from an earlier fit's."""
    if earlier is None:
        return result
    best_step = len(earlier.history["loss"]) + result.best_step
    if continues and not result.best_step:  # No step beat the earlier fit's weights.
        best_step = earlier.best_step
    return replace(result, history=_joined(earlier.history, result.history), best_step=best_step)


def _stalled(result: Result, earlier: Result) -> bool:
    """Whether a warm start has come to rest, and fits worse than before. A network that was pruned
    or sized for one function may be a trap for another."""
    rested = result.stop_reason in (Stop.CONVERGED, Stop.NO_DESCENT)
    return rested and _noise(result) > _STALLED * _noise(earlier)


def _noise(result: Result) -> float:
    """The geometric mean of the outputs' standardised noise levels; 0 for classes."""
    if result.noise_level is None or not isinstance(target := result.model.target, Quantities):
        return 0.0
    return float(np.exp(np.log(result.noise_level / (target.scale + 1e-300) + 1e-9).mean()))


def _fit(
    task: Task,
    validation: Sample | None,
    options: MLPOptions,
    earlier: Result | None,
    run: Run,
    rng: Generator,
) -> tuple[Any, ...]:
    """Plan the training, train, and diagnose the network.

    Besides the result, this gives what backtests need: the data, a learner and its outputs.
    """
    config, given_layers = _config(task, options)
    sizing = not given_layers and not earlier
    data = _split(task, validation, options, sizing, rng)
    if config.encoding != "standard":
        # A user who chose the layers gets just that network: the trend only extrapolates.
        kept = earlier_member(earlier, data.sample).trend if earlier else None
        data = replace(data, trend=fit_trend(data.sample, within=sizing, earlier=kept))
    if config.max_inputs and len(config.encoded(data).encoder.columns) > config.max_inputs:
        size = min(config.max_inputs, MAX_INPUTS // 2)
        config = replace(config, max_inputs=size, n_components=size // 2)

    subset = data.splits[0].train if data.has_validation else data.everything
    if earlier:
        plan = plan_warm_start(data, config, earlier, not given_layers, subset)
    elif sizing:
        plan = choose_size(run, data, config, options, subset, rng)
    else:
        plan = Plan(config, config.inputs(data, 0), subset)

    trained = _best_start(run, data, plan, options.n_init, rng)
    if trained.stop is Stop.TIME and given_layers and not earlier and not run.stopped:
        plan, trained = _at_least_linear(data, plan, trained, rng)
    shortened = sizing and plan.config.settings.max_iter < options.max_iter
    if trained.stop is Stop.MAX_ITER and shortened:
        trained = replace(trained, stop=Stop.HELD_OUT)

    result, outputs = diagnose(task, data, plan, trained, run.deadline)
    result = replace(
        result,
        history=trained.history,
        best_step=trained.best_step,
        stop_reason=str(Stop.CALLBACK if run.stopped else trained.stop),
        cut_short=run.cut_short or trained.stop in (Stop.TIME, Stop.CALLBACK),
    )
    steps = int(np.clip(trained.checkpoint.steps, 1, _BACKTEST_STEPS))
    return result, data, plan.config.with_settings(max_iter=steps, keep_decay=False), outputs


def _config(task: Task, options: MLPOptions) -> tuple[LMConfig, bool]:
    """The learner that the options describe, and whether the options give its layers."""
    hidden, settings = _read_layers(options), gather(Settings, vars(options))
    n_outputs, encoding = len(task.sample.targets), options.encoding
    if (weights := settings.output_weights) is not None:
        if len(listed(weights)) != n_outputs:
            refuse("output_weights", weights, f"None, or a number for each of {n_outputs} outputs")
        for weight in listed(weights):
            number("output_weights", weight, 0, ends=False)
    layers = uniform_layers([1], str(options.activation)) if hidden is None else hidden
    if task.sample.schema.monotone and any(set(layer) <= set(NOT_RISING) for layer in layers):
        refuse("activation", options.activation, "one that never falls, with monotonic_cst")
    if encoding == "auto":
        encoding = "standard" if hidden == () else "robust"
    if hidden is None:
        return LMConfig((), settings, encoding, max_inputs=affordable_inputs(n_outputs)), False
    return LMConfig(hidden, settings, encoding, max_inputs=None), True


def _read_layers(options: MLPOptions) -> Hidden | None:
    """The hidden layers that the parameters ask for; None leaves their sizes to the table."""
    sizes, names = options.hidden_layer_sizes, options.activation
    if isinstance(sizes, str):
        if sizes != "auto":
            refuse("hidden_layer_sizes", sizes, "'auto' or the width of each hidden layer")
        choice("activation", names, ("auto", *NAMES))
        return None
    widths = [whole("hidden_layer_sizes", width, 1, _MAX_WIDTH) for width in listed(sizes)]
    if isinstance(names, str):
        return uniform_layers(widths, choice("activation", names, ("auto", *NAMES)))
    layers = listed(names)
    hidden = [[n] * width if isinstance(n, str) else listed(n) for n, width in zip(layers, widths)]
    if len(layers) != len(widths) or list(map(len, hidden)) != widths:
        refuse("activation", names, "one name, or for each layer a name or one for each neuron")
    return tuple(tuple(choice("activation", name, NAMES) for name in layer) for layer in hidden)


def _split(
    task: Task, validation: Sample | None, options: MLPOptions, sizing: bool, rng: Generator
) -> CVData:
    """Rows that stop the training also choose the size. Without any, folds do."""
    sample, used = task.sample, task.sample.used
    if validation is not None:
        # They join the sample without weight, so that no preprocessing learns from them.
        table = np.hstack([sample.table, validation.table])
        targets = np.hstack([sample.targets, validation.targets])
        row_weights = np.append(sample.row_weights, np.zeros(len(validation)))
        stopping = WeightedRows(
            len(sample) + validation.used, validation.row_weights[validation.used]
        )
        train = WeightedRows(used, sample.row_weights[used])
        split = Split(train, validation=stopping, held_out=stopping)
        sample = Sample(sample.schema, sample.target, table, targets, row_weights)
        return CVData(sample, task.loss, (split,), int(rng.integers(2**63)))
    if options.validation_fraction:
        data = CVData.of(
            task, make_folds(options.validation_fraction, sample, task.groups, rng, 0), rng
        )
        return replace(data, splits=tuple(s._replace(validation=s.held_out) for s in data.splits))
    folds = folds_for(task, rng) if sizing else []
    return CVData.of(task, folds or [Fold(used, used)], rng)


def _best_start(run: Run, data: CVData, plan: Plan, n_init: int, rng: Generator) -> Trained:
    starts = [plan.start] if plan.start else rng.spawn(n_init)
    if len(starts) == 1:
        run.begin("training", plan.config.settings.max_iter)
        return _train(data, plan, starts[0], run.deadline, run)
    run.begin("restarts", n_init)
    results = {}
    jobs = [(plan, start, run.deadline) for start in starts]
    for position, trained in run.map(_train, data, jobs):
        results[position] = trained
        run.step(trained.history["loss"].min(initial=np.inf))
    return results[min(sorted(results), key=lambda position: results[position].score)]


def _train(
    data: CVData,
    plan: Plan,
    start: tuple[Network, Checkpoint] | Generator,
    deadline: Deadline,
    run: Run | None = None,
) -> Trained:
    stopping, watch = data.splits[0].validation, run.step if run else None
    return plan.config.train(
        data, plan.inputs, plan.subset, start, deadline, stopping, watch, measure=True
    )


def _at_least_linear(
    data: CVData, plan: Plan, trained: Trained, rng: Generator
) -> tuple[Plan, Trained]:
    """A network that ran out of time, or a linear model if that is better."""
    config = replace(linear(data), encoding=plan.config.encoding)
    line = replace(config.fit(data, 0, rng, Deadline()), stop=Stop.TIME)
    rows = data.oof_rows.rows[: config.max_rows]

    def error(rival: tuple[Plan, Trained]) -> float:
        (learner, inputs, *_), model = rival
        return data.error(learner.outputs(data, inputs, model, rows))

    return min(
        (plan, trained), (Plan(config, config.inputs(data, 0), plan.subset), line), key=error
    )


def _joined(first: dict[str, np.ndarray], second: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """One history after another, with NaN for what one of them did not record."""
    if "seconds" in first and "seconds" in second:
        second = second | {"seconds": first["seconds"][-1] + second["seconds"]}
    return {
        name: np.concatenate(
            [part.get(name, np.full(len(part["loss"]), np.nan)) for part in (first, second)]
        )
        for name in first | second
    }


def diagnose(
    task: Task, data: CVData, plan: Plan, trained: Trained, deadline: Deadline
) -> tuple[Result, np.ndarray]:
    """The result for a network that was `trained` by the `plan`, and outputs for `data.oof_rows`.

    The outputs are those of the folds' networks if folds chose the size, and else the network's.
    """
    config, inputs, chosen = plan.config, plan.inputs, plan.chosen
    member = config.member(data, inputs, trained)
    fitted = config.outputs(data, inputs, trained, data.oof_rows.rows)
    outputs = chosen.outputs if chosen else fitted
    n_parameters = np.nan_to_num(trained.effective_parameters) / len(fitted)  # For each output.

    honest = _like_new_rows(task, data, plan, fitted, n_parameters)
    intervals = None if honest is None else calibrate_intervals(data.sample, data.oof_rows, honest)
    model = Model(data.sample.schema, data.final_target(outputs), (member,))

    # Importances come from the folds' networks if there are any, and else from this network.
    if chosen and not data.has_validation:
        by_fold = chosen.fold_members(data)
    elif inputs.encoding.held_out:
        by_fold = [config.member(data, inputs.of_fold(0), trained)]
    else:
        by_fold = [member]
    return Result(
        model=replace(model, loss_name=data.loss_name, intervals=intervals),
        columns=replace(column_report(data, {"": by_fold}, {"": 1.0}, deadline), by_member={}),
        discounted=task.discounted,
        effective_parameters=trained.effective_parameters,
        relevance=_relevance(data.sample, member),
        noise_level=_noise_levels(data.sample, plan, member, n_parameters),
        checkpoint=trained.checkpoint,
    ), outputs


def _like_new_rows(
    task: Task, data: CVData, plan: Plan, fitted: np.ndarray, n_parameters: float
) -> np.ndarray | None:
    """Outputs for `oof_rows` that are as wrong as those for new rows will be; None if none are.

    Without held-out rows, generalised cross-validation says how much larger each residual would be
    without its row. That fails near interpolation, and for rows that come in groups.
    """
    if data.has_validation:
        return fitted
    settings = plan.config.settings
    used = (
        2 * n_parameters / len(plan.subset.rows)
    )  # They count double, as in `Evidence.criterion`.
    most = _MOST_USED if isinstance(settings.regularization, str) else _MOST_USED_WITH_FIXED_DECAY
    sound = task.groups is None and used < most
    # Folds that were stopped long before the final network would overstate that network's errors.
    trained_on = settings.max_iter > JUDGED_STEPS and plan.config.hidden
    if plan.chosen and not (trained_on and sound):
        return plan.chosen.outputs
    return data.targets + (fitted - data.targets) / (1 - used) if sound else None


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
    """Each column's part in the scores' root-mean-square slopes, per spread of the column's inputs.

    The step from a row's inputs to those of a random row stands for that spread.
    """
    sizes = member.networks[0].sizes
    if member.link.name != "identity":
        member = replace(member, link=Link())
    cells_of_a_row = sizes[0] + max(sizes[1:]) * sizes[-1]
    rows = sample.some(1 + min(ENOUGH_ROWS, MEMORY_CELLS // cells_of_a_row))
    table, weights = sample.table[:, rows], sample.row_weights[rows]
    layer, others = member.first_layer(len(table)), np.random.default_rng(0).permutation(table, 1)
    seeds = (np.outer(seed, np.ones(len(rows))) for seed in np.eye(sizes[-1]))
    squares = sum(layer.slopes(table, others, seed) ** 2 @ weights for seed in seeds)
    by_column = np.sqrt(np.bincount(sample.schema.sources, squares, sample.schema.n_columns))
    return np.nan_to_num(by_column / by_column.sum())
