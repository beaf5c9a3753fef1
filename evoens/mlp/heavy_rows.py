"""Very uneven row weights in a classifier.

Cross-entropy has no noise level to learn, so Bayesian regularisation would take the light rows for
next to no evidence, and the network would memorise the labels of the few heavy ones.
"""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from evoens.data.folds import WeightedRows
from evoens.data.weighting import as_evidence, evened
from evoens.learners.lm import MAX_INPUTS, LMConfig, widths_for
from evoens.mlp.sizing import folds_for
from evoens.nn.network import uniform_layers
from evoens.nn.training import Settings
from evoens.runtime.run import Run
from evoens.stacking.crossfit import Candidate, cross_fit
from evoens.stacking.cvdata import CVData
from evoens.stacking.task import Task

_PROBE_WEIGHTS, _PROBE_STEPS = 60, 20  # A network that trains in milliseconds.
_PROBE_TIME = 0.3  # Of the time that is left; the rest is for the real network.
_Z_SCORES = (1.5, 3.5)  # From what chance often gives to what it hardly ever does.


def tempered(run: Run, task: Task, linear: bool, rng: Generator) -> Task:
    """The task with more even weights, unless the heavy rows follow a rule of their own.

    A small model is cross-validated with each kind of weights. The more significantly the given
    ones move it towards the labels of held-out heavy rows, the more of them is kept.
    """
    given, even = task.sample.row_weights, evened(task.sample)
    if even is None:
        return task
    folds = folds_for(task, rng)
    if not folds:
        return task
    even_data = CVData.of(_weighted(task, even), folds, rng)
    given_splits = tuple(
        split._replace(train=WeightedRows(split.train.rows, given[split.train.rows]))
        for split in even_data.splits
    )
    given_data = replace(even_data, splits=given_splits)

    probe = LMConfig((), Settings(max_iter=_PROBE_STEPS), max_inputs=MAX_INPUTS // 2)
    if not linear:
        widths = widths_for(_PROBE_WEIGHTS, probe.n_inputs(even_data), even_data.sample)
        probe = replace(probe, hidden=uniform_layers(widths, "auto"))
    deadline = run.until(_PROBE_TIME)
    with_even = cross_fit(run, even_data, [Candidate(probe, 0)], deadline)
    with_given = cross_fit(run, given_data, [Candidate(probe, 0)], deadline)
    if not with_even or not with_given:
        return task

    residuals = even_data.targets - with_even[0].outputs
    moves = with_given[0].outputs - with_even[0].outputs
    extra_weights = (given / given.sum() - even / even.sum())[even_data.oof_rows.rows]
    gains = (residuals * moves).sum(axis=0) * extra_weights
    z_score = gains.sum() / (np.linalg.norm(gains) + 1e-300)
    kept = np.interp(z_score, _Z_SCORES, [0, 1])
    return _weighted(task, as_evidence(given**kept * even ** (1 - kept)))


def _weighted(task: Task, row_weights: np.ndarray) -> Task:
    return replace(task, sample=replace(task.sample, row_weights=row_weights))
