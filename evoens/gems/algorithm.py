"""GEMS (Johansson, Löfström, König and Niklasson, 2006): train a pool of networks, and evolve the
tree that combines them.

The *pool* is a list of candidates. A candidate that the tree uses becomes a *member* of the final
model: the mean of a *bag* of its folds' models. A member's *share* is its weight in the tree.
*External* learners wrap the user's own estimators, and `PORTFOLIO` lists the library's learners.

`cross_fit` trains candidates on every fold, and drops those that diverge or run out of time.
`deadline()` is true once time has run out.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import count, cycle, islice

import numpy as np
from numpy.random import Generator

from evoens.data.folds import is_random, make_folds
from evoens.data.frames import Frame
from evoens.gems.features import add_feature_members
from evoens.gems.language import Language, read_nodes
from evoens.gems.metrics import LossMetric, Metric, SquaredErrorMetric, check_metric, make_metric
from evoens.gems.portfolio import PORTFOLIO, budget, race
from evoens.gems.search import evolve
from evoens.losses import CrossEntropy, SquaredError
from evoens.model.mix import BUILT_IN_NODES
from evoens.model.results import Result
from evoens.nn.network import uniform_layers
from evoens.nn.solver import Damping
from evoens.nn.training import Settings
from evoens.options import GEMSOptions
from evoens.parameters import number, refuse
from evoens.runtime.run import Deadline, Run
from evoens.stacking.crossfit import Candidate, cross_fit, finish_members
from evoens.stacking.cvdata import CVData, floor_errors
from evoens.stacking.finishing import ensemble_fields, extrapolate
from evoens.stacking.importance import column_report
from evoens.stacking.learner import ExternalLearner, Learner, read_estimators
from evoens.stacking.small_networks import LMConfig, linear_learner
from evoens.stacking.task import Task
from evoens.stacking.transforms.imputation import fill_blanks
from evoens.stacking.transforms.text import add_text_features, nest_text_scores
from evoens.stacking.transforms.trend import fit_trend

_POOL_TIME = 0.8  # The pool gets this share of `max_time`, and the later steps get the rest.
_TREE_TIME = 0.4  # The search for a tree gets this share of the time that the pool leaves.
_PAPER_POOL = 20  # The number of networks in the paper.


def fit(task: Task, options: GEMSOptions, run: Run, rng: Generator) -> Result:
    sample, external = task.sample, read_estimators(options.estimators)
    check_metric(options.metric, sample.classify)
    nodes = read_nodes(options.nodes, sample.classify, len(sample.targets))
    if sample.schema.monotone and (custom := [*external, *(nodes.keys() - BUILT_IN_NODES.keys())]):
        raise ValueError(
            f"monotonic_cst cannot be guaranteed with your own estimator or node {custom[0]!r}. "
            "Fit without it. A `blend` of monotone models, without nodes, is monotone too."
        )

    # 1. Split the rows, score any text, and train the pool on each fold.
    task, data = split(task, options, run, rng)
    if any(isinstance(learner, ExternalLearner) for learner in external.values()):
        if Frame(task.given.X).keyed:
            raise ValueError("Your own estimators need a table, not dicts: pandas.DataFrame(X).")
        data = data.for_externals(task)
    deadline = run.until(_POOL_TIME)
    pool = train_pool(run, data, options, external, deadline, rng)
    # A race that ran out of time leaves the pool with only the first folds.
    data = data.first(len(pool[0].models))
    [feature_rng] = rng.spawn(1)  # A fruitless search must not change later random draws.
    if options.evolve_features:
        pool = add_feature_members(run, data, pool, options, deadline, feature_rng)
    run.cut_short |= deadline()
    bag_sizes, sizes = _limit_bags(data, pool, options.max_weights)
    pool = [candidate for candidate in pool if candidate in bag_sizes]
    names = _name_candidates(pool, external)

    # 2. Evolve a tree over the pool's out-of-fold predictions.
    outputs = [candidate.outputs for candidate in pool]
    language = Language(names, nodes, sizes, options.max_weights)  # The grammar of the trees.
    # `shown` converts a loss for display. The `mix` is the tree, as a function of the outputs.
    shown = data.loss.reported if options.metric is None else float
    metric = _choose_metric(data, outputs, options)
    mix, history = evolve(language, metric, options, rng, run, _TREE_TIME, shown)
    blended = mix(outputs)
    used, mix = mix.pruned()  # The positions in the pool that the tree uses, and a mix of those.

    # 3. Refit the members that the tree uses.
    kept = list(range(len(pool))) if options.keep_pool else used.tolist()
    shares = {pool[i]: share for i, share in zip(used, mix.shares)}
    bagged = _bagged_folds(data, bag_sizes, shares, options.effort)
    chosen = [(names[i], pool[i], bagged[pool[i]]) for i in kept]
    fold_members = {name: candidate.fold_members(data) for name, candidate, _ in chosen}
    named_shares = {names[i]: shares[pool[i]] for i in used}
    columns = column_report(data, fold_members, named_shares, run.deadline)
    finished = [member.pruned() for member in finish_members(run, data, chosen, options.refit)]
    ensemble = [finished[kept.index(i)] for i in used]
    best_error = min(candidate.error for candidate in pool)
    rivals = {"best member": best_error, "mean of the pool": data.error(np.mean(outputs, axis=0))}
    result = Result(
        **ensemble_fields(task, data, ensemble, mix, blended, rivals),
        columns=columns,
        history=history,
        cut_short=run.cut_short,
        pool_size=len(pool),
        pool=tuple(finished) if options.keep_pool else (),
    )

    # 4. Prepare for rows beyond the training rows.
    # `extrapolate` widens the intervals there, and backtests any forecast. It may add weights.
    unbounded = options.max_weights is None
    return extrapolate(result, task, data, [pool[i] for i in used], blended, run, unbounded)


def split(task: Task, options: GEMSOptions, run: Run, rng: Generator) -> tuple[Task, CVData]:
    """Cut the rows into folds, and fit the text scores, fills and trend that all learners share.

    The paper's settings give one split into training, early-stopping and selection rows.
    """
    if np.shape(weights := options.fitness_weights) != (2,):
        refuse("fitness_weights", weights, "(training rows, held-out rows)")
    for weight, may_be_zero in zip(weights, (True, False)):
        number("fitness_weights", weight, 0, ends=may_be_zero)  # Refuses a weight below 0.
    folds = make_folds(options.cv, task.sample, task.sample.groups, rng, auto=5)
    task = fill_blanks(add_text_features(task, folds, run), options.max_weights)
    task = nest_text_scores(task, folds, run)
    trend = None if options.pool == "paper" else fit_trend(task.sample, is_random(options.cv))
    return task, CVData.of(task, folds, rng, trend, options.validation_fraction, weights)


def train_pool(
    run: Run,
    data: CVData,
    options: GEMSOptions,
    external: Mapping[str, Learner],
    deadline: Deadline,
    rng: Generator,
) -> list[Candidate]:
    """Train a linear model, which no deadline stops, the external learners, and then the networks.

    With the paper's pool, the linear model is added only if some learner failed or ran out of time.
    """
    bound = options.max_weights or math.inf
    size = options.n_networks if isinstance(options.n_networks, int | np.integer) else None

    def seed_candidates(learners: Sequence[Learner]) -> list[Candidate]:
        return list(map(Candidate, learners, rng.integers(2**32, size=len(learners)).tolist()))

    def train(learners: Sequence[Learner]) -> list[Candidate]:
        candidates = seed_candidates(learners)
        done = cross_fit(run, data, candidates, deadline, report=True)
        for name, candidate in zip(_name_candidates(candidates, external), candidates):
            if name in external and candidate not in done and not deadline():
                raise ValueError(f"The estimator {name!r} predicted NaN or infinity.")
        return done

    def train_linear(report: bool = False) -> list[Candidate]:
        return cross_fit(
            run, data, seed_candidates([linear_learner(data, bound)]), None, report=report
        )

    if options.pool == "paper":
        learners = [*external.values(), *paper_networks(data, size or _PAPER_POOL, rng)]
        run.begin("pool", len(learners))
        pool = train(learners)
        return pool if len(pool) == len(learners) else pool + train_linear()

    run.begin("pool", (size or 1 + len(PORTFOLIO)) + len(external))
    pool = [] if size == 1 else train_linear(report=True)
    pool += train(list(external.values()))
    # `for_table` sizes a learner for this table, or gives None if the learner does not suit it.
    sized = (learner.for_table(data, bound) for learner in PORTFOLIO if not deadline())
    adapted = list(filter(None, sized))
    if options.effort > 1:  # The larger budget may also pay for each learner's longer training.
        adapted += [learner.lengthened(options.effort**0.5) for learner in adapted]
    if size is None:
        # The race tries learners on a few folds, and finishes the useful ones. Its `budget`, in
        # seconds, grows with the `gain`: the fraction by which those learners lower the error.
        entrants, effort = seed_candidates(adapted), options.effort
        return race(run, data, pool, entrants, lambda gain: effort * budget(data, gain), deadline)
    # The user chose the size, so there is no race: take the learners in order, and repeat them.
    pool += train(list(islice(cycle(adapted), max(size - 1, 1))))
    return pool or train_linear()


def paper_networks(data: CVData, size: int, rng: Generator) -> list[LMConfig]:
    """The paper's networks: random widths, half with one hidden layer and half with two, trained as
    by MATLAB's `trainlm`, with a weight decay of 0.

    The formulas for the widths are partly a guess at the paper's: see docs/papers.md.
    """
    damping = Damping(initial=1e-3, decrease=0.1, increase=10.0, graded=False)
    trainlm = Settings(0.0, tol=0.0, damping=damping, accelerate=False, float32=False)
    # An `LMConfig` is a small network: its hidden layers, training settings and input encoding.
    inputs = LMConfig((), trainlm, "standard", max_inputs=None).n_inputs(data)
    classes = len(data.targets)
    configs = []
    for position in range(size):
        widths = [max(int(math.sqrt(inputs * classes) * (1 + rng.random())), 1)]
        if position % 2:
            first = widths[0] * classes // 3
            widths = [max(first, 2), max(first // 2, 2)]
        hidden = uniform_layers(widths, "tanh")
        configs.append(LMConfig(hidden, trainlm, "standard", max_inputs=None, squared=True))
    return configs


def _name_candidates(pool: Sequence[Candidate], external: Mapping[str, Learner]) -> list[str]:
    """External learners keep the user's names, and the others become ann1, ann2, ..."""
    free = (f"ann{number}" for number in count(1) if f"ann{number}" not in external)
    unnamed, names = dict(external), []
    for candidate in pool:
        name = next((name for name, one in unnamed.items() if one is candidate.learner), None)
        names.append(name or next(free))
        unnamed.pop(names[-1], None)
    return names


def _limit_bags(
    data: CVData, pool: Sequence[Candidate], max_weights: int | None
) -> tuple[dict[Candidate, int], np.ndarray]:
    """How many folds' models each candidate may keep, and the number of weights of each such bag.

    A bag takes at most a third of `max_weights`, or else has one model. A candidate is left out if
    even one model has too many weights. Without `max_weights`, sizes are not needed and are 0.
    """
    if max_weights is None:
        return dict.fromkeys(pool, len(data.splits)), np.zeros(len(pool))
    size_of_one = {candidate: candidate.size(data, 1) for candidate in pool}
    if min(size_of_one.values()) > max_weights:
        refuse("max_weights", max_weights, f"at least {min(size_of_one.values())} for this table")
    counts, sizes = {}, []
    for candidate in (candidate for candidate in pool if size_of_one[candidate] <= max_weights):
        more = range(2, len(data.splits) + 1)
        affordable = [n for n in more if 3 * candidate.size(data, n) <= max_weights]
        counts[candidate] = max(affordable, default=1)
        sizes.append(candidate.size(data, counts[candidate]))
    return counts, np.array(sizes)


def _bagged_folds(
    data: CVData, counts: dict[Candidate, int], shares: dict[Candidate, float], effort: float
) -> dict[Candidate, list[int]]:
    """Choose the folds whose models each candidate keeps.

    A candidate may keep its last `counts[candidate]` folds, and keeps fewer if its share or the
    effort is small. Members take the folds in rotation, so that they do not all miss the same rows.
    But if some rows train no fold, as in time order, all take the last folds, which saw most rows.
    """
    n_folds = len(data.splits)
    folds = {candidate: list(range(n_folds - kept, n_folds)) for candidate, kept in counts.items()}
    turn = 0  # With 5 folds, members that keep two each get [3, 4], then [1, 2], then [0, 4].
    for candidate, share in shares.items():
        kept = candidate.learner.bag_size(share * effort, counts[candidate])
        folds[candidate] = sorted(np.roll(folds[candidate], turn)[-kept:].tolist())
        turn += 0 if data.leaves_rows_out else kept
    return folds


def _choose_metric(data: CVData, outputs: Sequence[np.ndarray], options: GEMSOptions) -> Metric:
    """The metric that the tree minimises: the user's, or else the training loss. For classes, the
    Brier score replaces cross-entropy."""
    sample, (rows, row_weights) = data.sample, data.oof_rows
    arguments = np.array(outputs), data.targets, row_weights
    if options.metric is not None:
        y = sample.labels[rows] if sample.classify else None
        return make_metric(options.metric, *arguments, y, sample.target.for_metrics)
    # As in training, each output of a regression is weighted by the inverse of its noise, which is
    # the lowest error that any candidate has for it, relative to those errors' geometric mean.
    lowest = floor_errors(np.min([data.errors(one) for one in outputs], axis=0))
    factors = 1.0 if sample.classify else np.exp(np.log(lowest).mean()) / lowest / len(lowest)
    if isinstance(data.loss, SquaredError | CrossEntropy):
        return SquaredErrorMetric(*arguments, factors)
    return LossMetric(data.loss, *arguments, factors)
