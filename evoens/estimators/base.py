"""The base classes of the estimators: shared fitted attributes, intervals, and an ensemble's `fit`.

Parameters are the dataclass fields of the `...Options` classes. Prediction methods come from
`Predictor`, and scikit-learn's protocol from `Conventions`. `Predictor._fitted` is `result_`, but
raises NotFittedError before a fit. `Predictor._remarks` gives the closing lines of every summary.
"""

from concurrent.futures import Executor
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from evoens.data.folds import is_random
from evoens.data.reading import Declared, read_sample
from evoens.estimators.conventions import Conventions
from evoens.estimators.predictor import Member, Predictor, Probabilistic
from evoens.estimators.summary import table
from evoens.model.intervals import ENDS, ResidualQuantiles, standard_deviation
from evoens.model.results import Backtest
from evoens.options import ClassificationOptions, NetworkOptions, RegressionOptions, RunOptions
from evoens.parameters import generator
from evoens.runtime.run import Run


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(Predictor, Conventions, RunOptions):
    """The base of every estimator. The constructor only stores parameters, and `fit` checks them.
    `fit` sets `result_` in one last step, so a failed or interrupted fit changes nothing."""

    @property
    def history_(self) -> dict[str, np.ndarray]:
        """Arrays with one entry for each iteration or generation. Every estimator has `loss`.

        An MLP's `loss` is the mean squared error of standardised targets, the mean cross-entropy,
        or the loss that you set; if the fit chose a log link, half the Tweedie deviance. An MLP
        also has `damping`, `gradient_norm`, `seconds`, and where they apply `validation_loss` and
        `effective_parameters`, which is NaN until its first estimate after five steps. GEMS has
        `best_fitness` and `mean_size`. SelfAGP and `SymbolicRegressor` evolve several times over,
        and number these in `run`. SelfAGP also has `stage`, `mean_neurons`, `mean_layers` and
        `probabilities`, the chance of each combination of operators; `recipes` names these.
        """
        return self._fitted.history

    @property
    def discounted_(self) -> dict[int, float]:
        """Maps each row whose y was taken for a gross error, a far-out value that no column
        explains, to the factor on its weight."""
        return self._fitted.discounted

    def _run(self, executor: Executor | None) -> Run:
        """Check the parameters, and return the context that holds a fit's threads and deadline."""
        self._check()
        return Run(self.n_jobs, executor, self.max_time, self.verbose, self.callback)


@dataclass(eq=False, repr=False, kw_only=True)
class NetworkEstimator(Estimator, NetworkOptions):
    """An estimator that trains networks."""

    @property
    def backtest_(self) -> Backtest | None:
        """The loss on rows that are later than the training rows; None without backtests."""
        return self._fitted.backtest

    @property
    def _declared(self) -> Declared:
        return Declared(self.categorical, self.time, self.text, self.monotonic_cst)


class WithIntervals(Predictor):
    """The methods with which every regressor says how sure it is."""

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predicted y of each row. With `return_std`, also the standard deviation of a new y:
        that of the normal distribution whose 90 % interval is as wide as `predict_interval`'s."""
        if not return_std:
            return super().predict(X)
        _ = self._intervals  # Raises if the model has none.
        predicted, ends = self.model_.with_quantiles(X, np.array(ENDS), type(self).__name__)
        return predicted, standard_deviation(ends)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper end, for each row, between which y lies with this probability.

        The ends are calibrated on held-out rows. A coverage too high for their number is refused.
        """
        levels = self._intervals.interval_levels(coverage)
        ends = self.model_.with_quantiles(X, levels, type(self).__name__)[1]
        return ends[:, 0], ends[:, 1]

    def predict_quantiles(self, X: Any, quantiles: ArrayLike) -> np.ndarray:
        """Quantiles of y as (rows, quantiles), or (rows, quantiles, outputs), which never cross."""
        levels = self._intervals.check_levels(quantiles)
        return self.model_.with_quantiles(X, levels, type(self).__name__)[1]

    @property
    def _intervals(self) -> ResidualQuantiles:
        if (intervals := self.model_.intervals) is None:
            raise ValueError(
                "Intervals need held-out rows, and this fit held none out. Give an MLP a "
                "validation_fraction, or SelfAGP a cv."
            )
        return intervals


@dataclass(eq=False, repr=False, kw_only=True)
class Regressor(WithIntervals, RegressionOptions):
    """The base of regressors that train networks."""


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(Probabilistic, ClassificationOptions):
    """The base of classifiers."""


class Ensemble(NetworkEstimator):
    """The base of GEMS and SelfAGP, whose models combine several predictors, the *members*."""

    cv: object  # The parameter, which each subclass gets from its options.
    _algorithm: ClassVar[str]
    """The module whose `fit` runs the search. The import is late, because searches need Numba."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        executor: Executor | None = None,
    ) -> Self:
        """Fit to a table X and its targets y.

        Only the ratios of `sample_weight` count. Internal splits keep the rows of each of the
        `groups` together. An `executor` runs the training jobs.
        """
        from evoens.stacking.task import FitArguments, Task

        with self._run(executor) as run:
            classify = isinstance(self, Classifier)
            sample = read_sample(X, y, sample_weight, classify, self._declared, groups)
            arguments = FitArguments(X, y, sample_weight, groups)
            # Merging duplicates renumbers the rows, so it suits only folds that we draw ourselves.
            task = Task.of(arguments, sample, self, merge=is_random(self.cv))
            del sample  # The task has its own copy, so free the memory.
            rng = generator(self.random_state)
            result = import_module(self._algorithm).fit(task, self, run, rng)
        self.result_ = result
        return self

    @property
    def members_(self) -> list[Member]:
        """The members, each usable alone."""
        return [Member.of(self.result_, member) for member in self.model_.members]

    @property
    def losses_(self) -> dict[str, float]:
        """The loss of the ensemble and of simpler alternatives, on the rows that chose it."""
        return self._fitted.losses

    @property
    def oof_prediction_(self) -> np.ndarray:
        """Out-of-fold predictions or probabilities for the training rows, ready for `blend`.

        A row that no fold held out has NaN. Model files do not hold them.
        """
        if (oof := self._fitted.oof_prediction) is None:
            raise AttributeError("Model files do not hold oof_prediction_: it reveals single rows.")
        return oof

    def _loss_table(self, title: str) -> list[str]:
        """The end of a subclass's summary."""
        return [title, *table(("", self.model_.loss_name), self.losses_.items()), *self._remarks()]
