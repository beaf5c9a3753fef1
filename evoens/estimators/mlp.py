"""`MLPRegressor` and `MLPClassifier`: estimators of one dense network. `evoens.mlp` trains it."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from evoens.data.reading import read_like, read_sample
from evoens.estimators.base import Classifier, NetworkEstimator, Regressor
from evoens.estimators.conventions import documented
from evoens.model.member import as_networks
from evoens.options import MLPOptions, OutputOptions
from evoens.parameters import generator


@dataclass(eq=False, repr=False)
class MLP(NetworkEstimator, MLPOptions):
    """What `MLPRegressor` and `MLPClassifier` share."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: ArrayLike | None = None,
        executor: Executor | None = None,
    ) -> Self:
        """Fit to a table X and its targets y.

        `X_val`, `y_val` and `sample_weight_val`, or else a `validation_fraction`, stop training
        early, and the best weights are restored. Only the ratios of `sample_weight` count. Internal
        splits keep the rows of each of the `groups` together. An `executor` runs the folds and the
        restarts.
        """
        from evoens.mlp import algorithm
        from evoens.mlp.warm_start import kept_imputer, read_new_rows
        from evoens.stacking.task import FitArguments, Task
        from evoens.stacking.transforms.imputation import fill_blanks
        from evoens.stacking.transforms.text import add_text_features

        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        with self._run(executor) as run:
            earlier = self._fitted if self.warm_start and self.__sklearn_is_fitted__() else None
            # `declared` has the parameters about particular columns, such as `categorical`.
            # `rescale` is false if y must keep the centre and scale of the earlier fit.
            owner, declared, validation, rescale = type(self).__name__, self._declared, None, True
            arguments, classify = (
                FitArguments(X, y, sample_weight, groups),
                isinstance(self, Classifier),
            )
            if earlier:  # A warm start reads X and y as the earlier fit did.
                sample, rescale = read_new_rows(earlier.model, arguments, declared, owner)
            else:
                sample = read_sample(X, y, sample_weight, classify, declared, groups)
            task = Task.of(arguments, sample, self, rescale=rescale)
            del sample  # The task has a sorted copy, so free the memory.
            # Free text becomes numeric scores, learned anew on a warm start. The MLP has no folds
            # yet, so this step makes its own, by which each row is scored out of fold.
            task = add_text_features(task, folds=[], run=run)
            task = fill_blanks(task, kept=kept_imputer(earlier.model, task) if earlier else None)
            if X_val is not None:
                schema, target = task.sample.schema, task.sample.target
                try:
                    validation = read_like(schema, target, X_val, y_val, sample_weight_val, owner)
                except ValueError as error:
                    raise ValueError(f"In X_val and y_val: {error}") from None
            rng = generator(self.random_state)
            result = algorithm.fit(task, validation, self, earlier, run, rng)
        self.result_ = result
        return self

    @property
    def hidden_layer_sizes_(self) -> tuple[int, ...]:
        """The width of each hidden layer."""
        # A member may hold a network for each fold, but an MLP's has only one.
        return as_networks(self.model_.members[0]).networks[0].sizes[1:-1]

    @property
    def n_iter_(self) -> int:
        """The number of steps in `history_`, including the steps before a warm start."""
        return len(self.history_["loss"])

    @property
    def best_iter_(self) -> int:
        """The step, counted from 1, whose weights were kept: the last, or with validation rows
        the best. It is 0 if no step beat the weights that training began with."""
        return self._fitted.best_step

    @property
    def stop_reason_(self) -> str:
        """Why training ended."""
        return self._fitted.stop_reason

    @property
    def effective_parameters_(self) -> float:
        """How many of the weights the data determines."""
        return self._fitted.effective_parameters

    @property
    def relevance_(self) -> np.ndarray:
        """Each column's share of the outputs' root-mean-square slope, with columns standardised."""
        return self._fitted.relevance

    def summary(self) -> str:
        """The network, why training stopped, and the columns that matter most."""
        [member] = self.model_.members
        lines = [
            f"{type(self).__name__}: {member.description}",
            f"{member.n_weights} weights, of which the data determines "
            f"{self.effective_parameters_:.1f}.",
            f"Stopped after {self.n_iter_} iterations: {self.stop_reason_}.",
        ]
        if self.best_iter_ < self.n_iter_:
            lines.append(f"The weights are those after iteration {self.best_iter_}.")
        if (noise := self._fitted.noise_level) is not None:
            lines.append(f"Noise level, in the units of y: {', '.join(f'{n:.4g}' for n in noise)}.")
        return "\n".join([*lines, *self._remarks()])


@documented
@dataclass(eq=False, repr=False)
class MLPRegressor(MLP, Regressor, OutputOptions):
    """A dense network for numeric targets, trained by Levenberg-Marquardt.

    By default held-out rows choose its size, and it learns its weight decay from the data, as
    MATLAB's `trainbr` does.
    """

    @property
    def noise_level_(self) -> float | np.ndarray:
        """The estimated spread of the noise in y, or in each of its outputs."""
        noise = self._fitted.noise_level
        assert noise is not None  # Below, a `flat` target means that y was a vector.
        return float(noise[0]) if getattr(self.model_.target, "flat", False) else noise


@documented
@dataclass(eq=False, repr=False)
class MLPClassifier(MLP, Classifier):
    """A dense network for classes, trained by Levenberg-Marquardt on softmax cross-entropy.

    By default held-out rows choose its size, and it learns its weight decay from the data.
    """
