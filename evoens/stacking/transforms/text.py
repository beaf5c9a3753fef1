"""The step of a fit that turns free text into features.

A ridge regression on a text's words predicts the targets out of fold. Its predictions, the
*scores*, and the text's length join the table as features, if they lower the held-out loss.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from evoens.data.folds import Fold
from evoens.data.levels import MIN_PRIVATE_ROWS, DistinctRows, shared_values
from evoens.data.sample import Sample
from evoens.data.text import Documents, TextColumn
from evoens.runtime.run import Deadline, Run
from evoens.stacking.task import FitArguments, Task
from evoens.stacking.transforms.bag_of_words import BagOfWords
from evoens.stacking.transforms.text_scores import Scoring

_CONFIDENCE = 0.99  # A text is kept only if it lowers the held-out loss with this confidence.
_ROOM = 800_000  # The bytes that a model may spend on the terms of all its text columns.
_TIME_SHARE = 0.4  # The share of `max_time` that scoring may take.
# A warm start learns a text anew only from at least this share of the earlier fit's rows. With
# fewer rows, it would forget more than it learns.
_FEWEST_TO_RESCORE = 0.5


def add_text_features(task: Task, folds: Sequence[Fold], run: Run) -> Task:
    """The task with features for each text column that lowers the held-out loss.

    A column that an earlier fit already read as text is always kept. Its scores are learned anew,
    since the old scores may have seen these targets, unless the new rows are too few.

    `sample.documents` has the text columns that await their features. `Scoring` runs the ridge
    regression on a column's *bag* of *terms* (words and their fragments), and makes folds of its
    own for the rows that none of the `folds` holds out.
    """
    sample, deadline = task.sample, run.until(_TIME_SHARE)
    if not sample.documents:
        return task
    if any(len(sample.used) < _FEWEST_TO_RESCORE * text.n_rows for text in sample.schema.texts):
        return replace(task, sample=replace(sample, documents=()))
    scoring = Scoring(task, sample.used, folds, deadline)
    # `explained` has the predictions that a text must improve on: at first those of the other
    # columns, and then also the scores of each text that is kept.
    explained, kept, originals = scoring.baseline(), [], _without_copies(sample)
    # A vocabulary grows about as the square root of a column's characters, and so does its room.
    sizes = np.sqrt([1 + sum(map(len, documents.texts)) for documents in sample.documents])
    for documents, room in zip(sample.documents, _ROOM * sizes / sizes.sum()):
        bag = BagOfWords.of(documents, originals, len(scoring.targets), room, sample.groups)
        text, features = scoring(bag)
        # `features` has a score for each of `scoring.targets`, and then the length. Those targets
        # are the `outputs` and, for a single numeric y, also its distance from the median.
        scores = np.nan_to_num(features[: len(scoring.outputs)])
        was_read = any(earlier.column == text.column for earlier in sample.schema.texts)
        if not was_read:
            if not _helps(task, scoring.targets[: len(scores)], explained, scores):
                continue
            sample = _without_rare_levels(sample, documents, originals)
        sample = _with_text_features(sample, text, features)
        explained = np.vstack([explained, scores])
        kept.append(bag)
    run.cut_short |= deadline()
    tried = [documents.column for documents in sample.documents]
    # Warn of the ids and rare levels that the model leaves out, now that the kept texts are known.
    sample.unstored.warn(sample.schema.names, tried, [bag.column for bag in kept])
    return replace(task, sample=replace(sample, documents=()), bags=tuple(kept))


def rescore_text(task: Task, rows: np.ndarray, deadline: Deadline) -> Task:
    """The task with text scores that are learned from the given `rows` alone."""
    if not task.bags:
        return task
    sample, scoring = task.sample, Scoring(task, rows, [], deadline)
    for bag in task.bags:
        sample = _with_text_features(sample, *scoring(bag))
    return replace(task, sample=sample)


def nest_text_scores(task: Task, folds: Sequence[Fold], run: Run) -> Task:
    """The task with a separate set of text scores for each fold, learned from its training rows.

    With ordinary out-of-fold scores, a training row's score depends on the fold's held-out targets.
    A wide network can tell which rows share a text, and would read those targets off the scores.
    """
    features = np.flatnonzero(task.sample.schema.from_words).tolist()
    if not features:
        return task
    deadline = run.until(_TIME_SHARE)
    # `run.map` yields (position, result) for each job. The workers do not need the user's X and y.
    jobs = [(fold.train, features, deadline) for fold in folds]
    done = dict(run.map(_rescored_features, replace(task, given=FitArguments(None, None)), jobs))
    run.cut_short |= deadline()
    values = np.stack([done[fold] for fold in range(len(folds))], axis=1)
    return replace(task, sample=replace(task.sample, nested=dict(zip(features, values))))


def _rescored_features(
    task: Task, rows: np.ndarray, features: list[int], deadline: Deadline
) -> np.ndarray:
    """One fold's job: the values of the text `features`, learned from the training `rows`."""
    return rescore_text(task, rows, deadline).sample.table[features].astype(np.float32)


def _helps(task: Task, targets: np.ndarray, known: np.ndarray, scores: np.ndarray) -> bool:
    """Whether a text's `scores` significantly lower the held-out squared error.

    `known` has the predictions of the other columns and of the texts kept so far. It is regressed
    out of both the targets and the scores, and a one-sided t-test asks whether what remains of the
    two is correlated. All predictions are out of fold.
    """
    used = task.sample.used
    roots = np.sqrt(task.sample.row_weights[used])
    basis = (np.vstack([np.ones(len(used)), known[:, used]]) * roots).T
    both = (np.vstack([targets, scores])[:, used] * roots).T
    residuals, additions = np.split(both - basis @ np.linalg.lstsq(basis, both)[0], 2, axis=1)
    # The test is on the sum of the rows' `products`, and `spread` is that sum's standard error.
    products = np.vecdot(residuals, additions)
    deviations = products - roots**2 * products.sum() / (roots @ roots)
    spread = np.linalg.norm(deviations)
    if task.sample.groups is not None:  # The errors within a group may be correlated.
        spread = max(spread, np.linalg.norm(np.bincount(task.sample.groups[used], deviations)))
    # Each row's target enters the other rows' scores, so every pair of rows appears in the sum
    # twice, which doubles the variance. `stdtrit` is the t quantile, and 1e-9 allows for rounding.
    chance = np.sqrt(2) * spread * stdtrit(len(used) - 1, _CONFIDENCE)
    return bool(products.sum() > chance + 1e-9 * (roots @ roots))


def _without_copies(sample: Sample) -> np.ndarray:
    """The positions of the rows that count towards storing a term. For privacy, a model stores a
    term only if `MIN_PRIVATE_ROWS` rows hold it, so the copies of one row must count once.

    Rows are compared on `sample.inputs`, which has every feature and text. Equal rows are `copies`
    if some number column or target nearly identifies a row. Otherwise they may be separate
    observations, and all rows with weight (`used`) count.
    """
    numbers = [cells for cells, levels in zip(sample.table, sample.schema.levels) if not levels]
    rows = DistinctRows.of(sample.used, [*numbers, *sample.targets], sample.inputs, None)
    return rows.distinct if rows.copies else rows.used


def _without_rare_levels(sample: Sample, documents: Documents, originals: np.ndarray) -> Sample:
    """For a text that is a category too: drop the levels that are too rare to be terms.

    Such a level would store rare words. Only the `originals` count as rows. A column that the user
    listed in `categorical` keeps all levels.
    """
    schema, column, used = sample.schema, documents.column, sample.used
    if column in schema.left_out or documents.keeps_levels:
        return sample
    feature = int(schema.sources.searchsorted(column))
    levels, table, codes = list(schema.levels), sample.table.copy(), sample.table[feature]
    # Renumber the common levels from 0, and make the cells of the other levels missing.
    found, counts = np.unique(codes[originals], return_counts=True)
    common = found[(counts >= MIN_PRIVATE_ROWS) & ~np.isnan(found)]
    groups = None if sample.groups is None else sample.groups[used]
    common = np.intersect1d(common, shared_values(codes[used], groups, MIN_PRIVATE_ROWS))
    levels[feature] = tuple((levels[feature] or ())[int(code)] for code in common)
    table[feature] = np.where(np.isin(codes, common), common.searchsorted(codes), np.nan)
    # Drop the other levels' `spellings` too: pairs of a column and another way to write a level.
    code_of = schema.codes_by_spelling(column)
    spellings = tuple((i, s) for i, s in schema.spellings if i != column or code_of[s] in common)
    schema = replace(schema, levels=tuple(levels), spellings=spellings)
    return replace(sample, schema=schema, table=table)


def _with_text_features(sample: Sample, text: TextColumn, features: np.ndarray) -> Sample:
    """The sample with `features` (scores and length, rows) for the text's column.

    The features replace the column's earlier scores, if any. If the column is also a category with
    some level, they follow the category's code.
    """
    schema, column, used = sample.schema, text.column, sample.used
    assert schema.ranges is not None
    # `sources` has each feature's column, ascending, so the features start:end are to be replaced.
    start, end = (int(schema.sources.searchsorted(column, side)) for side in ("left", "right"))
    is_category = any(schema.levels[start:end])
    start += is_category
    table = np.vstack([sample.table[:start], features, sample.table[end:]])
    texts = {known.column: known for known in schema.texts}
    n_rows = max(texts.get(column, text).n_rows, len(used))
    texts[column] = replace(text, is_category=is_category, n_rows=n_rows)
    has_gaps = np.isnan(features[-1, used]).any()
    # The column is no longer `left_out` (without features) or `idle` (constant), and is `complete`
    # if it is never missing. Added features get ranges of NaN, which `extend_ranges` fills in.
    schema = replace(
        schema,
        levels=(*schema.levels[:start], *[None] * len(features), *schema.levels[end:]),
        left_out=np.setdiff1d(schema.left_out, column),
        idle=np.setdiff1d(schema.idle, column),
        complete=schema.complete if has_gaps else np.union1d(schema.complete, column),
        ranges=np.insert(schema.ranges, [start] * (len(table) - len(sample.table)), np.nan, axis=0),
        texts=tuple(texts.values()),
    )
    return replace(sample, schema=schema.extend_ranges(table[:, used]), table=table)
