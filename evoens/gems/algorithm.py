"""GEMS (Johansson, Löfström, König and Niklasson, 2006): train a pool of networks, and evolve the
tree that combines them."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice

import numpy as np
from numpy.random import Generator

from evoens.data.folds import make_folds
from evoens.gems.language import Language, read_nodes
from evoens.gems.metrics import Metric, check_metric, loss_metric, make_metric
from evoens.gems.portfolio import PORTFOLIO, budget
from evoens.gems.search import evolve
from evoens.learners.external import ExternalLearner, read_externals
from evoens.learners.lm import LMConfig, linear
from evoens.model.results import GEMSResult
from evoens.nn.network import uniform_layers
from evoens.nn.solver import Damping
from evoens.nn.training import Settings
from evoens.options import GEMSOptions
from evoens.parameters import number, refuse
from evoens.preprocessing.trend import fit_trend
from evoens.runtime.run import Run
from evoens.stacking.crossfit import Candidate, cross_fit, members
from evoens.stacking.cvdata import CVData, floored
from evoens.stacking.importance import column_report, fold_models
from evoens.stacking.learner import Learner
from evoens.stacking.racing import race
from evoens.stacking.report import findings
from evoens.stacking.task import Task


def fit(task: Task, options: GEMSOptions, run: Run, rng: Generator) -> GEMSResult:
    """The whole algorithm."""
    sample, externals = task.sample, read_externals(options.estimators)
    check_metric(options.metric, sample.classify)
    nodes = read_nodes(options.nodes, sample.classify, len(sample.targets))

    # 1. Split the rows, and train the pool on each fold.
    data = split(task, options, rng)
    data = data.for_externals(task) if externals else data
    pool = train_pool(run, data, options, externals, rng)
    data = data.first(len(pool[0].models))
    counts, sizes = _bag_sizes(data, pool, options.max_weights)
    pool, names = (
        [c for c in pool if c in counts],
        _names([c for c in pool if c in counts], externals),
    )

    # 2. Evolve a tree over the pool's out-of-fold predictions.
    outputs = [candidate.outputs for candidate in pool]
    language = Language(names, nodes, sizes, options.max_weights)
    shown = data.loss.reported if options.metric is None else float
    mix, history = evolve(language, _metric(data, outputs, options), options, rng, run, 0.4, shown)
    blended = mix(outputs)
    used, mix = mix.pruned()

    # 3. Refit the members that the tree uses.
    kept = list(range(len(pool))) if options.keep_pool else used.tolist()
    shares = {pool[i]: share for i, share in zip(used, mix.shares)}
    folds = _bagged_folds(data, counts, shares)
    chosen = [(names[i], pool[i], folds[pool[i]]) for i in kept]
    bags = {name: fold_models(data, candidate) for name, candidate, _ in chosen}
    columns = column_report(data, bags, {names[i]: shares[pool[i]] for i in used}, run.deadline)
    finished = [member.pruned() for member in members(run, data, chosen, options.refit)]
    ensemble = [finished[kept.index(i)] for i in used]
    rivals = {
        "best member": min(candidate.error for candidate in pool),
        "mean of the pool": data.error(np.mean(outputs, axis=0)),
    }
    return GEMSResult(
        **findings(task, data, ensemble, mix, blended, rivals),
        columns=columns,
        history=history,
        cut_short=run.cut_short,
        pool_size=len(pool),
        pool=tuple(finished) if options.keep_pool else (),
    )


def split(task: Task, options: GEMSOptions, rng: Generator) -> CVData:
    """The paper divides its rows once, to train, stop and select; the default cross-fits."""
    if np.shape(weights := options.fitness_weights) != (2,):
        refuse("fitness_weights", weights, "(training rows, held-out rows)")
    weights = (
        number("fitness_weights", weights[0], 0),
        number("fitness_weights", weights[1], 0, ends=False),
    )
    folds = make_folds(options.cv, task.sample, task.groups, rng, auto=5)
    trend = None if options.pool == "paper" else fit_trend(task.sample)
    return CVData.of(task, folds, rng, trend, options.validation_fraction, weights)


def train_pool(
    run: Run,
    data: CVData,
    options: GEMSOptions,
    externals: Sequence[ExternalLearner],
    rng: Generator,
) -> list[Candidate]:
    """A linear model whatever the time, the external estimators, and then the networks."""

    def entered(learners: Sequence[Learner]) -> list[Candidate]:
        return list(map(Candidate, learners, rng.integers(2**32, size=len(learners)).tolist()))

    deadline, bound = run.until(0.8), options.max_weights or math.inf
    size = options.n_networks if isinstance(options.n_networks, int | np.integer) else None
    if options.pool == "paper":
        run.begin("pool", (size := size or 20) + len(externals))
        learners: list[Learner] = [*externals, *paper_networks(data, size, rng)]
        pool = cross_fit(run, data, entered(learners), deadline, report=True)
        return pool + cross_fit(
            run, data, entered([linear(data, bound)] * (len(pool) < len(learners))), None
        )

    run.begin("pool", (size or 1 + len(PORTFOLIO)) + len(externals))
    pool = cross_fit(run, data, entered([linear(data, bound)] * (size != 1)), None, report=True)
    pool += cross_fit(run, data, entered(externals), deadline, report=True)
    sized = (own for one in PORTFOLIO if not deadline() and (own := one.for_table(data, bound)))
    if size is None:
        return race(run, data, pool, entered(list(sized)), partial(budget, data), deadline)
    networks = entered(list(islice(cycle(sized), max(size - 1, 1))))
    pool += cross_fit(run, data, networks, deadline, report=True)
    return pool or cross_fit(run, data, entered([linear(data, bound)]), None)


def paper_networks(data: CVData, count: int, rng: Generator) -> list[LMConfig]:
    """Random widths, half with one hidden layer and half with two, trained as `trainlm` would."""
    damping = Damping(1e-3, 0.1, 10.0, graded=False)
    trainlm = Settings(0.0, tol=0.0, damping=damping, accelerate=False, float32=False)
    inputs, classes = (
        LMConfig((), trainlm, "standard", None, None).n_inputs(data),
        len(data.targets),
    )
    configs = []
    for turn in range(count):
        widths = [max(int(math.sqrt(inputs * classes) * (1 + rng.random())), 1)]
        if turn % 2:
            first = widths[0] * classes // 3
            widths = [max(first, 2), max(first // 2, 2)]
        hidden = uniform_layers(widths, "tanh")
        configs.append(LMConfig(hidden, trainlm, "standard", max_inputs=None, squared=True))
    return configs


def _names(pool: Sequence[Candidate], externals: Sequence[ExternalLearner]) -> list[str]:
    taken = {external.name for external in externals}
    free = (name for i in range(len(pool) + len(taken)) if (name := f"ann{i + 1}") not in taken)
    return [c.learner.name if isinstance(c.learner, ExternalLearner) else next(free) for c in pool]


def _bag_sizes(
    data: CVData, pool: Sequence[Candidate], max_weights: int | None
) -> tuple[dict[Candidate, int], np.ndarray]:
    """For each candidate that fits the bound, how many folds' models it keeps; and their weights.

    A member takes a third of the bound at most, or else keeps one model.
    """
    if max_weights is None:
        return dict.fromkeys(pool, len(data.splits)), np.zeros(len(pool))
    each = {candidate: candidate.size(data, 1) for candidate in pool}
    if min(each.values()) > max_weights:
        refuse("max_weights", max_weights, f"at least {min(each.values())} for this table")
    counts = {
        candidate: max(
            n
            for n in range(1, len(data.splits) + 1)
            if n == 1 or 3 * candidate.size(data, n) <= max_weights
        )
        for candidate, size in each.items()
        if size <= max_weights
    }
    return counts, np.array([candidate.size(data, count) for candidate, count in counts.items()])


def _bagged_folds(
    data: CVData, counts: dict[Candidate, int], shares: dict[Candidate, float]
) -> dict[Candidate, list[int]]:
    """Of each candidate's last `counts` folds, those that its share is worth.

    Members take them in turn, so that they do not all lack the same rows. But in time order the
    last have seen most.
    """
    n_folds = len(data.splits)
    folds = {
        candidate: list(range(n_folds - count, n_folds)) for candidate, count in counts.items()
    }
    turn = 0
    for candidate, share in shares.items():
        count = candidate.learner.bag_size(share, counts[candidate])
        folds[candidate] = sorted(np.roll(folds[candidate], turn)[-count:].tolist())
        turn += 0 if data.leaves_rows_out else count
    return folds


def _metric(data: CVData, outputs: Sequence[np.ndarray], options: GEMSOptions) -> Metric:
    sample, (rows, row_weights) = data.sample, data.oof_rows
    if options.metric is None:
        # As in training, an output counts by the inverse of its noise.
        lowest = floored(np.min([data.errors(one) for one in outputs], axis=0))
        factors = (
            np.ones(len(lowest))
            if sample.classify
            else np.exp(np.log(lowest).mean()) / lowest / len(lowest)
        )
        return loss_metric(data.loss, np.array(outputs), data.targets, row_weights, factors)
    y = sample.labels[rows] if sample.classify else None
    return make_metric(
        options.metric, np.array(outputs), data.targets, row_weights, y, sample.target.for_metrics
    )
