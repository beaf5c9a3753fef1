"""Very uneven row weights. Softmax has no noise level to learn, so a network would read the light
rows as next to no evidence, and learn the labels of the few heavy ones."""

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

_PROBE_WEIGHTS, _PROBE_STEPS = 60, 20


def tempered(run: Run, task: Task, linear: bool, rng: Generator) -> Task:
    """The task with evened weights, unless the heavy rows follow a rule of their own.

    A small model trains with each kind of weights. The more surely the given ones move it towards
    the labels of heavy rows that are held out, the more of them is kept.
    """
    given = task.sample.row_weights
    if (even := evened(task.sample)) is None or not (folds := folds_for(task, rng)):
        return task
    data = CVData.of(_weighted(task, even), folds, rng)
    splits = (
        s._replace(train=WeightedRows(s.train.rows, given[s.train.rows])) for s in data.splits
    )
    probe = LMConfig((), Settings(max_iter=_PROBE_STEPS), max_inputs=MAX_INPUTS // 2)
    if not linear:
        widths = widths_for(_PROBE_WEIGHTS, probe.n_inputs(data), data.sample)
        probe = replace(probe, hidden=uniform_layers(widths, "auto"))
    deadline = run.until(0.3)
    outputs = [
        candidate.outputs
        for own in (data, replace(data, splits=tuple(splits)))
        for candidate in cross_fit(run, own, [Candidate(probe, 0)], deadline)
    ]
    if len(outputs) < 2:
        return task
    agreement = ((data.targets - outputs[0]) * (outputs[1] - outputs[0])).sum(axis=0)
    terms = agreement * (given / given.sum() - even / even.sum())[data.oof_rows.rows]
    kept = np.interp(terms.sum() / (np.linalg.norm(terms) + 1e-300), [1.5, 3.5], [0, 1])
    return _weighted(task, as_evidence(given**kept * even ** (1 - kept)))


def _weighted(task: Task, row_weights: np.ndarray) -> Task:
    return replace(task, sample=replace(task.sample, row_weights=row_weights))
