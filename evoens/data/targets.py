"""Reading y, `sample_weight` and `groups`, and converting y to and from networks' targets.

A function's argument `label` is the name, such as "y", by which errors call the data.
"""

import sys
from dataclasses import dataclass, field, replace
from numbers import Number
from typing import Any

import numpy as np

from evoens.data.cells import Column, as_numbers
from evoens.data.frames import as_array
from evoens.data.levels import folded, tidy, usual_spellings, warn_of_spellings
from evoens.parameters import warn

MAX_CLASSES = 200
ROUNDING = 1e-4
"""A difference in y below this share of y's size may be no more than rounding errors."""


@dataclass(frozen=True, eq=False)
class Classes:
    """The sorted class labels of a classifier. Networks see a label as a one-hot vector."""

    labels: np.ndarray

    @classmethod
    def infer(cls, labels: np.ndarray) -> "Classes":
        """The classes in `labels` from `read_labels`. A rare misspelling joins its usual label."""
        found, counts = np.unique(labels, return_counts=True)
        if isinstance(found[0], str):
            # `usual` maps each label, in order, to the spelling that stands for it.
            usual = usual_spellings(dict(zip(found.tolist(), counts.tolist())))
            found = found[[label == spelling for label, spelling in usual.items()]]
            warn_of_spellings("y", usual)
        if len(found) > MAX_CLASSES:
            raise ValueError(
                f"y has {len(found):,} classes, and the limit is {MAX_CLASSES}. Merge the rare "
                "ones, or use a regressor if y is a quantity."
            )
        return cls(found)

    def plain(self) -> "Classes":
        """These classes, as text if a file cannot hold their labels, such as pandas intervals."""
        kinds = str | bytes | int | float | np.number | np.bool_
        if self.labels.dtype != object or all(isinstance(label, kinds) for label in self.labels):
            return self
        return Classes(np.array([str(label) for label in self.labels], object))

    def find(self, labels: np.ndarray) -> np.ndarray:
        """The position of each label among the classes, in any spelling; -1 for an unknown one."""
        known, given = self.labels.tolist(), labels.tolist()
        found = {label: code for code, label in enumerate(known)}
        for label in set(given) - found.keys():
            text = str(label)
            # `tidy` drops stray spaces, and `folded` also ignores case. A tidy match is preferred.
            alike = [k for k, name in enumerate(known) if tidy(str(name)) == tidy(text)]
            alike += [k for k, name in enumerate(known) if folded(str(name)) == folded(text)]
            found[label] = alike[0] if alike else -1
        return np.array([found[label] for label in given], np.intp)

    def encode(self, labels: np.ndarray) -> np.ndarray:
        """One-hot targets, (classes, rows). Raises for an unknown label."""
        codes = self.find(labels)
        if codes.min() < 0:
            label = labels.tolist()[codes.argmin()]
            raise ValueError(f"The label {label!r} is not among {self.labels.tolist()}.")
        return (np.arange(len(self.labels))[:, None] == codes).astype(np.float64)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Convert `outputs` (classes, rows) to probabilities (rows, classes) with the same arg-max.

        Softmax outputs are probabilities already. Other outputs are shifted until none is negative,
        and scaled to a sum of 1.
        """
        return self.restore(outputs).T

    def restore(self, outputs: Any) -> Any:
        """As `decode`, but in the shape of `outputs`, which may be an array or operations.

        Operations are a symbolic array, which records this arithmetic for the model's exports.
        """
        raised = outputs + np.maximum((-outputs).max(axis=0), 0.0) + 1e-300  # Never a sum of 0.
        return raised / raised.sum(axis=0)

    def for_metrics(self, outputs: np.ndarray) -> np.ndarray:
        """Probabilities as scikit-learn's metrics take them: for two classes, only the second."""
        return self.decode(outputs)[:, 1] if len(self.labels) == 2 else self.decode(outputs)


@dataclass(frozen=True, eq=False)
class Quantities:
    """The scaling of a regressor's targets. Networks see (y - `centre`) / `scale`.

    `flat` means that y was a vector. `floor` is each output's lowest prediction, 0 or minus
    infinity. During a fit it is 0 wherever y was never negative; `floored_where_useful` then
    decides whether the model keeps that floor.
    """

    centre: np.ndarray
    scale: np.ndarray
    flat: bool
    floor: np.ndarray = field(default_factory=lambda: np.full(1, -np.inf))

    @classmethod
    def infer(cls, values: np.ndarray, weights: np.ndarray) -> "Quantities":
        """The weighted scaling of y. A constant output has scale 0, and so stays constant."""
        columns = values.reshape(len(values), -1)
        used = columns[weights > 0]
        size = np.abs(used).max(axis=0) + 1e-300  # A divisor that keeps the squares finite.
        # Subtracting the first row makes the variance of a constant output exactly zero.
        shifted = used / size - used[0] / size
        mean = np.average(shifted, axis=0, weights=weights[weights > 0])
        variance = np.average((shifted - mean) ** 2, axis=0, weights=weights[weights > 0])
        floor = np.where(used.min(axis=0) < 0, -np.inf, 0.0)
        return cls(used[0] + mean * size, np.sqrt(variance) * size, values.ndim == 1, floor)

    def floored_where_useful(self, outputs: np.ndarray) -> "Quantities":
        """Keep a floor only where it lowers the loss of the held-out `outputs` (outputs, rows).

        An output with a floor has no negative targets, so the floor helps whenever a prediction is
        below zero by more than rounding errors.
        """
        # For each output, how far its lowest prediction, in y's units, lies below the floor.
        below = self.floor - (outputs.T * self.scale + self.centre).min(axis=0)
        return replace(self, floor=np.where(below > ROUNDING * self.scale, self.floor, -np.inf))

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Standardised targets, (outputs, rows)."""
        columns = values.reshape(len(values), -1)
        if columns.shape[1] != len(self.centre):
            raise ValueError(f"y has {columns.shape[1]} outputs, not {len(self.centre)}.")
        return ((columns - self.centre) / np.where(self.scale > 0, self.scale, 1.0)).T

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Predictions in the units and shape of y, from `outputs` (outputs, rows)."""
        return self.restore(outputs)[0] if self.flat else self.restore(outputs).T

    def restore(self, outputs: Any) -> Any:
        """As `decode`, but in the shape of `outputs`, which may be an array or operations."""
        y = outputs * self.scale[:, None] + self.centre[:, None]
        return np.maximum(y, self.floor[:, None]) if np.isfinite(self.floor).any() else y

    for_metrics = decode


def read_quantities(y: Any, n_rows: int, label: str = "y") -> np.ndarray:
    """`y` as finite float64, a vector or (rows, outputs)."""
    values = as_numbers(_one_per_row(y, n_rows, label), label)
    _refuse_missing(~np.isfinite(values.reshape(n_rows, -1)).all(axis=1), label)
    return values


def read_labels(y: Any, n_rows: int, label: str = "y") -> np.ndarray:
    """`y` as a vector of labels of one kind, none of them missing."""
    labels = _one_per_row(y, n_rows, label)
    if labels.ndim == 2:
        if labels.shape[1] > 1:
            raise ValueError(
                f"{label} must hold one label per row, but its shape is {labels.shape}. For "
                f"one-hot rows, pass {label}.argmax(axis=1)."
            )
        warn_of_column_vector(label)
        labels = labels[:, 0]
    if labels.dtype.kind not in "biuf":
        # `texts` has the distinct cells, with None for a missing one, and `codes` each row's index.
        texts, codes = Column(label, labels).distinct
        _refuse_missing(np.array([text is None for text in texts])[codes], label)
        is_text = {isinstance(cell, str | bytes) for cell in set(labels.tolist())}
        if len(is_text) > 1:
            raise ValueError(f"Unknown label type: {label} mixes text and numbers.")
        if is_text == {False} and isinstance(labels[0], Number | np.generic):
            # Numbers that were held as objects get a numeric dtype.
            labels = np.array(labels.tolist())
    if labels.dtype.kind == "f":
        _refuse_missing(~np.isfinite(labels), label)
        if (labels % 1).any():
            raise ValueError(
                f"Unknown label type: {label} is continuous, with values such as "
                f"{labels[labels % 1 > 0][0]}. Use a regressor, or turn the labels into text."
            )
    return labels


def warn_of_column_vector(label: str = "y") -> None:
    """Warn that y is a column and not a vector, with scikit-learn's words and warning class."""
    known = sys.modules.get("sklearn.exceptions")
    message = f"A column-vector {label} was passed when a 1d array was expected."
    warn(message, known.DataConversionWarning if known else UserWarning)


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Checked row weights, rescaled, since only their ratios count.

    If all weights are whole multiples of the smallest, they become whole numbers, whose sums are
    exactly those of repeated rows.
    """
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = read_quantities(sample_weight, n_rows, "sample_weight")
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must be a vector, but its shape is {weights.shape}.")
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative in row {weights.argmin()}.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero; at least one weight must be above zero.")
    weights = weights / weights.max()
    smallest = weights[weights > 0].min()
    # The multiples must be below 10,000, and whole to within an absolute tolerance of 1e-9.
    if smallest > 1e-4 and np.allclose(weights / smallest, np.round(weights / smallest), 0, 1e-9):
        return np.round(weights / smallest)
    return weights / weights[weights > 0].mean()


def _one_per_row(data: Any, n_rows: int, label: str) -> np.ndarray:
    if data is None:
        raise ValueError(f"fit requires {label} to be passed, but the target {label} is None.")
    array = as_array(data, label)
    if array.ndim not in (1, 2) or len(array) != n_rows or not array.size:
        raise ValueError(
            f"X has {n_rows} rows, but {label} has shape {array.shape}. Both need one row per "
            "sample; transpose them if samples are in columns, as in MATLAB."
        )
    return array


def _refuse_missing(bad: np.ndarray, label: str) -> None:
    if bad.any():
        raise ValueError(
            f"{label} holds NaN, infinity or an empty cell in row {bad.argmax()} "
            f"({bad.sum()} rows in all). Drop those rows."
        )


def read_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """A whole number for each row's group."""
    if groups is None:
        return None
    array = as_array(groups, "groups")
    if array.shape != (n_rows,):
        raise ValueError(f"X has {n_rows} rows, but groups has shape {array.shape}.")
    if array.dtype.kind in "mM":
        array = array.astype(str)
    # `texts` has the distinct cells as text, None if missing, and `codes` each row's index in it.
    texts, codes = Column("groups", array, declared_categorical=True).distinct
    if None in texts:
        raise ValueError(f"groups has no value in row {np.argmax(codes == texts.index(None))}.")
    return np.unique(np.array(texts), return_inverse=True)[1][codes]
