"""Background rows for explanations: each column is distributed as in training, but independently
of the others, so that a model stores no real row."""

import numpy as np
from numpy.random import Generator

from evoens.data.levels import MIN_DISTINCT
from evoens.data.sample import Sample
from evoens.data.schema import Schema
from evoens.data.times import DAY, TimeColumn
from evoens.runtime.blocks import MEMORY_CELLS

_MAX_ROWS = 64  # More quantiles would hardly change an explanation.
_CELLS = 1024  # Between those limits, rows times columns, on which an explanation's time depends.
_POOLED = 4  # Each number is the mean of this many training cells, so that it reveals none.


def background_size(n_columns: int) -> int:
    """An explanation costs rows times columns, so a wide table gets fewer rows."""
    return int(np.clip(_CELLS // n_columns, MIN_DISTINCT, _MAX_ROWS))


def make_background(sample: Sample) -> np.ndarray:
    """A table (features, rows): each column's evenly spaced quantiles, shuffled separately."""
    schema, rng = sample.schema, np.random.default_rng(0)
    size = background_size(schema.n_columns)
    table = sample.table[:, sample.some(max(MEMORY_CELLS // len(sample.table), _POOLED * size))]
    coded = np.array([[levels is not None] for levels in schema.levels])
    background = _quantiles(table, size, rng, coded)
    for text in schema.texts:
        own, unnamed = schema.features_of(text), np.ones(size, bool)
        features = table[own]
        if text.is_category:  # A level has its own words, and other rows stand for the rare ones.
            code = own.start - 1
            features, unnamed = features[:, np.isnan(table[code])], np.isnan(background[code])
            by_level = text.scorer(schema.levels[code] or ())
            background[own, ~unnamed] = by_level[:, background[code, ~unnamed].astype(int)]
        background[own, unnamed] = _typical_texts(features, int(unnamed.sum()), rng)
    for time in schema.times:
        timed = schema.sources == time.column
        seconds = _seconds(time, table[timed])
        # Days and times of day are drawn apart: the mean of several mornings need not be one.
        parts = [seconds // DAY, seconds % DAY] if time.holds_dates else [0 * seconds, seconds]
        days, rest = _quantiles(np.array(parts), size, rng)
        rest = np.where(np.isnan(rest), np.fmax.reduce(rest), rest.round(6))
        background[timed] = time.expand(days * DAY + rest)
    return background


def as_cells(schema: Schema, table: np.ndarray) -> np.ndarray:
    """A table (features, rows) as a user would write it: (rows, columns), with None for a
    missing level or time, and for a text that is no level."""
    plain = not (schema.times or schema.texts) and all(levels is None for levels in schema.levels)
    cells = np.full((table.shape[1], schema.n_columns), np.nan, float if plain else object)
    cells[:, schema.sources] = table.T
    cells[:, [text.column for text in schema.texts]] = None
    for column, levels, codes in zip(schema.sources, schema.levels, table):
        if levels is not None:
            cells[:, column] = np.array([*levels, None])[np.fmax(codes, -1).astype(int)]
    for time in schema.times:
        ticks = (1e6 * _seconds(time, table[schema.sources == time.column])).round()
        cells[:, time.column] = ticks.astype("M8[us]" if time.holds_dates else "m8[us]").tolist()
    return cells


def _typical_texts(features: np.ndarray, size: int, rng: Generator) -> np.ndarray:
    """A text's features belong together, so each is a mean of rows with like scores."""
    order = np.lexsort((features[0], features[:-1].argmax(axis=0), np.isnan(features[0])))
    return rng.permutation(_pooled(features[:, order], size).mean(axis=2), axis=1)


def _seconds(time: TimeColumn, features: np.ndarray) -> np.ndarray:
    return features[0] * (3600 if time.parts[0] == "hour" else 1)


def _quantiles(
    table: np.ndarray, size: int, rng: Generator, coded: np.ndarray | bool = False
) -> np.ndarray:
    """`size` shuffled quantiles of each feature, each the mean of `_POOLED` neighbouring values.

    Whole numbers stay whole, and `coded` features keep real codes. Missing values sort last, so
    they keep their proportion.
    """
    ordered = np.sort(table, axis=1)
    near = _pooled(ordered, size)
    # Averaging the differences from the first keeps equal values exact.
    means = near[..., 0] + ((near - near[..., :1]) / _POOLED).sum(axis=2)
    whole = ~(abs(ordered - ordered.round()) > 0).any(axis=1, keepdims=True)
    means = np.where(whole, means.round(), means)
    return rng.permuted(np.where(coded, near[..., _POOLED // 2], means), axis=1)


def _pooled(ordered: np.ndarray, size: int) -> np.ndarray:
    """Evenly spaced groups of neighbouring rows, as (features, size, `_POOLED`).

    They never overlap in part, or a difference of means would reveal a cell.
    """
    n_rows = ordered.shape[1]
    if not (slices := min(n_rows // _POOLED, size)):
        return np.full((len(ordered), size, _POOLED), np.nan)
    middles = (np.arange(size) * slices // size + 0.5) * n_rows / slices
    return ordered[:, middles.astype(int)[:, None] + np.arange(_POOLED) - _POOLED // 2]
