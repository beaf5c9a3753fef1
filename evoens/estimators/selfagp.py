"""SelfAGP: genetic programming designs the networks, for low error and few connections."""

from dataclasses import dataclass
from typing import Any, Self

from evoens.estimators.base import Classifier, Ensemble, Regressor
from evoens.estimators.documenting import documented
from evoens.estimators.predictor import Member
from evoens.estimators.summary import member_table
from evoens.model.mix import Mix
from evoens.options import SelfAGPOptions


@dataclass(eq=False, repr=False, kw_only=True)
class SelfAGP(Ensemble, SelfAGPOptions):
    """What `SelfAGPRegressor` and `SelfAGPClassifier` share."""

    _algorithm = "evoens.selfagp.algorithm"

    @classmethod
    def paper(cls, n_members: int = 5, **parameters: Any) -> Self:
        """The settings of Loseva (2016), for `n_members` members. Any other `parameters` replace
        them. Its scheme, ED2, weighs the members by their errors on the nearest training row, and
        so keeps training inputs in the model."""
        paper: dict[str, Any] = {
            "scheme": "ED2",
            "n_runs": 2,
            "population_size": 24,
            "generations": 10,
            "operators": "paper",
            "self_adjusting": "paper",
            "inherit": False,
            "race": False,
            "breed_from_front": False,
            "member_selection": "vega",  # Schaffer's vector-evaluated genetic algorithm.
            "cv": None,
            "regularization": 0.0,
            "max_iter": 20,
            "refit": False,
            "time": False,
        }
        return cls(n_members=n_members, **paper | parameters)

    @property
    def pareto_front_(self) -> list[Member]:
        """The networks that no other beats on both loss and size, smallest first."""
        return [Member.of(self.result_, member) for member in self._fitted.front]

    @property
    def n_trained_(self) -> int:
        """The networks that were tried."""
        return self._fitted.n_trained

    @property
    def n_iter_(self) -> int:
        """The generations that were run."""
        return len(self.history_["loss"])

    def summary(self) -> str:
        """Members, the Pareto front, and whether the model holds training rows."""
        model, combiner = self.model_, self.model_.combiner
        how = "the mean of their outputs. The model holds no training rows"
        if not isinstance(combiner, Mix):
            what = "inputs" if combiner.targets is None else "inputs and targets"
            rows = f"{len(combiner.points):,} training rows"
            how = f"{combiner.scheme}. The model holds the {what} of {rows}"
        return "\n".join(
            [
                f"{type(self).__name__}: {len(model.members)} of {self.n_trained_} "
                f"architectures, combined by {how}.",
                *member_table(model, model.members),
                "Pareto front:",
                *member_table(model, self._fitted.front),
                *self._loss_table("Losses on the rows that steered the search:"),
            ]
        )


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class SelfAGPRegressor(SelfAGP, Regressor):
    """An ensemble of evolved network architectures for numeric targets.

    `pareto_front_` trades loss against size. With `scheme="ED2"` or `"ED1"`, as in `paper()`, the
    model holds training rows.
    """


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class SelfAGPClassifier(SelfAGP, Classifier):
    """An ensemble of evolved network architectures for classes.

    `pareto_front_` trades loss against size. With `scheme="ED2"` or `"ED1"`, as in `paper()`, the
    model holds training rows.
    """
