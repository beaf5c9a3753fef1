"""Evolving features that explain what the pool has missed, and training members that read them.

The *pool* is GEMS's list of candidates, and a *blend* is a weighted mean of candidates. A *feature*
is a small formula over the columns, such as a ratio or a rule (`feature_language.py`). Its *gain*
is how much of the blend's squared out-of-fold residuals it explains (`feature_fitness.py`). A
*front* holds the trees that no other tree beats on both gain and size.

`cross_fit` trains candidates on the folds that they lack, and drops those that diverge or run out
of time. `deadline()` and `expired()` are true once time has run out.
"""

import math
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

# The time for a search that finds nothing, and for the new members, as shares of the pool's time.
_SEARCH_SHARE, _MEMBERS_SHARE = 0.08, 0.35
_TRIAL_FOLDS = 2  # New members are tried on this many folds before they get the rest.
# New members must lower the blend's error by this share, which a plain extra member hardly does.
_MIN_BLEND_GAIN = 0.01

_FEWEST_ROWS = 50  # Fewer rows could confirm no feature.
_MOST_ROWS = 12_000  # More rows would confirm only gains that are too small to matter.
_CONFIRMING = 0.45  # This share of the rows is hidden from the search, to confirm its features.
_MAX_COLUMNS = 16  # With more columns, a search would hardly try every pair.
_SLOPE_ROWS = 200  # This many rows are enough to rank the columns.
_MAX_OUTPUTS = 3  # Only the outputs with the largest residuals count, since each costs time.
# This share of the pool's interactions is added back to the residuals, but with no more than the
# second share of the residuals' standard deviation, so as not to drown the residuals.
_GIVEN_BACK, _BESIDE_RESIDUALS = 0.3, 0.3
_CLIP_QUANTILE = 0.99  # Larger residuals are clipped, so that a few outliers do not dominate.

_POPULATION, _TOURNAMENT = 80, 8  # A short search must be greedy.
_CROSSOVER_RATE = 0.2  # It is low because most features grow by one column at a time.
# This share of a round's trees is random: only chance finds two columns that act only together.
_RANDOM_SHARE = 0.35
_LATER_ROUNDS = 0.5  # Later rounds inherit a population, and so get only this share of the trees.
_MAX_ROUNDS = 5
_NODE_COST = 0.1  # A node costs this share of a tree's z-score: large trees are more often lucky.
_SIGNIFICANT = 3.0  # A feature needs this z-score.
_MIN_GAIN = 0.002  # A feature must explain this share of the squared residuals,
_BESIDE_BEST = 0.25  # and have this share of the best feature's gain, or it mostly adds noise.


def add_feature_members(
    run: Run,
    data: CVData,
    pool: list[Candidate],
    options: GEMSOptions,
    deadline: Deadline,
    rng: Generator,
) -> list[Candidate]:
    """The pool, plus its leading learners retrained with evolved features, if that helps."""
    # The leaders are the pool's small (`LMConfig`) and wide networks, largest share first.
    shares = greedy_blend(data, pool)[0]
    ranked = sorted(zip(shares, pool), key=lambda pair: (-pair[0], pair[1].error))
    leaders = [one for _, one in ranked if isinstance(one.learner, LMConfig | Wide)]
    if not leaders or deadline():
        return pool
    # `cost` is the pool's seconds for one fold. Even if no network entered the pool, trying the
    # networks took about as long as training the default learner.
    default, leader = PORTFOLIO[0], leaders[0]
    cost = max(sum(one.seconds(data) for one in pool), default.seconds(data))
    outputs = np.tensordot(shares, [candidate.outputs for candidate in pool], 1)
    # The guide is the first leader's model of the first fold, as a member.
    guide = data.average_models([leader.learner.finished(data, 0, leader.models[0])])
    run.begin("features", 1)
    seconds = _SEARCH_SHARE * cost * len(data.splits)
    features = evolve_features(data, outputs, guide, seconds, deadline, rng)
    run.step()
    if features is None:
        return pool

    # The best learner tries the features first, and so does a wide network, since only wide
    # networks can follow jumps in a feature's effect. Other leaders join as far as the time allows.
    learners = [candidate.learner for candidate in leaders]
    wide = next((learner for learner in learners if isinstance(learner, Wide)), default)
    on_trial: list[Candidate] = []
    affordable: list[Candidate] = []
    seconds_left, max_weights = _MEMBERS_SHARE * cost, options.max_weights or math.inf
    for learner in dict.fromkeys([learners[0], wide, *learners]):
        # `for_table` gives None if the learner does not suit the table or is too large.
        if adapted := learner.for_table(data.with_features(features), max_weights):
            entrant = Candidate(adapted, int(rng.integers(2**32)), features)
            goes_first = learner in (learners[0], wide)
            if goes_first or entrant.seconds(data) <= seconds_left:
                (on_trial if goes_first else affordable).append(entrant)
                seconds_left -= entrant.seconds(data)

    # The trial must show half of the needed gain on a few folds before anything more is trained.
    run.begin("members with features", len(on_trial) + len(affordable))
    tried = cross_fit(run, data, on_trial, deadline, min(_TRIAL_FOLDS, len(data.splits)))
    if not (promising := _keep_if_helpful(data, tried, pool, _MIN_BLEND_GAIN / 2)):
        return pool
    trained = cross_fit(run, data, [*promising, *affordable], deadline, report=True)
    return pool + _keep_if_helpful(data, trained, pool, _MIN_BLEND_GAIN)


def _keep_if_helpful(
    data: CVData, entrants: list[Candidate], pool: list[Candidate], gain: float
) -> list[Candidate]:
    """The entrants that get a share in a blend with the pool; or none, unless that blend has an
    error lower than the pool's by the fraction `gain`."""
    if not entrants:
        return []
    # Entrants on trial lack some folds, so judge the pool on only the rows that they predicted.
    before = greedy_blend(data, pool, entrants[0].outputs.shape[1])[1]
    shares, after = greedy_blend(data, [*entrants, *pool])
    return [one for one, share in zip(entrants, shares) if share and after < (1 - gain) * before]


def evolve_features(
    data: CVData,
    outputs: np.ndarray,
    guide: BaseMember,
    seconds: float,
    deadline: Deadline,
    rng: Generator,
) -> EvolvedFeatures | None:
    """Search for features that explain the residuals of `outputs`, which predict `data.oof_rows`.

    The features combine the columns that matter most to the `guide` network. If the search finds
    nothing, it returns None after about `seconds`. Time is estimated from sizes, never measured, so
    that a seed fixes the result.
    """
    sample, groups, (rows, row_weights) = data.sample, data.sample.groups, data.oof_rows
    # Use the out-of-fold rows that their fold did not train on (`unseen`). `positions` has each
    # sample row's place in `oof_rows` and `outputs`: the last of several, or -1 for none.
    positions = np.full(len(sample), -1)
    positions[rows[data.unseen]] = np.flatnonzero(data.unseen)
    rows = np.flatnonzero(positions >= 0)
    held_out = WeightedRows(rows, row_weights[positions[rows]])
    rows, row_weights = subsample(sample, held_out, _MOST_ROWS, rng)
    if len(rows if groups is None else np.unique(groups[rows])) < 2 or len(rows) < _FEWEST_ROWS:
        return None
    language = FeatureLanguage(sample.take(sample.used), _choose_columns(data, guide))
    if len(set(language.leaves.values())) < 2:  # `leaves` maps each leaf to its column.
        return None

    # Split the rows once. `order` has the search's rows (`fold.train`), then the confirming rows.
    [fold] = random_folds(sample, rows, groups, _CONFIRMING, rng)
    order = np.concatenate([rng.permutation(part) for part in fold])
    weights = row_weights[rows.searchsorted(order)] / row_weights.mean()
    weakened = _weaken_interactions(sample.take(order), outputs[:, positions[order]])
    gradients, curvatures = np.multiply(_gradients_and_curvatures(data, weakened, order), weights)
    # The language's sample has only the rows with weight, so renumber the rows for it.
    used_rows, n_search = sample.used.searchsorted(order), len(fold.train)
    fitness = FeatureFitness(language, used_rows, n_search, gradients, curvatures)
    # A tree's seconds, as timed on one core: breeding, evaluating, and summing each output.
    per_tree = 1.6e-5 + n_search * (2.5e-9 + 1.5e-9 * len(gradients))
    found = search(fitness, language.grammar, round(seconds / per_tree), rng, deadline)
    found = [Found(as_fraction(tree), gain) for tree, gain in found]  # This is easier to read.
    return build_features(language, found) if found else None


def _choose_columns(data: CVData, guide: BaseMember) -> list[int]:
    """The columns that trees may use: all that vary, or of too many, those to which the guide's
    outputs are most sensitive."""
    sample = data.sample
    informative = sample.varies | sample.is_flag
    # A formula of text scores is unreadable, and a formula of a column with a monotonic constraint
    # could break that constraint.
    varying = np.flatnonzero(informative & ~sample.schema.from_words & (sample.schema.signs == 0))
    if len(varying) <= _MAX_COLUMNS:
        return varying.tolist()
    rng, table = np.random.default_rng(0), sample.table[:, sample.some(_SLOPE_ROWS)]
    # `slopes` (features, rows) estimates how the outputs change along a random direction when one
    # feature takes its value from another row.
    direction = rng.normal(size=(len(sample.targets), table.shape[1]))
    with np.errstate(all="ignore"):
        slopes = guide.first_layer(len(table)).slopes(table, rng.permuted(table, axis=1), direction)
        moves = np.nan_to_num(abs(slopes)).sum(axis=1)
    return sorted(varying[np.argsort(-moves[varying], kind="stable")[:_MAX_COLUMNS]].tolist())


def _weaken_interactions(sample: Sample, outputs: np.ndarray) -> np.ndarray:
    """Move the pool's `outputs` for the sample's rows part of the way towards an additive model.

    Networks learn part of a good feature by themselves, though noisily, and so leave too little of
    the feature in their residuals to be found. Weaker interactions put some of that part back.
    """
    # Fit a sum of one curve for each column to the outputs. What it misses are the interactions.
    additive = Additive(replace(sample, targets=outputs), line_penalty=1.0)
    if not additive.terms:
        return outputs
    coefficients = additive.fit(additive.targets, additive.row_weights)
    interactions = outputs - additive.embedding(coefficients).summed(sample.table)
    ratios = (sample.targets - outputs).std(axis=1) / (interactions.std(axis=1) + 1e-300)
    return outputs - np.minimum(_GIVEN_BACK, _BESIDE_RESIDUALS * ratios)[:, None] * interactions


def _gradients_and_curvatures(
    data: CVData, outputs: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The loss's negative gradients for these rows, and the expected squares of those gradients.
    For regression, the gradients are clipped and standardised."""
    targets = data.sample.targets[:, rows]
    if data.sample.classify:
        kept = np.argsort(-((targets - outputs) ** 2).sum(axis=1), kind="stable")
        kept = kept[: min(_MAX_OUTPUTS, len(targets) - 1)]  # The last class is implied.
        probabilities = outputs[kept].clip(0, 1)
        return targets[kept] - probabilities, probabilities * (1 - probabilities)
    gradients = -data.loss.gradient(data.loss.link.inverse(outputs), targets)
    gradients = gradients[np.argsort(-gradients.var(axis=1), kind="stable")[:_MAX_OUTPUTS]]
    limit = np.quantile(abs(gradients), _CLIP_QUANTILE, axis=1, keepdims=True)
    gradients = gradients.clip(-limit, limit)
    gradients -= gradients.mean(axis=1, keepdims=True)
    return gradients / (gradients.std(axis=1, keepdims=True) + 1e-300), np.ones(gradients.shape)


def search(
    fitness: FeatureFitness, grammar: gp.Grammar, n_trees: int, rng: Generator, expired: Deadline
) -> list[Found]:
    """Find features in rounds: evolve a front, confirm its best tree, and remove that tree's effect
    from the residuals. The first round that confirms no tree ends the search.

    If the very first round confirms nothing, about `n_trees` trees have been tried.
    """
    # The first population is the lone columns: the roots that have no children.
    columns = [name for name in grammar.root if not grammar.arity[grammar.codes[name]]]
    population = gp.Forest(grammar, map(gp.Tree, columns))
    found: list[Found] = []
    for turn in range(1 + _MAX_ROUNDS):
        budget = round(n_trees * (_LATER_ROUNDS if turn > 1 else 1))
        front, population = evolve_front(fitness, population, budget, rng.spawn(1)[0], expired)
        population = gp.Forest.join([population, front])
        if expired() or not (best := _best_confirmed(fitness, front, _required_gain(found))):
            break
        if turn == 0:
            # The first round only shows that the search is worth continuing. Its best tree may be a
            # near miss, and removing that tree from the residuals would hide the real feature.
            continue
        fitness = fitness.without(gp.Forest(grammar, [best.tree]))
        # A lone column is no new feature. The column is still removed from the residuals, so that
        # no larger tree gets credit for the column's effect.
        if best.tree.children and best.tree not in [one.tree for one in found]:
            found.append(best)
    return [one for one in found if one.gain > _required_gain(found)]


def _best_confirmed(
    fitness: FeatureFitness, front: gp.Forest, required_gain: float
) -> Found | None:
    """The best tree for its size, of the trees that hold up on rows that the search never saw."""
    verdicts = fitness.judge(front)
    merits = np.array([z * (z > _SIGNIFICANT and gain > required_gain) for z, gain in verdicts])
    best = int(np.argmax(merits * (1 - _NODE_COST) ** front.sizes))
    return Found(front[best], verdicts[best].gain) if merits.any() else None


def _required_gain(found: list[Found]) -> float:
    return max([_MIN_GAIN, *(_BESIDE_BEST * one.gain for one in found)])


def evolve_front(
    fitness: FeatureFitness, known: gp.Forest, n_trees: int, rng: Generator, expired: Deadline
) -> tuple[gp.Forest, gp.Forest]:
    """Evolve about `n_trees` trees, starting from the `known` trees and random ones. Returns the
    Pareto front of gain and size, and the last population."""
    gains, selection = gp.Memo(fitness), RankedNSGA2(_TOURNAMENT)

    def criteria(trees: gp.Forest) -> np.ndarray:
        return np.column_stack([gains(trees), -trees.sizes])

    n_random = _POPULATION + round(_RANDOM_SHARE * n_trees)
    trees = gp.Forest.join([known, gp.ramped_half_and_half(known.grammar, n_random, rng, depth=2)])
    mutations: dict = {
        "point": gp.PointMutation(),
        "subtree": gp.SubtreeMutation(depth=1),
        "insertion": gp.insertion_mutation,
        "nudge": nudge_quantiles,
    }
    # The evolution breeds from the best of those trees, and its archive keeps the front.
    evolution = gp.Evolution(
        trees.take(selection.survivors(criteria(trees), _POPULATION)),
        selection,
        gp.subtree_crossover,
        mutations,
        crossover_rate=_CROSSOVER_RATE,
        self_adjusting=gp.SuccessRates(1, 1, len(mutations)),  # One selection and one crossover.
        random_state=rng,
    )
    generations = max((n_trees - n_random) // _POPULATION, 1)
    archive = evolution.run(criteria, generations, callback=lambda _: expired()).archive
    # Prune the front's trees for as long as a pruned tree enters the front.
    while len(simpler := _prune(archive.trees)) and archive.add(simpler, criteria(simpler)):
        pass
    return archive.trees, evolution.population


def _prune(trees: gp.Forest) -> gp.Forest:
    """Every well-typed tree that results from replacing one node by one of its children."""
    pruned = [trees.take([])]
    for tree in trees:
        for path in tree.paths():
            for child in tree.subtree(path).children:
                with suppress(ValueError):  # A forest refuses a tree that is not well typed.
                    pruned.append(gp.Forest(trees.grammar, [tree.with_subtree(path, child)]))
    return gp.Forest.join(pruned)


def nudge_quantiles(trees: gp.Forest, rng: Generator) -> gp.Forest:
    """A mutation that moves about half of the *quantiles*, the constants from 0 to 1 that pick a
    rule's threshold or level. A step has the median length 0.02, and heavy tails."""
    symbols, values, _ = trees.arrays  # Every node's symbol, and its value if it is a quantile.
    moved = (symbols == trees.grammar.codes["quantile"]) & (rng.random(len(values)) < 0.5)
    return trees.with_values((values + moved * 0.02 * rng.standard_cauchy(len(values))).clip(0, 1))
