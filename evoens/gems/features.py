"""Evolving features that explain what the pool has missed, and further members that read them."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from evoens import gp
from evoens.data.folds import WeightedRows, random_folds, subsample
from evoens.data.sample import Sample
from evoens.gems.feature_fitness import FeatureFitness
from evoens.gems.feature_language import FeatureLanguage, Found, as_fraction, build_features
from evoens.gems.portfolio import PORTFOLIO, greedy_blend
from evoens.gp.selection import RankedNSGA2
from evoens.model.interface import BaseMember
from evoens.model.member import EvolvedFeatures
from evoens.options import GEMSOptions
from evoens.runtime.run import Deadline, Run
from evoens.stacking.crossfit import Candidate, cross_fit
from evoens.stacking.cvdata import CVData
from evoens.stacking.small_networks import LMConfig
from evoens.stacking.transforms.additive import Additive
from evoens.stacking.wide_networks import Wide

# As shares of what the pool has cost: a search that finds nothing, and the members with features.
_SEARCH_SHARE, _MEMBERS_SHARE = 0.08, 0.35


_TRIAL_FOLDS = 2
_MIN_BLEND_GAIN = (
    0.01  # Of the blend's error. One more member without features gains up to about this.
)

_FEWEST_ROWS = 50  # Fewer could confirm nothing.
_MOST_ROWS = 12_000  # More would confirm only gains that are too small to matter.
_CONFIRMING = 0.45  # Of the rows, which the search never sees.
_MAX_FEATURES = 16  # That the trees combine. With more, a search would hardly try every pair.
_SLOPE_ROWS = 200  # Enough to rank the features.
_MAX_OUTPUTS = 3  # Those with the largest residuals. Each costs one more pass over the rows.
# The residuals get back this share of the pool's interactions, or less if those would exceed that
# share of the residuals' own spread, and so drown what they show.
_GIVEN_BACK, _BESIDE_RESIDUALS = 0.3, 0.3
_ORDINARY = 0.99  # Larger residuals are clipped, or a few would hide what the others show.

_POPULATION, _TOURNAMENT = 80, 8  # A short search must be greedy.
_CROSSOVER_RATE = 0.2  # Most features grow by one column at a time.
_RANDOM_SHARE = 0.35  # Of a run's trees. No tree hints at two columns that act only together.
_LATER_RUNS = 0.5  # Of the first run's trees, since they start from its population.
_MAX_ROUNDS = 5
_NODE_COST = 0.1  # Of a feature's merit. A larger one is harder to read, and has had more luck.
_SIGNIFICANT = 3.0  # In standard errors.
_MIN_GAIN = 0.002  # Of the squared residuals: less is not worth a further member.
_BESIDE_BEST = 0.25  # Of the best feature's gain: a weaker one adds more noise than it removes.


def add_feature_members(
    run: Run,
    data: CVData,
    groups: np.ndarray | None,
    pool: list[Candidate],
    options: GEMSOptions,
    deadline: Deadline,
    rng: Generator,
) -> list[Candidate]:
    """The pool, and its leading learners once more with evolved features, if those help."""
    shares = greedy_blend(data, pool)[0]
    ranked = sorted(zip(shares, pool), key=lambda pair: (-pair[0], pair[1].error))
    leaders = [
        candidate for _, candidate in ranked if isinstance(candidate.learner, LMConfig | Wide)
    ]
    if not leaders or deadline():
        return pool
    # Where no network won its race, the race still took about as long as one network would.
    usual, leader = PORTFOLIO[0], leaders[0]
    cost = max(sum(one.seconds(data) for one in pool), usual.seconds(data))  # Of one fold.
    outputs = np.tensordot(shares, [candidate.outputs for candidate in pool], 1)
    guide = data.bagged([leader.learner.finished(data, 0, leader.models[0])])
    run.begin("features", 1)
    seconds = _SEARCH_SHARE * cost * len(data.splits)
    evolve_front = evolve_features(data, groups, outputs, guide, seconds, deadline, rng)
    run.step()
    if evolve_front is None:
        return pool

    # The leader tries them, and so does a wide network, which alone can follow a feature's steps.
    own = [candidate.learner for candidate in leaders]
    first = dict.fromkeys([own[0], next((one for one in own if isinstance(one, Wide)), usual)])
    triers: list[Candidate] = []
    affordable: list[Candidate] = []
    left = _MEMBERS_SHARE * cost
    for learner in first | dict.fromkeys(own):
        if sized := learner.for_table(
            data.featuring(evolve_front), options.max_weights or math.inf
        ):
            entrant = Candidate(sized, int(rng.integers(2**32)), evolve_front)
            if learner in first or entrant.seconds(data) <= left:
                (triers if learner in first else affordable).append(entrant)
                left -= entrant.seconds(data)

    # The triers must show half of the needed gain on a few folds before anything more is trained.
    run.begin("members with features", len(triers) + len(affordable))
    tried = cross_fit(run, data, triers, deadline, min(_TRIAL_FOLDS, len(data.splits)))
    if not (promising := _helping(data, tried, pool, _MIN_BLEND_GAIN / 2)):
        return pool
    trained = cross_fit(run, data, [*promising, *affordable], deadline, report=True)
    return pool + _helping(data, trained, pool, _MIN_BLEND_GAIN)


def _helping(
    data: CVData, entrants: list[Candidate], pool: list[Candidate], gain: float
) -> list[Candidate]:
    """The entrants that a blend with the pool uses, if they lower its error by that share."""
    if not entrants:
        return []
    before = greedy_blend(data, pool, entrants[0].outputs.shape[1])[1]
    shares, after = greedy_blend(data, [*entrants, *pool])
    return [one for one, share in zip(entrants, shares) if share and after < (1 - gain) * before]


def evolve_features(
    data: CVData,
    groups: np.ndarray | None,
    outputs: np.ndarray,
    guide: BaseMember,
    seconds: float,
    deadline: Deadline,
    rng: Generator,
) -> EvolvedFeatures | None:
    """The features that explain what a pool's `outputs` for `oof_rows` miss, if there are any.

    They combine the columns that matter most to the `guide`. A search that finds nothing takes
    about these `seconds`, which are reckoned from sizes.
    """
    sample, (rows, row_weights) = data.sample, data.oof_rows
    places = np.full(len(sample), -1)  # Among `oof_rows`, where a row may be held out repeatedly.
    places[rows[data.unseen]] = np.flatnonzero(data.unseen)
    rows = np.flatnonzero(places >= 0)
    rows, row_weights = subsample(
        sample, WeightedRows(rows, row_weights[places[rows]]), _MOST_ROWS, rng
    )
    if len(rows if groups is None else np.unique(groups[rows])) < 2 or len(rows) < _FEWEST_ROWS:
        return None
    language = FeatureLanguage(sample.take(sample.used), _leading(data, guide))
    if language.grammar is None:
        return None

    [fold] = random_folds(sample, rows, groups, _CONFIRMING, rng)
    order = np.concatenate([rng.permutation(part) for part in fold])
    weights = row_weights[rows.searchsorted(order)] / row_weights.mean()
    softened = _softened(sample.take(order), outputs[:, places[order]])
    gradients, curvatures = _residuals(data, softened, order)
    fitness = FeatureFitness(
        language,
        sample.used.searchsorted(order),
        len(fold.train),
        gradients * weights,
        curvatures * weights,
    )
    # Timed on one core: breeding a tree, its values, and its sums for each output.
    each = 1.6e-5 + len(fold.train) * (2.5e-9 + 1.5e-9 * len(gradients))
    found = search(fitness, language.grammar, round(seconds / each), rng, deadline)
    found = [one._replace(tree=as_fraction(one.tree)) for one in found]
    return build_features(language, found) if found else None


def _leading(data: CVData, guide: BaseMember) -> list[int]:
    """The features that vary; of too many, those that move the guide's outputs most."""
    sample = data.sample
    telling = sample.varies | sample.is_flag
    # A formula of a text's scores says nothing, and one of a constrained column breaks its sign.
    varying = np.flatnonzero(telling & ~sample.schema.from_words & (sample.schema.signs == 0))
    if len(varying) <= _MAX_FEATURES:
        return varying.tolist()
    rng, table = np.random.default_rng(0), sample.table[:, sample.some(_SLOPE_ROWS)]
    seed = rng.normal(size=(len(sample.targets), table.shape[1]))
    with np.errstate(all="ignore"):
        slopes = guide.first_layer(len(table)).slopes(table, rng.permuted(table, axis=1), seed)
        moves = np.nan_to_num(abs(slopes)).sum(axis=1)
    return sorted(varying[np.argsort(-moves[varying], kind="stable")[:_MAX_FEATURES]].tolist())


def _softened(sample: Sample, outputs: np.ndarray) -> np.ndarray:
    """The pool's outputs for the sample's rows, without a part of their interactions.

    Networks learn some of a good feature by themselves, with much noise, and leave too little of
    it in their residuals to be found. Given the feature, they learn it better.
    """
    additive = Additive(replace(sample, targets=outputs), line_penalty=1.0)
    if not additive.terms:
        return outputs
    coefficients = additive.fit(additive.targets, additive.row_weights)
    interactions = outputs - additive.embedding(coefficients).summed(sample.table)
    ratios = (sample.targets - outputs).std(axis=1) / (interactions.std(axis=1) + 1e-300)
    return outputs - np.minimum(_GIVEN_BACK, _BESIDE_RESIDUALS * ratios)[:, None] * interactions


def _residuals(
    data: CVData, outputs: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The loss's negative gradients for these rows, and the squares that are expected of them."""
    targets = data.sample.targets[:, rows]
    if data.sample.classify:
        kept = np.argsort(-((targets - outputs) ** 2).sum(axis=1), kind="stable")
        kept = kept[: min(_MAX_OUTPUTS, len(targets) - 1)]  # The last class is implied.
        chances = outputs[kept].clip(0, 1)
        return targets[kept] - chances, chances * (1 - chances)
    gradients = -data.loss.gradient(data.loss.link.inverse(outputs), targets)
    gradients = gradients[np.argsort(-gradients.var(axis=1), kind="stable")[:_MAX_OUTPUTS]]
    limit = np.quantile(abs(gradients), _ORDINARY, axis=1, keepdims=True)
    gradients = gradients.clip(-limit, limit)
    gradients -= gradients.mean(axis=1, keepdims=True)
    return gradients / (gradients.std(axis=1, keepdims=True) + 1e-300), np.ones(gradients.shape)


def search(
    fitness: FeatureFitness, grammar: gp.Grammar, n_trees: int, rng: Generator, expired: Deadline
) -> list[Found]:
    """The features of several rounds, up to the first round that confirms none.

    A search that finds nothing at all ends after about `n_trees` trees.
    """
    columns = [name for name in grammar.root if not grammar.arity[grammar.codes[name]]]
    population = gp.Forest(grammar, map(gp.Tree, columns))
    found: list[Found] = []
    for turn in range(1 + _MAX_ROUNDS):
        budget = round(n_trees * (_LATER_RUNS if turn > 1 else 1))
        front, population = evolve_front(fitness, population, budget, rng.spawn(1)[0], expired)
        population = gp.Forest.join([population, front])
        if expired() or not (best := _confirmed(fitness, front, _least(found))):
            break
        if not turn:
            # Take no feature yet: a near miss would hide the real one, so evolution goes on.
            continue
        fitness = fitness.without(gp.Forest(grammar, [best.tree]))
        # A lone column is no new feature. It is only taken out of the residuals, so that no larger
        # tree gets the credit for it.
        if best.tree.children and best.tree not in [one.tree for one in found]:
            found.append(best)
    return [one for one in found if one.gain > _least(found)]


def _confirmed(fitness: FeatureFitness, front: gp.Forest, least: float) -> Found | None:
    """The best tree for its size, of those that hold on the rows that the search never saw."""
    verdicts = fitness.verdicts(front)
    merits = np.array([z * (z > _SIGNIFICANT and gain > least) for z, gain in verdicts])
    best = int(np.argmax(merits * (1 - _NODE_COST) ** front.sizes))
    return Found(front[best], verdicts[best].gain) if merits.any() else None


def _least(found: list[Found]) -> float:
    """The gain that a feature needs beside these."""
    return max([_MIN_GAIN, *(_BESIDE_BEST * one.gain for one in found)])


def evolve_front(
    fitness: FeatureFitness, known: gp.Forest, n_trees: int, rng: Generator, expired: Deadline
) -> tuple[gp.Forest, gp.Forest]:
    """One run of about `n_trees`: the Pareto front of gain and size, and the last population."""
    gains, selection = gp.Memo(fitness), RankedNSGA2(_TOURNAMENT)

    def criteria(trees: gp.Forest) -> np.ndarray:
        return np.column_stack([gains(trees), -trees.sizes])

    n_random = _POPULATION + round(_RANDOM_SHARE * n_trees)
    trees = gp.Forest.join([known, gp.ramped_half_and_half(known.grammar, n_random, rng, depth=2)])
    mutations: dict[str, Callable[[gp.Forest, Generator], gp.Forest]] = {
        "point": gp.PointMutation(),
        "subtree": gp.SubtreeMutation(depth=1),
        "insertion": gp.insertion_mutation,
        "nudge": nudge,
    }
    evolution = gp.Evolution(
        trees.take(selection.survivors(criteria(trees), _POPULATION)),
        selection,
        gp.subtree_crossover,
        mutations,
        crossover_rate=_CROSSOVER_RATE,
        self_adjusting=gp.SuccessRates(1, 1, len(mutations)),
        random_state=rng,
    )
    generations = max((n_trees - n_random) // _POPULATION, 1)
    archive = evolution.run(criteria, generations, callback=lambda _: expired()).archive
    while len(simpler := _pruned(archive.trees)) and archive.add(simpler, criteria(simpler)):
        pass
    return archive.trees, evolution.population


def _pruned(trees: gp.Forest) -> gp.Forest:
    """Every well-typed tree in which a node of one of these has given way to its child."""
    pruned = [trees.take([])]
    for tree in trees:
        for path in tree.paths():
            for child in tree.subtree(path).children:
                with suppress(ValueError):
                    pruned.append(gp.Forest(trees.grammar, [tree.with_subtree(path, child)]))
    return gp.Forest.join(pruned)


def nudge(trees: gp.Forest, rng: Generator) -> gp.Forest:
    """A mutation that moves half of the quantiles a little, mostly very little."""
    symbols, values, _ = trees.arrays
    moved = (symbols == trees.grammar.codes["quantile"]) & (rng.random(len(values)) < 0.5)
    return trees.with_values((values + moved * 0.02 * rng.standard_cauchy(len(values))).clip(0, 1))
