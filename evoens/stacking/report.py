"""What an ensemble's out-of-fold outputs tell its user."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evoens.data.folds import WeightedRows
from evoens.model.interface import BaseMember
from evoens.model.intervals import ResidualQuantiles
from evoens.model.mix import Mix
from evoens.model.model import Model
from evoens.model.nearest import Nearest
from evoens.stacking.calibration import calibrated
from evoens.stacking.cvdata import CVData
from evoens.stacking.task import Task


def findings(
    task: Task,
    data: CVData,
    members: Sequence[BaseMember],
    combiner: Mix | Nearest,
    outputs: np.ndarray,
    rivals: Mapping[str, float],
) -> dict[str, Any]:
    """The fields of an `Result` that follow from the ensemble's `outputs` for `oof_rows`.

    `rivals` are the errors that its own is shown beside.
    """
    sample, errors = task.sample, {"ensemble": data.error(outputs), **rivals}
    parts = tuple(members), combiner, data.loss_name, _intervals(data, outputs)
    return {
        "model": Model(sample.schema, data.final_target(outputs), *parts),
        "discounted": task.discounted,
        "losses": {name: data.loss.reported(error) for name, error in errors.items()},
        "oof_prediction": _oof_prediction(task, data, outputs),
    }


def _intervals(data: CVData, outputs: np.ndarray) -> ResidualQuantiles | None:
    """For a regression, from those of `oof_rows` that were held out."""
    held_out = WeightedRows(*(part[data.unseen] for part in data.oof_rows))
    return calibrated(data.sample, held_out, outputs[:, data.unseen])


def _oof_prediction(task: Task, data: CVData, outputs: np.ndarray) -> np.ndarray:
    """For each of the user's rows, the mean over the folds that held it out; else NaN."""
    rows, length = data.oof_rows.rows[data.unseen], len(task.sample) + 1
    sums = np.array([np.bincount(rows, own, length) for own in outputs[:, data.unseen]])
    counts = np.bincount(rows, minlength=length)
    means = np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)
    return data.final_target(outputs).decode(means[:, task.positions])
