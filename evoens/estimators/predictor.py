"""The methods of every fitted model: predict, score, explain, save and export.

Estimators inherit these methods, and so does `Member`, which presents one predictor of an ensemble.
"""

import os
import sys
from dataclasses import replace
from inspect import signature
from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from evoens.data.targets import Classes, read_labels, read_quantities, read_weights
from evoens.estimators.summary import (
    backtest_lines,
    importance_table,
    member_table,
    remarks,
    sign_lines,
    word_lines,
)
from evoens.model.explanation import Explanation, explain
from evoens.model.interface import BaseMember
from evoens.model.io import export, files
from evoens.model.member import as_networks
from evoens.model.model import Model, bounds, outside
from evoens.model.results import ColumnReport, Result


class Predictor:
    """The base of every object that predicts with a `Model`. All fitted state is in `result_`."""

    result_: Result

    @property
    def model_(self) -> Model:
        """The fitted model as plain data."""
        return self._fitted.model

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row, or its predicted y."""
        outputs, target = self.model_(X, type(self).__name__), self.model_.target
        return target.labels[outputs.argmax(axis=1)] if isinstance(target, Classes) else outputs

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Accuracy for classes; otherwise R², averaged over the outputs."""
        predicted = self.predict(X)
        n_rows, weights = len(predicted), read_weights(sample_weight, len(predicted))
        if isinstance(target := self.model_.target, Classes):
            labels = read_labels(y, n_rows)
            codes = target.find(labels)  # An unknown label gets -1.
            if codes.max() < 0 and isinstance(labels[0], str) != isinstance(predicted[0], str):
                raise ValueError(f"y holds {labels[0]!r}, but classes are like {predicted[0]!r}.")
            return float(np.average(codes == target.find(predicted), weights=weights))
        truth = read_quantities(y, n_rows).reshape(n_rows, -1)
        predicted = predicted.reshape(n_rows, -1)
        if truth.shape != predicted.shape:
            raise ValueError(f"y has {truth.shape[1]} outputs, not {predicted.shape[1]}.")
        size = abs(truth).max(axis=0) + 1e-300  # Dividing by the size keeps the squares finite.
        truth, predicted = truth / size, predicted / size
        residual = weights @ (truth - predicted) ** 2
        total = weights @ (truth - np.average(truth, axis=0, weights=weights)) ** 2
        # As in scikit-learn, a constant y scores 1 if it is predicted exactly, and otherwise 0.
        return float(1 - np.divide(residual, total, out=np.sign(residual), where=total > 0).mean())

    def jacobian(self, X: Any) -> np.ndarray:
        """The derivatives of the predictions or probabilities for X, as (rows, outputs, columns).

        A derivative is per unit of its column, and per second for a time. It is 0 for a category, a
        text, a column that was left out and a missing cell.
        """
        return self.model_.jacobian(X, type(self).__name__)

    def outside(self, X: Any) -> np.ndarray:
        """Whether each cell of X is unlike the training cells, as (rows, columns): a number or time
        beyond its column's range, an unknown category, a text longer or shorter than any seen, or a
        missing cell in a column that had none."""
        return outside(self.model_, X, type(self).__name__)

    @property
    def bounds_(self) -> np.ndarray:
        """Each column's lowest and highest number in training, as (columns, 2), for an optimiser.

        The bounds are infinite for a column that is not read as numbers.
        """
        return bounds(self.model_.schema)

    def explain(self, X: Any, background: Any = None) -> Explanation:
        """Each column's contribution to the prediction, or the probabilities, of each row of X.

        The contributions are Shapley values against the rows of `background`. The default
        background is synthetic, and made from each column's quantiles in training.
        """
        default = self._fitted.columns.background
        return explain(self.model_, X, background, default, type(self).__name__)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share in the rise of the held-out error when columns are shuffled."""
        if (importances := self._fitted.columns.importances) is None:
            raise AttributeError(
                "This model has no feature_importances_. They are measured while fitting, but not "
                "for your own estimators on more than 500 columns, and files of version 1 hold "
                "none. Use sklearn.inspection.permutation_importance on rows of your own."
            )
        return importances

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `evoens.load` opens. A failed save leaves an older file whole."""
        # A file holds no code, so a user's subclass is saved as the class that it extends.
        kind = next(c for c in type(self).__mro__ if c.__module__.startswith("evoens."))
        parameters = {name: getattr(self, name) for name in signature(kind).parameters}
        files.write(path, kind.__name__, parameters, self._fitted)

    @overload
    def export(self, language: Literal["python", "c"], name: str = ...) -> str: ...

    @overload
    def export(
        self, language: Literal["onnx"], name: str = ..., coverage: float | None = ...
    ) -> bytes: ...

    @overload
    def export(self, language: str, name: str = ...) -> str | bytes: ...

    def export(
        self, language: str, name: str = "model", coverage: float | None = None
    ) -> str | bytes:
        """The model without evoens: source if `language` is "python" or "c", and bytes for "onnx".

        `name` starts the C symbols, and names the ONNX graph. That graph gives the ends of one
        interval: for `coverage`, or by default for 0.9 if the model supports it.
        """
        return export(self.model_, language, name, coverage)

    @property
    def n_features_in_(self) -> int:
        """The number of columns in X."""
        return self.model_.schema.n_columns

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns of X, if they had any."""
        if (names := self.model_.schema.names) is None:
            raise AttributeError("The columns of X had no names.")
        return np.array(names, dtype=object)

    def _remarks(self) -> list[str]:
        """Return the lines that end every summary: importances, words, backtests and caveats."""
        result = self._fitted
        lines = importance_table(result.model, result.columns.importances)
        lines += word_lines(result.model) + sign_lines(result.model.schema)
        if result.backtest:
            lines += backtest_lines(result.model, result.backtest)
        lines += remarks(result.discounted, result.cut_short)
        if result.why_no_backtest:
            lines.append(f"There are no backtests on later rows, since {result.why_no_backtest}.")
        return lines

    @property
    def _fitted(self) -> Result:
        if "result_" not in vars(self):
            sklearn_errors = sys.modules.get("sklearn.exceptions")
            error = sklearn_errors.NotFittedError if sklearn_errors else NotFittedError
            raise error(f"This {type(self).__name__} is not fitted yet: call fit first.")
        return self.result_


class Probabilistic(Predictor):
    """A predictor that can give class probabilities."""

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities (rows, classes), in the order of `classes_`."""
        _ = self.classes_  # Raises for the member of a regression.
        return self.model_(X, type(self).__name__)

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted."""
        if not isinstance(target := self.model_.target, Classes):
            raise AttributeError("A regression model has no classes: use predict.")
        return target.labels


class Member(Probabilistic):
    """One member of an ensemble, a pool or a Pareto front, as a separate model."""

    @classmethod
    def of(cls, result: Result, member: BaseMember) -> Self:
        """Wrap `member` as a model that reads X and decodes y as the model in `result` does."""
        alone, model, columns = cls(), result.model, result.columns
        single = Model(model.schema, model.target, (member,), imputer=model.imputer)
        alone.result_ = Result(
            model=replace(single, loss_name=model.loss_name),
            columns=ColumnReport(columns.background, columns.by_member.get(member.name)),
        )
        return alone

    @property
    def name(self) -> str:
        """The member's name in summaries and expressions."""
        return self.model_.members[0].name

    @property
    def loss(self) -> float:
        """The member's out-of-fold loss during the search."""
        return self.model_.members[0].loss

    @property
    def n_weights(self) -> int:
        """The number of weights and biases."""
        return self.model_.members[0].n_weights

    @property
    def hidden_layer_sizes(self) -> tuple[int, ...]:
        """The width of each hidden layer."""
        return as_networks(self.model_.members[0]).networks[0].sizes[1:-1]

    def summary(self) -> str:
        """The member's loss and shape, and the columns that matter most."""
        return "\n".join([*member_table(self.model_, self.model_.members), *self._remarks()])

    def __repr__(self) -> str:
        return f"<Member {self.name}: {self.model_.members[0].description}, loss {self.loss:.4g}>"


class NotFittedError(ValueError, AttributeError):
    """A model was used before `fit`. If scikit-learn is loaded, its error is raised instead."""
