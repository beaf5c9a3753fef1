"""One network on all rows: held-out rows choose its size, and how long it trains."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from evoens.data.folds import Fold, Split, WeightedRows, make_folds
from evoens.data.sample import Sample
from evoens.data.targets import Quantities
from evoens.extrapolation.algorithm import extrapolate
from evoens.learners.lm import MAX_INPUTS, LMConfig, affordable_inputs, linear
from evoens.mlp.diagnosis import Diagnosis
from evoens.mlp.layers import read_layers
from evoens.mlp.resuming import earlier_member, outgrows_link, resumed
from evoens.mlp.sizing import Plan, folds_for, sized
from evoens.model.results import Result
from evoens.nn.monotone import NOT_RISING
from evoens.nn.network import Checkpoint, Network, uniform_layers
from evoens.nn.solver import Stop
from evoens.nn.training import Settings, Trained
from evoens.options import MLPOptions
from evoens.parameters import gather, listed, number, refuse
from evoens.preprocessing.trend import fit_trend
from evoens.runtime.deadline import Deadline
from evoens.runtime.run import Run
from evoens.stacking.cvdata import CVData
from evoens.stacking.task import Task

_STALLED = 1.25  # Times the earlier noise level. A warm start that rests above it may be trapped.
_REPLACED = 0.5  # Of the warm start's noise level: what a fresh fit must reach to take its place.


class Draft(NamedTuple):
    """A fit that still lacks its importances and backtests, which only a fit that is kept needs."""

    result: Result
    diagnosis: Diagnosis
    task: Task


def fit(
    task: Task,
    validation: Sample | None,
    options: MLPOptions,
    earlier: Result | None,
    run: Run,
    rng: Generator,
) -> Result:
    """`validation` rows stop the training, and `earlier` is a fit to go on from."""
    if earlier and outgrows_link(task, earlier):
        return _after(earlier, _finished(_fit(task, validation, options, None, run, rng), run))
    draft = _fit(task, validation, options, earlier, run, rng)
    if earlier and _stalled(draft.result, earlier):
        fresh = _fit(task, validation, options, None, run, rng)
        if _noise(fresh.result) < _REPLACED * _noise(draft.result):
            return _after(draft.result, _finished(fresh, run))
    return _finished(draft, run)


def _finished(draft: Draft, run: Run) -> Result:
    result = replace(draft.result, columns=draft.diagnosis.columns(run.deadline))
    if run.stopped:
        result = replace(result, stop_reason=str(Stop.CALLBACK))
    return extrapolate(result, draft.task, *draft.diagnosis.search(), run)


def _after(earlier: Result, fresh: Result) -> Result:
    """A fresh fit that takes the place of a warm start, and goes on with its history."""
    best_step = len(earlier.history["loss"]) + fresh.best_step
    return replace(fresh, history=_joined(earlier.history, fresh.history), best_step=best_step)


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
) -> Draft:
    """One fit, in three steps: plan the training, train, and describe what came of it."""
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

    first, chosen = data.splits[0], None
    subset = first.train if len(first.validation.rows) else data.everything
    if earlier:
        plan = resumed(data, config, earlier, not given_layers, subset)
    elif sizing:
        chosen, plan = sized(run, data, config, options, subset, rng)
    else:
        plan = Plan(config, config.inputs(data, 0), subset)

    trained = _best_start(run, data, plan, options.n_init, rng)
    if trained.stop is Stop.TIME and given_layers and not earlier and not run.stopped:
        plan, trained = _at_least_linear(data, plan, trained, rng)
    shortened = sizing and plan.config.settings.max_iter < options.max_iter
    if trained.stop is Stop.MAX_ITER and shortened:
        trained = replace(trained, stop=Stop.HELD_OUT)

    cut_short = run.cut_short or trained.stop in (Stop.TIME, Stop.CALLBACK)
    diagnosis = Diagnosis(task, data, plan, trained, chosen)
    result = Result(
        model=diagnosis.model(),
        history=_joined(earlier.history, trained.history) if earlier else trained.history,
        discounted=task.discounted,
        cut_short=cut_short,
        stop_reason=str(Stop.CALLBACK if run.stopped else trained.stop),
        effective_parameters=trained.effective_parameters,
        relevance=diagnosis.relevance(),
        noise_level=diagnosis.noise_levels(),
        checkpoint=trained.checkpoint,
        best_step=_best_step(earlier, trained),
    )
    return Draft(result, diagnosis, task)


def _config(task: Task, options: MLPOptions) -> tuple[LMConfig, bool]:
    """The learner that the options describe, and whether they give its layers."""
    hidden, settings = read_layers(options), gather(Settings, vars(options))
    n_outputs, encoding = len(task.sample.targets), options.encoding
    _check_output_weights(settings.output_weights, n_outputs)
    layers = uniform_layers([1], str(options.activation)) if hidden is None else hidden
    if task.sample.schema.monotone and any(set(layer) <= set(NOT_RISING) for layer in layers):
        refuse("activation", options.activation, "one that never falls, with monotonic_cst")
    if encoding == "auto":
        encoding = "standard" if hidden == () else "robust"
    if hidden is None:
        return LMConfig((), settings, encoding, max_inputs=affordable_inputs(n_outputs)), False
    return LMConfig(hidden, settings, encoding, max_inputs=None), True


def _check_output_weights(weights: object, n_outputs: int) -> None:
    if weights is None:
        return
    if len(listed(weights)) != n_outputs:
        refuse("output_weights", weights, f"None, or a number for each of {n_outputs} outputs")
    for weight in listed(weights):
        number("output_weights", weight, 0, ends=False)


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
    for position, trained in run.map(
        _train, data, [(plan, start, run.deadline) for start in starts]
    ):
        results[position] = trained
        run.step(trained.history["loss"].min(initial=np.inf))
    return min(
        (results[position] for position in sorted(results)), key=lambda trained: trained.score
    )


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


def _best_step(earlier: Result | None, trained: Trained) -> int:
    if earlier is None:
        return trained.best_step
    if not trained.best_step:  # No step beat the earlier fit's weights.
        return earlier.best_step
    return len(earlier.history["loss"]) + trained.best_step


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
