"""One network on all rows: held-out rows choose its size, and how long it trains."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from evoens.data.folds import Fold, Split, WeightedRows, make_folds
from evoens.data.sample import Sample
from evoens.data.targets import Quantities
from evoens.learners.lm import MAX_INPUTS, LMConfig, affordable_inputs, linear
from evoens.mlp.diagnosis import noise_levels, relevance
from evoens.mlp.heavy_rows import tempered
from evoens.mlp.layers import read_layers
from evoens.mlp.resuming import earlier_member, outgrows_link, resumed
from evoens.mlp.sizing import JUDGED_STEPS, Plan, folds_for, sized
from evoens.model.columns import ColumnReport
from evoens.model.intervals import ResidualQuantiles
from evoens.model.model import Model
from evoens.model.results import MLPResult
from evoens.nn.network import Checkpoint, Network
from evoens.nn.solver import Stop
from evoens.nn.training import Settings, Trained
from evoens.options import MLPOptions
from evoens.parameters import gather, listed, number, refuse
from evoens.preprocessing.trend import fit_trend
from evoens.runtime.deadline import Deadline
from evoens.runtime.run import Run
from evoens.stacking.calibration import calibrated
from evoens.stacking.crossfit import Candidate
from evoens.stacking.cvdata import CVData
from evoens.stacking.importance import Bag, column_report, fold_models, stand_ins
from evoens.stacking.task import Task

_STAND_IN_STEPS, _STAND_IN_ROWS = 10, 3000


def fit(
    task: Task,
    validation: Sample | None,
    options: MLPOptions,
    earlier: MLPResult | None,
    run: Run,
    rng: Generator,
) -> MLPResult:
    """`validation` rows stop the training, and `earlier` is a fit to go on from."""
    if earlier and outgrows_link(task, earlier):
        return _after(earlier, _fit(task, validation, options, None, run, rng))
    result = _fit(task, validation, options, earlier, run, rng)
    if earlier is None or not _stalled(result, earlier):
        return result
    fresh = _fit(task, validation, options, None, run, rng)
    return _after(result, fresh) if _noise(fresh) < 0.5 * _noise(result) else result


def _after(earlier: MLPResult, fresh: MLPResult) -> MLPResult:
    """A fresh fit that takes the place of a warm start, and goes on with its history."""
    best_step = len(earlier.history["loss"]) + fresh.best_step
    return replace(fresh, history=_joined(earlier.history, fresh.history), best_step=best_step)


def _stalled(result: MLPResult, earlier: MLPResult) -> bool:
    """Whether a warm start has come to rest, and fits worse than before. A network that was pruned
    or sized for one function may be a trap for another."""
    rested = result.stop_reason in (Stop.CONVERGED, Stop.NO_DESCENT)
    return rested and _noise(result) > 1.25 * _noise(earlier)


def _noise(result: MLPResult) -> float:
    """The geometric mean of the outputs' standardised noise levels; 0 for classes."""
    if result.noise_level is None or not isinstance(target := result.model.target, Quantities):
        return 0.0
    return float(np.exp(np.log(result.noise_level / (target.scale + 1e-300) + 1e-9).mean()))


def _fit(
    task: Task,
    validation: Sample | None,
    options: MLPOptions,
    earlier: MLPResult | None,
    run: Run,
    rng: Generator,
) -> MLPResult:
    hidden, settings = read_layers(options), gather(Settings, vars(options))
    _check_output_weights(settings.output_weights, len(task.sample.targets))
    encoding = {"auto": "standard" if hidden == () else "robust"}.get(
        options.encoding, options.encoding
    )
    most = affordable_inputs(len(task.sample.targets))
    config = LMConfig(hidden or (), settings, encoding, max_inputs=most if hidden is None else None)
    if task.sample.classify and isinstance(settings.regularization, str):
        task = tempered(run, task, hidden == (), rng)
    data = _split(task, validation, options, hidden is None and not earlier, rng)
    if encoding != "standard":
        # Layers that the user chose are the whole model among the rows.
        kept = earlier_member(earlier, data.sample).trend if earlier else None
        data = replace(data, trend=fit_trend(data.sample, hidden is None and not earlier, kept))
    if hidden is None and config.n_inputs(data) < len(config.encoded(data).encoder.columns):
        size = min(most, MAX_INPUTS // 2)
        config = replace(config, max_inputs=size, n_components=size // 2)

    stopping, chosen = data.splits[0].validation, None
    subset = data.splits[0].train if len(stopping.rows) else data.everything
    if earlier:
        plan = resumed(data, config, earlier, hidden is None, subset)
    elif hidden is None:
        chosen, plan = sized(run, data, config, options, subset, rng)
    else:
        plan = Plan(config, config.inputs(data, 0), subset)
    trained = _best_start(run, data, plan, options.n_init, rng)
    if trained.stop is Stop.TIME and not run.stopped and not (earlier or chosen):
        plan, trained = _at_least_linear(data, plan, trained, rng)
    if (
        chosen
        and trained.stop is Stop.MAX_ITER
        and plan.config.settings.max_iter < options.max_iter
    ):
        trained = replace(trained, stop=Stop.HELD_OUT)

    member, sample = plan.config.member(data, plan.inputs, trained), data.sample
    cut_short = run.cut_short or trained.stop in (Stop.TIME, Stop.CALLBACK)
    columns = _columns(run, task, data, plan, trained, chosen)
    outputs = plan.config.outputs(data, plan.inputs, trained, data.oof_rows.rows)
    return MLPResult(
        model=Model(
            sample.schema,
            data.final_target(chosen.outputs if chosen else outputs),
            (member,),
            loss_name=data.loss_name,
            intervals=_intervals(task, data, plan, trained, outputs, chosen),
        ),
        columns=columns,
        history=_joined(earlier.history, trained.history) if earlier else trained.history,
        discounted=task.discounted,
        cut_short=cut_short,
        stop_reason=str(Stop.CALLBACK if run.stopped else trained.stop),
        effective_parameters=trained.effective_parameters,
        relevance=relevance(member, sample),
        noise_level=noise_levels(member, sample, plan.subset, trained.effective_parameters),
        checkpoint=trained.checkpoint,
        best_step=_best_step(earlier, trained),
    )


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
        both = {
            name: np.hstack([getattr(sample, name), getattr(validation, name)])
            for name in ("table", "targets")
        }
        row_weights = np.append(sample.row_weights, np.zeros(len(validation)))
        stopping = WeightedRows(
            len(sample) + validation.used, validation.row_weights[validation.used]
        )
        split = Split(WeightedRows(used, sample.row_weights[used]), stopping, stopping)
        sample = Sample(sample.schema, sample.target, row_weights=row_weights, **both)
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
    rivals = [(plan, trained), (Plan(config, config.inputs(data, 0), plan.subset), line)]
    rows = data.oof_rows.rows[:5000]
    return min(rivals, key=lambda r: data.error(r[0].config.outputs(data, r[0].inputs, r[1], rows)))


def _intervals(
    task: Task,
    data: CVData,
    plan: Plan,
    trained: Trained,
    outputs: np.ndarray,
    chosen: Candidate | None,
) -> ResidualQuantiles | None:
    """From outputs that are as wrong as those for new rows will be; None if there are none."""
    if data.sample.classify:
        return None
    if len(data.splits[0].validation.rows):
        return calibrated(data.sample, data.oof_rows, outputs)
    # Generalised cross-validation: a row's residual would be larger without the row. Parameters
    # count double, as in `Evidence.criterion`. It fails near interpolation, sooner if the decay is
    # not learned, and for rows that come in groups.
    used = 2 * np.nan_to_num(trained.effective_parameters) / len(outputs) / len(plan.subset.rows)
    sound = task.groups is None and used < (
        0.7 if isinstance(plan.config.settings.regularization, str) else 0.1
    )
    # Folds that were stopped long before the final network was would overstate its errors.
    short = plan.config.settings.max_iter > JUDGED_STEPS and plan.config.hidden
    if chosen and not (short and sound):
        return calibrated(data.sample, data.oof_rows, chosen.outputs)
    widened_outputs = data.targets + (outputs - data.targets) / (1 - min(used, 0.7))
    return calibrated(data.sample, data.oof_rows, widened_outputs) if sound else None


def _columns(
    run: Run, task: Task, data: CVData, plan: Plan, trained: Trained, chosen: Candidate | None
) -> ColumnReport:
    """Validation rows judge the network itself; else its folds are judged, or a brief stand-in."""
    own = plan.config.member(data, plan.inputs.of_fold(0), trained)
    bags: dict[str, Bag] = {"": lambda _: own}
    if not len(data.splits[0].validation.rows):
        if chosen:
            bags[""] = fold_models(data, chosen)
        else:
            steps = max(trained.checkpoint.steps // 10, _STAND_IN_STEPS)
            settings = replace(
                plan.config.settings, max_iter=min(steps, trained.checkpoint.steps + 1)
            )
            brief = replace(plan.config, settings=settings, max_rows=_STAND_IN_ROWS)
            data, bags = stand_ins(run, task, data, {"": brief}) or (data, bags)
    return replace(column_report(data, bags, {"": 1.0}, run.deadline), by_member={})


def _best_step(earlier: MLPResult | None, trained: Trained) -> int:
    if earlier is None:
        return trained.best_step
    return (
        len(earlier.history["loss"]) + trained.best_step if trained.best_step else earlier.best_step
    )


def _joined(first: dict[str, np.ndarray], second: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    if "seconds" in first and "seconds" in second:
        second = second | {"seconds": first["seconds"][-1] + second["seconds"]}
    return {
        name: np.concatenate(
            [part.get(name, np.full(len(part["loss"]), np.nan)) for part in (first, second)]
        )
        for name in first | second
    }
