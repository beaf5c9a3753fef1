"""The step of a fit that reads text: score each column out of fold, and keep those that help."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from evoens.data.folds import Fold
from evoens.data.levels import MIN_PRIVATE_ROWS, DistinctRows
from evoens.data.relevance import SIGNIFICANCE
from evoens.data.sample import Sample
from evoens.data.text import Documents, TextColumn
from evoens.preprocessing.bag_of_words import BagOfWords
from evoens.runtime.deadline import Deadline
from evoens.runtime.run import Run
from evoens.stacking.task import Given, Task
from evoens.text.scoring import Scoring

_ROOM = 800_000  # Bytes of a model, for the terms of all its columns.
_TIME = 0.4  # Of `max_time`.
_ENOUGH = 0.5  # Of the rows that taught a text. Fewer would forget more than they teach.


def with_text(task: Task, folds: Sequence[Fold], run: Run) -> Task:
    """The task whose table has the features of its useful text.

    A column that the schema already reads as text, as in a warm start, stays. It is scored anew,
    since its scores may have seen these targets, unless the rows are too few to teach it as much.
    """
    sample, deadline = task.sample, run.until(_TIME)
    if not sample.documents:
        return task
    if any(len(sample.used) < _ENOUGH * text.n_rows for text in sample.schema.texts):
        return replace(task, sample=replace(sample, documents=()))
    scoring = Scoring(task, sample.used, folds, deadline)
    known, kept, counted = scoring.baseline(), [], _without_copies(sample)
    # A column's vocabulary grows about as the root of its text does.
    sizes = np.sqrt([1 + sum(map(len, documents.texts)) for documents in sample.documents])
    for documents, room in zip(sample.documents, _ROOM * sizes / sizes.sum()):
        bag = BagOfWords.of(documents, counted, len(scoring.targets), room)
        text, features = scoring(bag)
        scores = np.nan_to_num(features[: len(scoring.outputs)])
        is_read = any(own.column == text.column for own in sample.schema.texts)
        if not is_read:
            if not _helps(task, scoring.targets[: len(scores)], known, scores):
                continue
            sample = _without_rare_levels(sample, documents, counted)
        sample, known = _with_text_features(sample, text, features), np.vstack([known, scores])
        kept.append(bag)
    run.cut_short |= deadline()
    tried = [documents.column for documents in sample.documents]
    sample.unstored.warn(sample.schema.names, tried, [bag.column for bag in kept])
    return replace(task, sample=replace(sample, documents=()), bags=tuple(kept))


def rescored(task: Task, rows: np.ndarray, deadline: Deadline) -> Task:
    """With scores that have learned from these rows alone."""
    if not task.bags:
        return task
    sample, scoring = task.sample, Scoring(task, rows, [], deadline)
    for bag in task.bags:
        sample = _with_text_features(sample, *scoring(bag))
    return replace(task, sample=sample)


def nested(task: Task, folds: Sequence[Fold], run: Run) -> Task:
    """With scores for each fold, whose training rows score each other.

    Otherwise their scores hold the held-out targets, and a learner that can tell which rows have
    the same text, as a wide network can, reads those off.
    """
    features = np.flatnonzero(task.sample.schema.from_words).tolist()
    if not features:
        return task
    deadline = run.until(_TIME)
    jobs = [(fold.train, features, deadline) for fold in folds]
    done = dict(run.map(_rescored_features, replace(task, given=Given(None, None)), jobs))
    run.cut_short |= deadline()
    values = np.stack([done[fold] for fold in range(len(folds))], axis=1)
    return replace(task, sample=replace(task.sample, nested=dict(zip(features, values))))


def _rescored_features(
    task: Task, rows: np.ndarray, features: list[int], deadline: Deadline
) -> np.ndarray:
    return rescored(task, rows, deadline).sample.table[features].astype(np.float32)


def _helps(task: Task, targets: np.ndarray, known: np.ndarray, scores: np.ndarray) -> bool:
    """Whether the scores go with what `known` predictions leave of the targets, beyond chance.

    All are out of fold, so this is whether they lower the held-out squared error.
    """
    used = task.sample.used
    roots = np.sqrt(task.sample.row_weights[used])
    basis = (np.vstack([np.ones(len(used)), known[:, used]]) * roots).T
    both = (np.vstack([targets, scores])[:, used] * roots).T
    residuals, news = np.split(both - basis @ np.linalg.lstsq(basis, both)[0], 2, axis=1)
    products = np.vecdot(residuals, news)
    deviations = products - roots**2 * products.sum() / (roots @ roots)
    spread = np.linalg.norm(deviations)
    if task.groups is not None:  # The rows of a group may all err alike.
        spread = max(spread, np.linalg.norm(np.bincount(task.groups[used], deviations)))
    # Any two rows score each other, which doubles the variance of the sum.
    chance = np.sqrt(2) * spread * stdtrit(len(used) - 1, 1 - SIGNIFICANCE)
    return bool(products.sum() > chance + 1e-9 * (roots @ roots))


def _without_copies(sample: Sample) -> np.ndarray:
    """The rows that count towards storing a term, as they do for a level."""
    numbers = [cells for cells, levels in zip(sample.table, sample.schema.levels) if not levels]
    rows = DistinctRows.of(sample.used, [*numbers, *sample.targets], sample.inputs)
    return rows.distinct if rows.copies else rows.used


def _without_rare_levels(sample: Sample, documents: Documents, counted: np.ndarray) -> Sample:
    """A level of fewer rows than a term needs would store rare words, unless it was asked for."""
    schema, column = sample.schema, documents.column
    if column in schema.left_out or documents.keeps_levels:
        return sample
    feature = int(schema.sources.searchsorted(column))
    levels, table, codes = list(schema.levels), sample.table.copy(), sample.table[feature]
    found, counts = np.unique(codes[counted], return_counts=True)
    common = found[(counts >= MIN_PRIVATE_ROWS) & ~np.isnan(found)]
    levels[feature] = tuple((levels[feature] or ())[int(code)] for code in common)
    table[feature] = np.where(np.isin(codes, common), common.searchsorted(codes), np.nan)
    code_of = schema.codes_by_spelling(column)
    spellings = tuple((i, s) for i, s in schema.spellings if i != column or code_of[s] in common)
    schema = replace(schema, levels=tuple(levels), spellings=spellings)
    return replace(sample, schema=schema, table=table)


def _with_text_features(sample: Sample, text: TextColumn, features: np.ndarray) -> Sample:
    """The sample with `features` (scores and length, rows) for the text's column.

    They replace the column's earlier scores, if any, and follow its category if that has a level.
    """
    schema, column, used = sample.schema, text.column, sample.used
    assert schema.ranges is not None
    start, end = (int(schema.sources.searchsorted(column, side)) for side in ("left", "right"))
    is_category = any(schema.levels[start:end])
    start += is_category
    table = np.vstack([sample.table[:start], features, sample.table[end:]])
    texts = {known.column: known for known in schema.texts}
    n_rows = max(texts.get(column, text).n_rows, len(used))
    texts[column] = replace(text, is_category=is_category, n_rows=n_rows)
    has_gaps = np.isnan(features[-1, used]).any()
    schema = replace(
        schema,
        levels=(*schema.levels[:start], *[None] * len(features), *schema.levels[end:]),
        left_out=np.setdiff1d(schema.left_out, column),
        idle=np.setdiff1d(schema.idle, column),
        complete=schema.complete if has_gaps else np.union1d(schema.complete, column),
        ranges=np.insert(schema.ranges, [start] * (len(table) - len(sample.table)), np.nan, axis=0),
        texts=tuple(texts.values()),
    )
    return replace(sample, schema=schema.widened(table[:, used]), table=table)
