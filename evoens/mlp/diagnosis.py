"""What a trained network says about its table: intervals, importances, relevance and noise."""

from dataclasses import replace

import numpy as np

from evoens.data.folds import thinned
from evoens.data.targets import Quantities
from evoens.losses import Link
from evoens.mlp.sizing import JUDGED_STEPS, Plan
from evoens.model.intervals import ResidualQuantiles
from evoens.model.model import Model
from evoens.model.results import ColumnReport
from evoens.nn.training import Trained
from evoens.runtime.deadline import Deadline
from evoens.stacking.calibration import calibrated
from evoens.stacking.crossfit import Candidate
from evoens.stacking.cvdata import CVData
from evoens.stacking.importance import Bag, column_report, fold_models
from evoens.stacking.task import Task

# Shares of the rows that the parameters may use up, before training errors say nothing of new rows.
_MOST_USED = 0.7
_MOST_USED_WITH_FIXED_DECAY = 0.1

_BACKTEST_STEPS = 40  # Later rows gain nothing from a finer fit.
_RELEVANCE_ROWS = 2000  # They give each share within a few per cent.
_CELLS = 2**20  # In a layer's values, so that memory does not grow with the rows.


class Diagnosis:
    """Of a network that was `trained` by the `plan`. Held-out rows may have `chosen` its size."""

    def __init__(
        self, task: Task, data: CVData, plan: Plan, trained: Trained, chosen: Candidate | None
    ) -> None:
        self._task, self._data, self._plan = task, data, plan
        self._trained, self._chosen = trained, chosen
        self._member = plan.config.member(data, plan.inputs, trained)
        self._outputs = plan.config.outputs(data, plan.inputs, trained, data.oof_rows.rows)
        self._validated = len(data.splits[0].validation.rows) > 0
        self._parameters = np.nan_to_num(trained.effective_parameters) / len(self._outputs)
        # Parameters count double, as in `Evidence.criterion`.
        self._used = 2 * self._parameters / len(plan.subset.rows)

    def model(self) -> Model:
        """The network, with its intervals."""
        data = self._data
        target = data.final_target(self._chosen.outputs if self._chosen else self._outputs)
        return Model(
            data.sample.schema,
            target,
            (self._member,),
            loss_name=data.loss_name,
            intervals=self._intervals(),
        )

    def columns(self, deadline: Deadline) -> ColumnReport:
        """Importances, by the folds' networks if there are any, and otherwise by this network."""
        data, member = self._data, self._member
        if self._plan.inputs.encoding.held_out:
            member = self._plan.config.member(data, self._plan.inputs.of_fold(0), self._trained)
        bags: dict[str, Bag] = {"": lambda fold: member}
        if self._chosen and not self._validated:
            bags = {"": fold_models(data, self._chosen)}
        return replace(column_report(data, bags, {"": 1.0}, deadline), by_member={})

    def search(self) -> tuple:
        """For backtests, which train networks of its shape. No other network may join it."""
        config, steps = self._plan.config, self._trained.checkpoint.steps
        steps = int(np.clip(steps, 1, _BACKTEST_STEPS))
        learner = replace(
            config, settings=replace(config.settings, max_iter=steps, keep_decay=False)
        )
        outputs = self._chosen.outputs if self._chosen else self._outputs
        return self._data, [Candidate(learner)], outputs

    def noise_levels(self) -> np.ndarray | None:
        """In the units of y: each output's training error, allowing for its parameters."""
        sample, subset = self._data.sample, self._plan.subset
        if not isinstance(sample.target, Quantities):
            return None
        enough = 1 + _CELLS // max(self._member.networks[0].sizes)
        rows, row_weights = thinned(sample, subset, enough, np.random.default_rng(0))
        residuals = self._member.outputs(sample.table[:, rows]) - sample.targets[:, rows]
        freedom = max(1 - self._parameters / subset.row_weights.sum(), 1e-6)
        return sample.target.scale * np.sqrt(
            residuals**2 @ row_weights / row_weights.sum() / freedom
        )

    @np.errstate(all="ignore")
    def relevance(self) -> np.ndarray:
        """Each column's part in the scores' root-mean-square slopes, per spread of its inputs.

        The step from a row's inputs to a random row's stands for that spread.
        """
        sample, member, sizes = self._data.sample, self._member, self._member.networks[0].sizes
        if member.link.name != "identity":
            member = replace(member, link=Link())
        rows = sample.some(
            1 + min(_RELEVANCE_ROWS, _CELLS // (sizes[0] + max(sizes[1:]) * sizes[-1]))
        )
        table, weights = sample.table[:, rows], sample.row_weights[rows]
        others = np.random.default_rng(0).permutation(table, axis=1)
        seeds = (np.outer(seed, np.ones(len(rows))) for seed in np.eye(sizes[-1]))
        squares = sum(member.slopes(table, others, seed) ** 2 @ weights for seed in seeds)
        by_column = np.sqrt(np.bincount(sample.schema.sources, squares, sample.schema.n_columns))
        return np.nan_to_num(by_column / by_column.sum())

    def _intervals(self) -> ResidualQuantiles | None:
        """From outputs that are as wrong as those for new rows will be; None if there are none.

        Without held-out rows, generalised cross-validation says how much larger each residual would
        be without its row. That fails near interpolation, and for rows that come in groups.
        """
        data, settings = self._data, self._plan.config.settings
        if data.sample.classify:
            return None
        if self._validated:
            return calibrated(data.sample, data.oof_rows, self._outputs)
        most = (
            _MOST_USED if isinstance(settings.regularization, str) else _MOST_USED_WITH_FIXED_DECAY
        )
        sound = self._task.groups is None and self._used < most
        # Folds that were stopped long before the final network was would overstate its errors.
        trained_on = settings.max_iter > JUDGED_STEPS and self._plan.config.hidden
        if self._chosen and not (trained_on and sound):
            return calibrated(data.sample, data.oof_rows, self._chosen.outputs)
        if not sound:
            return None
        widened = data.targets + (self._outputs - data.targets) / (1 - self._used)
        return calibrated(data.sample, data.oof_rows, widened)
