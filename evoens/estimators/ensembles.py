"""The ensemble estimators, GEMS and SelfAGP. `evoens.gems` and `evoens.selfagp` run the searches.

The base classes' `fit` imports the module that `_algorithm` names, and calls its `fit`. `_fitted`
is the result, and `@documented` adds the parameters from `options.py` to a class's docstring.
"""

from dataclasses import dataclass
from typing import Any, Self, cast

from evoens.estimators.base import Classifier, Ensemble, Regressor
from evoens.estimators.conventions import documented
from evoens.estimators.predictor import Member
from evoens.estimators.summary import member_table, table
from evoens.model.member import BaggedMember
from evoens.model.mix import Mix
from evoens.options import GEMSOptions, SelfAGPOptions


class EvolvedFeature(str):
    """The formula of an evolved feature. `gain` is its R² on held-out residuals."""

    gain: float

    def __new__(cls, text: str, gain: float = 0.0) -> Self:
        feature = super().__new__(cls, text)
        feature.gain = gain
        return feature


@dataclass(eq=False, repr=False, kw_only=True)
class GEMS(Ensemble, GEMSOptions):
    """What `GEMSRegressor` and `GEMSClassifier` share."""

    _algorithm = "evoens.gems.algorithm"

    @property
    def weights_(self) -> dict[str, float]:
        """Each member's share of the prediction, by name. The shares sum to 1."""
        return dict(zip((m.name for m in self.model_.members), self._mix.shares.tolist()))

    @property
    def expression_(self) -> str:
        """The evolved tree, as text. The weights in the tree are divided by their sum."""
        return self._mix.expression

    @property
    def evolved_features_(self) -> list[EvolvedFeature]:
        """The features that the members read besides your columns, as text.

        Each also has a `gain`: its R² for the pool's residuals, on rows that the search never saw.
        """
        for member in self.model_.members:
            if isinstance(member, BaggedMember) and member.evolved:
                return list(map(EvolvedFeature, member.evolved.texts, member.evolved.gains))
        return []

    @property
    def pool_size_(self) -> int:
        """The number of members that the tree could choose from."""
        return self._fitted.pool_size

    @property
    def pool_(self) -> list[Member]:
        """Every member of the pool, if `keep_pool` was set."""
        if not (pool := self._fitted.pool):
            raise AttributeError("pool_ needs keep_pool=True; otherwise only members_ are kept.")
        return [Member.of(self.result_, member) for member in pool]

    def summary(self) -> str:
        """Members, their shares and losses, and the expression."""
        model = self.model_
        lines = [
            f"{type(self).__name__}: {len(model.members)} of {self.pool_size_} members, "
            f"{sum(member.n_weights for member in model.members):,} weights",
            *member_table(model, model.members, self._mix.shares),
            *_feature_table(self.evolved_features_),
            f"Expression, whose weights are divided by their sum: {self.expression_}",
        ]
        return "\n".join(lines + self._loss_table("Losses on the rows that chose the tree:"))

    @property
    def _mix(self) -> Mix:
        return cast(Mix, self.model_.combiner)


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class GEMSRegressor(GEMS, Regressor):
    """An evolved ensemble of networks for numeric targets.

    A pool of different networks is cross-fitted, and genetic programming combines a few of them on
    their out-of-fold errors.
    """


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class GEMSClassifier(GEMS, Classifier):
    """An evolved ensemble of networks for classes.

    A pool of different networks is cross-fitted, and genetic programming combines a few of them on
    their out-of-fold probabilities.
    """

    @classmethod
    def paper(cls, n_networks: int = 20, **parameters: Any) -> Self:
        """The settings of Johansson, Löfström, König and Niklasson (2006), for a pool of
        `n_networks`. Any other `parameters` replace them."""
        paper: dict[str, Any] = {
            "pool": "paper",
            "cv": 0.25,  # With the next line, rows go 5:1:2 to training, stopping and selection.
            "validation_fraction": 1 / 6,
            "fitness_weights": (1, 3),  # A selection row counts as much as 3 training rows.
            "refit": False,
            "time": False,
            "evolve_features": False,
            "metric": "accuracy",
            "population_size": 500,
            "generations": 500,
            "patience": None,
            "size_penalty": 0.01,
            "member_penalty": 0.0,
            "initial_depth": 8,
            "crossover_rate": 0.8,
            "mutation_rate": 0.001,
            "subtree_mutation_rate": 0.0,
        }
        return cls(n_networks=n_networks, **paper | parameters)


@dataclass(eq=False, repr=False, kw_only=True)
class SelfAGP(Ensemble, SelfAGPOptions):
    """What `SelfAGPRegressor` and `SelfAGPClassifier` share."""

    _algorithm = "evoens.selfagp.algorithm"

    @classmethod
    def paper(cls, n_members: int = 5, **parameters: Any) -> Self:
        """The settings of Loseva (2016), for `n_members` members. Any other `parameters` replace
        them. The paper's scheme, ED2, picks the member with the smallest error on the nearest
        training row, and so keeps training inputs in the model."""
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
        """The number of networks that were tried."""
        return self._fitted.n_trained

    @property
    def n_iter_(self) -> int:
        """The number of generations that were run."""
        return len(self.history_["loss"])

    def summary(self) -> str:
        """Members, the Pareto front, and whether the model holds training rows."""
        model, combiner = self.model_, self.model_.combiner
        how = "the mean of their outputs. The model holds no training rows"
        if not isinstance(combiner, Mix):  # The nearest training row picks a member.
            what = "inputs" if combiner.targets is None else "inputs and targets"
            rows = f"{len(combiner.points):,} training rows"
            how = f"{combiner.scheme}. The model holds the {what} of {rows}"
        lines = [
            f"{type(self).__name__}: {len(model.members)} of {self.n_trained_} "
            f"architectures, combined by {how}.",
            *member_table(model, model.members),
            "Pareto front:",
            *member_table(model, self._fitted.front),
        ]
        return "\n".join(lines + self._loss_table("Losses on the rows that steered the search:"))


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


def _feature_table(features: list[EvolvedFeature]) -> list[str]:
    title = "Evolved features, and the share of the residuals that each explains on unseen rows:"
    lines = [title, *table(("feature", "gain"), [(f, f"{f.gain:.1%}") for f in features])]
    if any(" & " in feature for feature in features):
        lines.append("  (a & b has one level for each combination.)")
    return lines if features else []
