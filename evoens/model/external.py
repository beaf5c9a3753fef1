"""Members that are not plain data: the user's own estimators, and other learners' models."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from evoens.data.targets import Classes, Quantities
from evoens.model.interface import BaseMember, counted_copies
from evoens.operations import Table, Value


@contextmanager
def blamed(name: str) -> Iterator[None]:
    """Whatever fails inside is that external estimator's doing."""
    try:
        yield
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"The estimator {name!r} failed with {cause}") from error


@dataclass(frozen=True, eq=False)
class ExternalModel:
    """A fitted estimator of the user's. `empty_table` is its training table without the rows."""

    name: str
    estimator: Any
    target: Classes | Quantities
    empty_table: Any

    def __call__(self, X: Any) -> np.ndarray:
        """Outputs (outputs, rows) for a table of the same kind as `empty_table`."""
        with blamed(self.name):
            if isinstance(self.target, Quantities):
                outputs = self.target.encode(np.asarray(self.estimator.predict(X), float))
            elif hasattr(self.estimator, "predict_proba"):
                # A fold may lack a rare class, so its classes are mapped to ours, one-hot.
                classes = np.asarray(getattr(self.estimator, "classes_", self.target.labels))
                chances = np.asarray(self.estimator.predict_proba(X), float)
                outputs = self.target.encode(classes) @ chances.T
            else:
                outputs = self.target.encode(np.ravel(self.estimator.predict(X)))
            if outputs.shape[1] != (X.shape[0] if hasattr(X, "shape") else len(X)):
                raise ValueError(f"it made {outputs.shape[1]} predictions, not one for each row.")
            if not np.isfinite(outputs).all():
                raise ValueError("it predicted NaN or infinity.")
        return outputs


@dataclass(frozen=True, eq=False)
class OpaqueMember(BaseMember):
    """The mean of models that are code. It pickles, but cannot be saved or exported."""

    models: tuple[Callable[[Any], np.ndarray], ...]
    name: str = "member"
    loss: float = float("nan")

    @property
    def is_plain(self) -> bool:
        return False

    @property
    def is_external(self) -> bool:
        return isinstance(self.models[0], ExternalModel)

    @property
    def description(self) -> str:
        kind = type(getattr(self.models[0], "estimator", self.models[0])).__name__
        return counted_copies(len(self.models), kind)

    def operations(self, table: Table) -> Value:
        self.refuse()

    def refuse(self) -> NoReturn:
        """Raise the error for anything that needs operations."""
        raise ValueError(
            f"The member {self.name!r} is your own estimator, which is code: it cannot be saved, "
            "exported or differentiated. Pickle the model, or fit without it."
        )

    def outputs(self, table: Any) -> np.ndarray:
        return np.mean([model(table) for model in self.models], axis=0)
