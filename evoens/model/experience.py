"""What a model has seen in training, and the cells that lie beyond it."""

from typing import Any

import numpy as np

from evoens.data.schema import Schema
from evoens.model.model import Model


def bounds(schema: Schema) -> np.ndarray:
    """The lowest and highest value of each column of numbers, as (columns, 2); else infinite."""
    ranges, result = _ranges(schema), np.tile([-np.inf, np.inf], (schema.n_columns, 1))
    others = [time.column for time in schema.times] + [text.column for text in schema.texts]
    numbers = ~np.isnan(ranges[:, 0]) & ~np.isin(schema.sources, others)
    result[schema.sources[numbers]] = ranges[numbers]
    return result


def outside(model: Model, X: Any, owner: str) -> np.ndarray:
    """(rows, columns): beyond the range, an unknown level, or missing where none ever was."""
    schema = model.schema
    features = np.unique(schema.sources, return_index=True)[1]  # A time's first is itself.
    # A text is judged by its length, and by its level if it is a category too.
    lengths = np.array([schema.features_of(text).stop - 1 for text in schema.texts], int)
    features = np.union1d(features[~schema.from_words[features]], lengths)
    columns = schema.sources[features]
    low, high = _ranges(schema)[features].T[:, :, None]
    complete = np.isin(columns, schema.complete)[:, None]
    coded = [at for at, feature in enumerate(features) if any(schema.levels[feature] or ())]
    frame = schema.frame(X, owner)
    result = np.zeros((frame.shape[0], schema.n_columns), bool)
    for rows, table in model.blocks(frame):
        cells = table[features]
        expected = complete.repeat(cells.shape[1], axis=1)
        for at, (_, column) in zip(coded, frame.columns(columns[coded], columns, rows)):
            texts, codes = column.distinct
            expected[at] |= np.array([text is not None for text in texts])[codes]
        for column, flags in zip(
            columns, (cells < low) | (cells > high) | expected & np.isnan(cells)
        ):
            result[rows, column] |= flags
    return result


def _ranges(schema: Schema) -> np.ndarray:
    if schema.ranges is None:
        raise AttributeError(
            "This model comes from a version 1 file, which does not hold the ranges of its "
            "columns. Fit it anew."
        )
    return schema.ranges
