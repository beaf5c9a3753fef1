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
    columns, features = np.unique(schema.sources, return_index=True)  # A time's first is itself.
    for text in schema.texts:  # Any text has a length, while its level may be unknown.
        features[columns == text.column] = schema.features_of(text).stop - 1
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
        result[rows, columns] = ((cells < low) | (cells > high) | expected & np.isnan(cells)).T
    return result


def _ranges(schema: Schema) -> np.ndarray:
    if schema.ranges is None:
        raise AttributeError(
            "This model comes from a version 1 file, which does not hold the ranges of its "
            "columns. Fit it anew."
        )
    return schema.ranges
