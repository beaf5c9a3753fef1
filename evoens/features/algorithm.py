"""From a pool's out-of-fold outputs to evolved features."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from evoens.data.folds import WeightedRows, random_folds, thinned
from evoens.data.sample import Sample
from evoens.features.building import as_fraction, built
from evoens.features.fitness import Fitness
from evoens.features.language import Language
from evoens.features.search import search
from evoens.model.featured import EvolvedFeatures
from evoens.model.interface import BaseMember
from evoens.preprocessing.additive import Additive
from evoens.runtime.deadline import Deadline
from evoens.stacking.cvdata import CVData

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
    rows, row_weights = thinned(
        sample, WeightedRows(rows, row_weights[places[rows]]), _MOST_ROWS, rng
    )
    if len(rows if groups is None else np.unique(groups[rows])) < 2 or len(rows) < _FEWEST_ROWS:
        return None
    language = Language(sample.take(sample.used), _leading(data, guide))
    if language.grammar is None:
        return None

    [fold] = random_folds(sample, rows, groups, _CONFIRMING, rng)
    order = np.concatenate([rng.permutation(part) for part in fold])
    weights = row_weights[rows.searchsorted(order)] / row_weights.mean()
    softened = _softened(sample.take(order), outputs[:, places[order]])
    gradients, curvatures = _residuals(data, softened, order)
    fitness = Fitness(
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
    return built(language, found) if found else None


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
