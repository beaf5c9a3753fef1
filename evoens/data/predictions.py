"""Reading other models' predictions, for `blend`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evoens.data.cells import Column, as_number, as_numbers
from evoens.data.containers import as_array, header, series_of
from evoens.data.frames import Frame
from evoens.data.numerals import is_categorical
from evoens.data.sample import Sample
from evoens.data.schema import Schema
from evoens.data.targets import (
    MAX_CLASSES,
    Classes,
    Quantities,
    read_labels,
    read_quantities,
    read_weights,
)

_ROUNDING = 0.02  # How far probabilities that were rounded may be from a sum of 1.


@dataclass(frozen=True, eq=False)
class Layout:
    """The members' names, the shape of one row of a member, and the classes if there are any.

    `headers` are orders of column names: a frame with the same names is put into that order.
    """

    names: tuple[str, ...]
    row_shape: tuple[int, ...]
    classes: tuple[str, ...] = ()
    headers: tuple[tuple[str, ...], ...] = ()

    @property
    def n_outputs(self) -> int:
        """Classes, or numeric outputs."""
        return len(self.classes) or int(np.prod(self.row_shape))

    def read(self, members: Any, needed: Sequence[str]) -> list[np.ndarray]:
        """The needed members as (outputs, rows), with no prediction missing."""
        given = _named(members, self.names)
        if unknown := [name for name in given if name not in self.names]:
            raise ValueError(f"The member {unknown[0]!r} is not among {list(self.names)}.")
        if missing := [name for name in needed if name not in given]:
            raise ValueError(f"The blend needs the members {missing}, which were not given.")
        outputs = self.outputs({name: given[name] for name in needed})
        for name, values in zip(needed, outputs):
            if len(rows := np.flatnonzero(np.isnan(values).any(axis=0))):
                raise ValueError(f"The member {name!r} has no prediction (NaN) in row {rows[0]}.")
        return outputs

    def present(self, outputs: np.ndarray) -> np.ndarray:
        """Outputs (outputs, rows) in the shape that each member had."""
        one_of_two = len(self.classes) > np.prod(self.row_shape)
        shown = outputs[1:] if one_of_two else outputs
        return shown.T.reshape(-1, *self.row_shape)

    def outputs(self, given: Mapping[str, Any]) -> list[np.ndarray]:
        """Each member as (outputs, rows); NaN marks a missing prediction."""
        _check_row_order(given)
        outputs: list[np.ndarray] = []
        for name, member in given.items():
            values = _numbers(name, member)
            own = _header(header(member) or ())
            alike = [known for known in self.headers if sorted(known) == sorted(own)]
            if own and alike:
                values = values[:, [own.index(column) for column in alike[0]]]
            expected = (outputs[0].shape[1] if outputs else len(values), *self.row_shape)
            is_one_column = values.size == len(values) and values.size == np.prod(expected)
            if values.shape != expected and not is_one_column:
                raise ValueError(f"The member {name!r} has shape {values.shape}, not {expected}.")
            values = values.reshape(len(values), -1).T
            if len(values) < len(self.classes):
                values = np.vstack([1 - values, values])
            if self.classes:
                _check_probabilities(name, values)
            outputs.append(values)
        return outputs


def read_predictions(members: Any, y: Any, sample_weight: Any) -> tuple[Layout, np.ndarray, Sample]:
    """The layout, the members (members, outputs, rows), and a sample that has only targets.

    A row that any member has no prediction for gets the weight 0.
    """
    given, truth = _named(members), as_array(y, "y")
    arrays = {name: _numbers(name, member) for name, member in given.items()}
    name, first = next(iter(arrays.items()))
    if truth.ndim not in (1, 2) or len(first) != len(truth):
        raise ValueError(
            f"The member {name!r} has shape {first.shape}, but y has shape {truth.shape}. Both "
            "need one row per sample; in an array, members come first, so transpose it if need be."
        )
    n_rows, width = len(first), first[0].size
    target: Classes | Quantities
    if truth.size == n_rows and (width > 1 or _has_two_classes(truth, arrays.values())):
        labels = read_labels(truth.ravel(), n_rows)
        target = _classes(labels, max(width, 2), name)
        targets, classes = target.encode(labels), tuple(map(str, target.labels.tolist()))
    else:
        targets, classes = read_quantities(truth, n_rows).reshape(n_rows, -1).T, ()
        floor = np.where(targets.min(axis=1) < 0, -np.inf, 0.0)
        target = Quantities(np.zeros(width), np.ones(width), first.ndim == 1, floor)
        if len(targets) != width:
            raise ValueError(f"The member {name!r} has {width} outputs, but y has {len(targets)}.")
        _refuse_labels(targets, arrays.values())
    headers = map(_header, [classes, *(header(member) or () for member in given.values())])
    layout = Layout(tuple(given), first.shape[1:], classes, tuple(dict.fromkeys(headers)))
    outputs = np.array(layout.outputs(given))
    missing = np.isnan(outputs).any(axis=1)
    wanted = read_weights(sample_weight, n_rows)
    weights = wanted * ~missing.any(axis=0)
    if np.count_nonzero(weights) <= 0.1 * (~missing[:, wanted > 0]).sum(axis=1).max():
        raise ValueError(
            f"Only {np.count_nonzero(weights)} rows have a prediction from every member; "
            f"{layout.names[missing.sum(axis=1).argmax()]!r} has the fewest. Leave it out."
        )
    sample = Sample(Schema(None, ()), target, np.empty((0, n_rows)), targets, weights)
    return layout, outputs, sample


def _header(columns: Sequence[object]) -> tuple[str, ...]:
    """Names in which 1, 1.0 and True are the same."""
    names = list(map(str, columns))
    return tuple(name if as_number(name) is None else str(as_number(name)) for name in names)


def _refuse_labels(targets: np.ndarray, members: Iterable[np.ndarray]) -> None:
    """Raise if y has a few whole numbers, and the members predict nothing but those numbers."""
    values = np.unique(targets)
    are_labels = 1 < len(values) <= targets.size / 10 and not (values % 1).any()
    if are_labels and all((np.isin(member, values) | np.isnan(member)).all() for member in members):
        raise ValueError(
            "Every member holds class labels, whose mean is no class. Pass probabilities "
            "(rows, classes) from predict_proba, or the labels one-hot."
        )


def _named(members: Any, names: Sequence[str] = ()) -> dict[str, Any]:
    """Members by name. Those in an array take `names`, or else m0, m1, ..."""
    if isinstance(members, Mapping):
        named = {str(name): member for name, member in members.items()}
        if len(named) < len(members):
            raise ValueError(f"Two members have names that read the same: {list(members)}.")
    elif (labels := header(members)) is not None:
        Frame(members, "members")  # Only for its checks.
        named = dict(zip(map(str, labels), series_of(members)))
    elif isinstance(members, str) or not np.iterable(members):
        raise ValueError(f"members must be a dict, a data frame or an array; got {members!r}.")
    else:
        listed = list(members)
        if names and len(listed) != len(names):
            raise ValueError(
                f"An array must hold all {len(names)} members, members first; it has "
                f"{len(listed)}. A dict needs only those that are used."
            )
        named = dict(zip(names or (f"m{i}" for i in range(len(listed))), listed))
    if not named:
        raise ValueError("There are no members.")
    return named


def _numbers(name: str, member: Any) -> np.ndarray:
    label = f"The member {name!r}"
    array = as_array(member, label)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"{label} must be (rows,) or (rows, classes); its shape is {array.shape}.")
    values = as_numbers(array, label)
    if np.isinf(values).any():
        raise ValueError(f"{label} holds infinity in row {np.argwhere(np.isinf(values))[0, 0]}.")
    return values


def _has_two_classes(y: np.ndarray, members: Iterable[np.ndarray]) -> bool:
    """Whether vectors are the probabilities of the second of two classes, and not a regression."""
    column = Column("y", y.ravel())
    if y.dtype.kind == "b" or is_categorical(column):
        return True
    values = np.unique(column.numbers())
    are_probabilities = not any(((member < 0) | (member > 1)).any() for member in members)
    return len(values) == 2 and not (values % 1).any() and are_probabilities


def _classes(labels: np.ndarray, count: int, member: str) -> Classes:
    # The members' own models may have taken a stray spelling for a class.
    classes = Classes(np.unique(labels))
    if len(classes.labels) != count or count > MAX_CLASSES:
        classes = Classes.infer(labels)
    if len(classes.labels) == count:
        return classes
    if labels.dtype.kind in "iuf" and labels.min() == 0 and labels.max() < count:
        return Classes(np.arange(count))
    raise ValueError(
        f"y has {len(classes.labels)} classes, but the member {member!r} has probabilities for "
        f"{count}. Give one column for each class, in sorted order."
    )


def _check_probabilities(name: str, values: np.ndarray) -> None:
    rounding = _ROUNDING * len(values) ** 0.5
    wrong = (values < -1e-6).any(axis=0) | (abs(values.sum(axis=0) - 1) > rounding)
    if wrong.any():
        raise ValueError(
            f"The member {name!r} must hold probabilities, which lie in [0, 1] and sum to 1 over "
            f"the classes; row {wrong.argmax()} does not. Mark a row without any by NaN."
        )


def _check_row_order(given: Mapping[str, Any]) -> None:
    """Rows are matched by position, so pandas objects must not hold the same rows shuffled."""
    indexed = [(name, member.index) for name, member in given.items() if hasattr(member, "iloc")]
    for name, index in indexed[1:]:
        if not index.equals(indexed[0][1]) and set(index) == set(indexed[0][1]):
            raise ValueError(
                f"The member {name!r} has the index of {indexed[0][0]!r} in another order. Put "
                "the rows of all members and of y in one order."
            )
