"""The entry point for training data: from the user's X, y and weights to a `Sample`."""

from typing import Any

import numpy as np

from evoens.data.frames import Frame
from evoens.data.inference import Declared, infer_schema
from evoens.data.sample import Sample
from evoens.data.schema import Schema
from evoens.data.targets import Classes, Quantities, read_labels, read_quantities, read_weights


def read_sample(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    classify: bool = False,
    declared: Declared = Declared(),  # noqa: B008
) -> Sample:
    """Check and convert the user's rows, and decide what the columns of X and y hold."""
    frame = Frame(X)
    n_rows = frame.shape[0]
    y = read_labels(y, n_rows) if classify else read_quantities(y, n_rows)
    weights = read_weights(sample_weight, n_rows)
    target = Classes.infer(y) if classify else Quantities.infer(*_sorted_targets(y, weights))
    if isinstance(target, Classes) and len(target.labels) < 2:
        raise ValueError("y has 1 class, which is too few: a classifier needs two or more.")
    targets = target.encode(y)
    schema, table, documents, unstored = infer_schema(frame, declared, targets, weights)
    if schema.monotone and classify and len(targets) > 2:
        raise ValueError(
            f"monotonic_cst needs two classes or a regression, but y has {len(targets)} classes."
        )
    if not documents:  # Otherwise the warning waits until the fit has decided which texts to keep.
        unstored.warn(frame.names)
    return Sample(schema, target, table, targets, weights, documents, unstored)


def read_like(
    schema: Schema, target: Classes | Quantities, X: Any, y: Any, sample_weight: Any, owner: str
) -> Sample:
    """Check and convert further training rows, with the `schema` and `target` of an earlier fit.

    `owner` is the estimator's name, for errors.
    """
    frame = schema.frame(X, owner)
    n_rows = frame.shape[0]
    y = read_labels(y, n_rows) if isinstance(target, Classes) else read_quantities(y, n_rows)
    weights = read_weights(sample_weight, n_rows)
    table = schema.read(frame)
    return Sample(schema.widened(table[:, weights > 0]), target, table, target.encode(y), weights)


def _sorted_targets(y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct targets, sorted, and the total weight of each.

    A mean over these has the same rounding error in any order of the rows, so shuffling the rows
    does not change the model.
    """
    distinct, index = np.unique(y, axis=0 if y.ndim == 2 else None, return_inverse=True)
    return distinct, np.bincount(index.ravel(), weights)
