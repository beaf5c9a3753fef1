"""What a trained network says about its table: intervals, importances, relevance and noise."""

from dataclasses import replace

import numpy as np

from evoens.data.folds import thinned
from evoens.data.sample import ENOUGH_ROWS, Sample
from evoens.data.targets import Quantities
from evoens.losses import Link
from evoens.mlp.sizing import JUDGED_STEPS, Plan
from evoens.model.member import BaggedMember
from evoens.model.model import Model
from evoens.model.results import Result
from evoens.nn.training import Trained
from evoens.runtime.blocks import MEMORY_CELLS
from evoens.runtime.deadline import Deadline
from evoens.stacking.calibration import calibrated
from evoens.stacking.cvdata import CVData
from evoens.stacking.importance import column_report
from evoens.stacking.task import Task

# Training errors say nothing about new rows once the parameters use up this share of the rows.
_MOST_USED = 0.7
_MOST_USED_WITH_FIXED_DECAY = 0.1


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
    intervals = None if honest is None else calibrated(data.sample, data.oof_rows, honest)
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
    rows, row_weights = thinned(sample, plan.subset, enough, np.random.default_rng(0))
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
