"""The default background of `explain`: synthetic rows against which contributions are measured.

Each column has the distribution that it had in training, but is shuffled independently of the other
columns. So a model stores no real row.

A category's *levels* are its possible values, and a level's *code* is its position among them.
"""

import numpy as np
from numpy.random import Generator

from evoens.data.levels import MIN_DISTINCT
from evoens.data.sample import Sample
from evoens.data.schema import Schema
from evoens.data.times import DAY, TimeColumn
from evoens.runtime.blocks import MEMORY_CELLS

_MAX_ROWS = 64  # More quantiles would hardly change an explanation.
_CELLS = 1024  # The size of a background, in rows times columns. It sets an explanation's time.
_WINDOW = 4  # Each number is the mean of at least this many training cells, and so reveals none.


def background_size(n_columns: int) -> int:
    """The number of background rows: fewer for a wide table, but at least `MIN_DISTINCT`."""
    return int(np.clip(_CELLS // n_columns, MIN_DISTINCT, _MAX_ROWS))


def make_background(sample: Sample) -> np.ndarray:
    """The background as a table (features, rows): each column's evenly spaced quantiles, shuffled.

    A text column and a time column each give several features that must agree within a row, so
    those features are drawn together.
    """
    schema, rng = sample.schema, np.random.default_rng(0)
    size = background_size(schema.n_columns)
    table = sample.table[:, sample.some(max(MEMORY_CELLS // len(sample.table), _WINDOW * size))]
    # The rows of one group may all hold one person's value, so a mean must span several groups.
    window = max(_WINDOW, min(2 * sample.largest_group, table.shape[1] // MIN_DISTINCT))
    # First draw every feature alone. The loops then redraw the features of texts and times.
    coded = np.array([[levels is not None] for levels in schema.levels])
    background = _draw_quantiles(table, size, window, rng, coded)
    for text in schema.texts:
        # `words` is the slice of features that holds the text's scores and then its length.
        words, no_level = schema.features_of(text), np.ones(size, bool)
        features = table[words]
        if text.is_category:
            # A background row with a stored level gets the scores of that level's text. Other rows
            # get scores like those of the training rows whose level was too rare to store.
            code = words.start - 1  # The feature that holds the category's code.
            features, no_level = features[:, np.isnan(table[code])], np.isnan(background[code])
            by_level = text.scorer(schema.levels[code] or ())  # (scores + 1, levels)
            background[words, ~no_level] = by_level[:, background[code, ~no_level].astype(int)]
        background[words, no_level] = _typical_texts(features, int(no_level.sum()), window, rng)
    for time in schema.times:
        timed = schema.sources == time.column
        seconds = _seconds_of(time, table[timed])
        # The day and the time of day are averaged separately, because the mean of several morning
        # timestamps can fall at night.
        parts = [seconds // DAY, seconds % DAY] if time.holds_dates else [0 * seconds, seconds]
        days, rest = _draw_quantiles(np.array(parts), size, window, rng)
        # The two parts were shuffled separately. Fill in any missing time of day, so that only a
        # missing day makes a date missing. Seconds are rounded to whole microseconds.
        rest = np.where(np.isnan(rest), np.fmax.reduce(rest), rest.round(6))
        background[timed] = time.expand(days * DAY + rest)
    return background


def as_cells(schema: Schema, table: np.ndarray) -> np.ndarray:
    """Convert a table (features, rows) back to cells (rows, columns) as a user would write them.

    Codes become levels, and seconds become dates or durations. A missing level or time is None, and
    so is free text, which cannot be recovered from its scores.
    """
    numeric = not (schema.times or schema.texts) and all(levels is None for levels in schema.levels)
    cells = np.full((table.shape[1], schema.n_columns), np.nan, float if numeric else object)
    cells[:, schema.sources] = table.T
    cells[:, [text.column for text in schema.texts]] = None
    for column, levels, codes in zip(schema.sources, schema.levels, table):
        if levels is not None:
            # `fmax` turns a missing code into -1, which picks the None.
            cells[:, column] = np.array([*levels, None])[np.fmax(codes, -1).astype(int)]
    for time in schema.times:
        micros = (1e6 * _seconds_of(time, table[schema.sources == time.column])).round()
        cells[:, time.column] = micros.astype("M8[us]" if time.holds_dates else "m8[us]").tolist()
    return cells


def _typical_texts(features: np.ndarray, size: int, window: int, rng: Generator) -> np.ndarray:
    """`size` synthetic rows of one text column's features (scores and length, rows).

    Each synthetic row is the mean of a `window` of training rows with similar scores.
    """
    # Sort missing texts last, and the others by which score is highest, then by the first score.
    order = np.lexsort((features[0], features[:-1].argmax(axis=0), np.isnan(features[0])))
    return rng.permutation(_windows(features[:, order], size, window).mean(axis=2), axis=1)


def _seconds_of(time: TimeColumn, features: np.ndarray) -> np.ndarray:
    """A time column's seconds, from its first feature, which is in hours for a time of day."""
    return features[0] * (3600 if time.parts[0] == "hour" else 1)


def _draw_quantiles(
    table: np.ndarray, size: int, window: int, rng: Generator, coded: np.ndarray | bool = False
) -> np.ndarray:
    """Shuffled quantiles (features, size), each the mean of a `window` of neighbouring values.

    Whole numbers stay whole. A `coded` feature is a category, and takes a real code in place of a
    mean. Missing values sort last, so they keep their proportion.
    """
    ordered = np.sort(table, axis=1)
    near = _windows(ordered, size, window)
    # Averaging the differences from the first keeps equal values exact.
    means = near[..., 0] + ((near - near[..., :1]) / window).sum(axis=2)
    whole = ~(abs(ordered - ordered.round()) > 0).any(axis=1, keepdims=True)
    means = np.where(whole, means.round(), means)
    return rng.permuted(np.where(coded, near[..., window // 2], means), axis=1)


def _windows(ordered: np.ndarray, size: int, window: int) -> np.ndarray:
    """`size` evenly spaced windows of neighbouring rows, as (features, size, `window`).

    Two windows are either identical or disjoint. If they overlapped in part, the difference of
    their means would reveal a cell.
    """
    n_rows = ordered.shape[1]
    # The rows are cut into equal slices, and each window lies around the middle of one slice.
    if not (slices := min(n_rows // window, size)):
        return np.full((len(ordered), size, window), np.nan)
    middles = (np.arange(size) * slices // size + 0.5) * n_rows / slices
    return ordered[:, middles.astype(int)[:, None] + np.arange(window) - window // 2]
