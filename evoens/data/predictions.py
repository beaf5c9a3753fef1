"""Reading and checking the input of `blend`: other models' predictions, and the true y.

Each model's predictions are a *member*. Inside evoens, a member is an array (outputs, rows) with
one output for each class or numeric target.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evoens.data.cells import Column, as_number, as_numbers
from evoens.data.detection import is_categorical
from evoens.data.frames import Frame, as_array, header, series_of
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

_ROUNDING = 0.02  # Rounded probabilities may miss a sum of 1 by this times sqrt(classes).


@dataclass(frozen=True, eq=False)
class Layout:
    """How the members of a blend were given, so that later predictions are read in the same way.

    - `names`: the members' names.
    - `row_shape`: the shape of one row of a member; () if a member is a vector.
    - `classes`: the class labels as text; empty for a regression.
    - `headers`: known orders of column names. A member that is a data frame with one of these sets
      of names has its columns put into that order.
    """

    names: tuple[str, ...]
    row_shape: tuple[int, ...]
    classes: tuple[str, ...] = ()
    headers: tuple[tuple[str, ...], ...] = ()

    @property
    def n_outputs(self) -> int:
        return len(self.classes) or int(np.prod(self.row_shape))

    def read(self, members: Any, needed: Sequence[str]) -> list[np.ndarray]:
        """The `needed` members as arrays (outputs, rows). Raises if a prediction is missing."""
        given = _members_by_name(members, self.names)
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
        """Convert `outputs` (outputs, rows) to the shape in which the user gave each member."""
        # With two classes, a member may have held only the probability of the second.
        one_of_two = len(self.classes) > np.prod(self.row_shape)
        shown = outputs[1:] if one_of_two else outputs
        return shown.T.reshape(-1, *self.row_shape)

    def outputs(self, given: Mapping[str, Any]) -> list[np.ndarray]:
        """Each given member as a checked array (outputs, rows), with NaN for no prediction."""
        _check_row_order(given)
        outputs: list[np.ndarray] = []
        for name, member in given.items():
            values = _member_as_numbers(name, member)
            # `header` gives a data frame's column labels, and None for any other member.
            columns = _column_names(header(member) or ())
            orders = [known for known in self.headers if sorted(known) == sorted(columns)]
            if columns and orders:
                values = values[:, [columns.index(column) for column in orders[0]]]
            # All members need the rows of the first. The shapes (rows,) and (rows, 1) count alike.
            expected = (outputs[0].shape[1] if outputs else len(values), *self.row_shape)
            is_one_column = values.size == len(values) and values.size == np.prod(expected)
            if values.shape != expected and not is_one_column:
                raise ValueError(f"The member {name!r} has shape {values.shape}, not {expected}.")
            values = values.reshape(len(values), -1).T
            if len(values) < len(self.classes):  # Only the second of two classes was given.
                values = np.vstack([1 - values, values])
            if self.classes:
                _check_probabilities(name, values)
            outputs.append(values)
        return outputs


def read_predictions(members: Any, y: Any, sample_weight: Any) -> tuple[Layout, np.ndarray, Sample]:
    """Read the arguments of `blend`, and decide whether y holds classes or quantities.

    Returns the layout, the members as one array (members, outputs, rows), and a sample with targets
    and weights but no features. A row for which any member has no prediction gets the weight 0.
    """
    given, truth = _members_by_name(members), as_array(y, "y")
    arrays = {name: _member_as_numbers(name, member) for name, member in given.items()}
    name, first = next(iter(arrays.items()))
    if truth.ndim not in (1, 2) or len(first) != len(truth):
        raise ValueError(
            f"The member {name!r} has shape {first.shape}, but y has shape {truth.shape}. Both "
            "need one row per sample; in an array, members come first, so transpose it if need be."
        )
    n_rows, width = len(first), first[0].size
    target: Classes | Quantities
    # y holds classes if it is one column, and the members have several columns or are the
    # probabilities of one of two classes. Otherwise y holds quantities.
    if truth.size == n_rows and (width > 1 or _has_two_classes(truth, arrays.values())):
        labels = read_labels(truth.ravel(), n_rows)
        target = _infer_classes(labels, max(width, 2), name)
        targets, classes = target.encode(labels), tuple(map(str, target.labels.tolist()))
    else:
        targets, classes = read_quantities(truth, n_rows).reshape(n_rows, -1).T, ()
        # The targets are not scaled. An output that is never negative gets 0 as its lowest value.
        floor = np.where(targets.min(axis=1) < 0, -np.inf, 0.0)
        target = Quantities(np.zeros(width), np.ones(width), first.ndim == 1, floor)
        if len(targets) != width:
            raise ValueError(f"The member {name!r} has {width} outputs, but y has {len(targets)}.")
        _refuse_labels(targets, arrays.values())
    # The order of the classes comes first, so that it wins over a member's order of those names.
    headers = map(_column_names, [classes, *(header(member) or () for member in given.values())])
    layout = Layout(tuple(given), first.shape[1:], classes, tuple(dict.fromkeys(headers)))
    outputs = np.array(layout.outputs(given))
    missing = np.isnan(outputs).any(axis=1)  # (members, rows)
    given_weights = read_weights(sample_weight, n_rows)
    weights = given_weights * ~missing.any(axis=0)
    # Raise if the rows that all members predict are at most a tenth of the fullest member's rows.
    if np.count_nonzero(weights) <= 0.1 * (~missing[:, given_weights > 0]).sum(axis=1).max():
        raise ValueError(
            f"Only {np.count_nonzero(weights)} rows have a prediction from every member; "
            f"{layout.names[missing.sum(axis=1).argmax()]!r} has the fewest. Leave it out."
        )
    sample = Sample(Schema(None, ()), target, np.empty((0, n_rows)), targets, weights)
    return layout, outputs, sample


def _column_names(columns: Sequence[object]) -> tuple[str, ...]:
    """Column labels as text, written so that 1, 1.0 and True are the same name."""
    names = list(map(str, columns))
    return tuple(name if as_number(name) is None else str(as_number(name)) for name in names)


def _refuse_labels(targets: np.ndarray, members: Iterable[np.ndarray]) -> None:
    """Raise if y looks like class labels, and the members predict nothing but those labels. Labels
    are whole numbers that occur at least 10 times each on average."""
    values = np.unique(targets)
    are_labels = 1 < len(values) <= targets.size / 10 and not (values % 1).any()
    if are_labels and all((np.isin(member, values) | np.isnan(member)).all() for member in members):
        raise ValueError(
            "Every member holds class labels, whose mean is no class. Pass probabilities "
            "(rows, classes) from predict_proba, or the labels one-hot."
        )


def _members_by_name(members: Any, names: Sequence[str] = ()) -> dict[str, Any]:
    """The members as a dict by name. Members in an array take `names`, or else m0, m1, ..."""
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


def _member_as_numbers(name: str, member: Any) -> np.ndarray:
    """One member as a float64 vector or matrix, without infinity."""
    label = f"The member {name!r}"
    array = as_array(member, label)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"{label} must be (rows,) or (rows, classes); its shape is {array.shape}.")
    values = as_numbers(array, label)
    if np.isinf(values).any():
        raise ValueError(f"{label} holds infinity in row {np.argwhere(np.isinf(values))[0, 0]}.")
    return values


def _has_two_classes(y: np.ndarray, members: Iterable[np.ndarray]) -> bool:
    """Whether members that are vectors hold the second class's probability, and not a quantity."""
    column = Column("y", y.ravel())
    if y.dtype.kind == "b" or is_categorical(column):
        return True
    values = np.unique(column.numbers())
    are_probabilities = not any(((member < 0) | (member > 1)).any() for member in members)
    return len(values) == 2 and not (values % 1).any() and are_probabilities


def _infer_classes(labels: np.ndarray, count: int, member: str) -> Classes:
    """The classes of y, which must be as many as the `count` of probabilities in a member's row."""
    # Labels are first taken literally: the members' models may have made a class of a misspelling.
    classes = Classes(np.unique(labels))
    if len(classes.labels) != count or count > MAX_CLASSES:
        classes = Classes.infer(labels)
    if len(classes.labels) == count:
        return classes
    # Labels 0, 1, 2, ... say which column is theirs even if some class does not occur.
    if labels.dtype.kind in "iuf" and labels.min() == 0 and labels.max() < count:
        return Classes(np.arange(count))
    raise ValueError(
        f"y has {len(classes.labels)} classes, but the member {member!r} has probabilities for "
        f"{count}. Give one column for each class, in sorted order."
    )


def _check_probabilities(name: str, values: np.ndarray) -> None:
    """Raise unless each row of `values` (classes, rows) is NaN or, up to rounding, a probability
    distribution."""
    rounding = _ROUNDING * len(values) ** 0.5
    wrong = (values < -1e-6).any(axis=0) | (abs(values.sum(axis=0) - 1) > rounding)
    if wrong.any():
        raise ValueError(
            f"The member {name!r} must hold probabilities, which lie in [0, 1] and sum to 1 over "
            f"the classes; row {wrong.argmax()} does not. Mark a row without any by NaN."
        )


def _check_row_order(given: Mapping[str, Any]) -> None:
    """Raise if pandas members have the same index in different orders.

    Rows are matched by position, so such members would silently be mismatched.
    """
    indexed = [(name, member.index) for name, member in given.items() if hasattr(member, "iloc")]
    for name, index in indexed[1:]:
        if not index.equals(indexed[0][1]) and set(index) == set(indexed[0][1]):
            raise ValueError(
                f"The member {name!r} has the index of {indexed[0][0]!r} in another order. Put "
                "the rows of all members and of y in one order."
            )
