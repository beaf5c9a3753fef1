"""`SymbolicRegressor`, which fits one short formula. `evoens.symbolic` runs the search.

A formula is a tree, `root`, over `variables`. A variable with a `code` is 1 for that level of a
category, and else 0. Any other is a feature minus its `origin`, with `fill` for a missing cell.
"""

from dataclasses import dataclass
from typing import Any, Self, cast

from numpy.typing import ArrayLike

from evoens.data.reading import Declared, read_sample
from evoens.data.targets import warn_of_column_vector
from evoens.estimators.base import Estimator, WithIntervals
from evoens.estimators.conventions import documented
from evoens.estimators.predictor import Member, Predictor
from evoens.estimators.summary import table
from evoens.model.formula import FormulaMember
from evoens.options import RegressionOptions, SymbolicOptions
from evoens.parameters import generator


class HasFormula(Predictor):
    """What `SymbolicRegressor` and `Formula` share: a model whose only member is a formula."""

    @property
    def formula_(self) -> str:
        """The formula as text. A column name that is not a single word stands in backticks."""
        return self._formula.text

    @property
    def size_(self) -> int:
        """The number of variables, numbers, operators and functions in the formula."""
        return self._formula.root.size

    def to_sympy(self) -> Any:
        """The formula as a SymPy expression, with a symbol for each column of numbers. Each part of
        a date has a symbol too, and so has each level of a category, such as `(city == 'Chicago')`,
        which is 1 or 0. This needs the `sympy` extra."""
        try:
            import sympy
        except ModuleNotFoundError as error:
            message = 'to_sympy needs SymPy: pip install "evoens[sympy]".'
            raise ModuleNotFoundError(message, name=error.name) from error

        def number(value: float) -> Any:  # An exact 1 makes SymPy print x, and not 1.0*x.
            return sympy.Integer(int(value)) if abs(value) == 1 else sympy.Float(value)

        functions: dict[str, Any] = {
            **{name: getattr(sympy, name) for name in ("exp", "log", "sin", "cos", "tanh")},
            "number": number,
            # An exponent that is a multiple of 1/6 becomes an exact fraction.
            "power": lambda a, p: a ** (sympy.Rational(round(6 * p), 6) if 6 * p % 1 == 0 else p),
            "abs": sympy.Abs,
            "min": sympy.Min,
            "max": sympy.Max,
            "below": lambda a, b: sympy.Piecewise((1, a < b), (0, True)),
            "if": lambda test, a, b: sympy.Piecewise((a, sympy.Ne(test, 0)), (b, True)),
        }
        symbols = [
            sympy.Symbol(one.name if one.code is None else one.text)
            - sympy.nsimplify(one.origin, rational=True)
            for one in self._formula.variables
        ]
        # An empty formula computes a plain 0.0, which the factor makes a SymPy number.
        return sympy.S.One * self._formula.root.computed(symbols, functions)

    @property
    def _formula(self) -> FormulaMember:
        return cast(FormulaMember, self.model_.members[0])


class Formula(Member, HasFormula):
    """One formula of a Pareto front, as a separate model."""

    def __repr__(self) -> str:
        return f"<Formula of size {self.size_}, loss {self.loss:.4g}: {self.formula_}>"


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class SymbolicRegressor(HasFormula, WithIntervals, Estimator, SymbolicOptions):
    """A short formula for one numeric target, in your own columns and units.

    Genetic programming evolves formulas for low squared error and small size, and held-out rows
    choose among them.
    """

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit to a table X and its targets y.

        Only the ratios of `sample_weight` count. The held-out split keeps each of `groups` whole.
        """
        from evoens.stacking.task import FitArguments, Task
        from evoens.symbolic import algorithm

        with self._run(None) as run:
            declared = Declared(self.categorical, time=False, reads_text=False)
            sample = read_sample(
                X, y, sample_weight, classify=False, declared=declared, groups=groups
            )
            if len(sample.targets) > 1:
                raise ValueError(f"y has {len(sample.targets)} outputs: fit a formula to each.")
            if not getattr(sample.target, "flat", True):  # `flat` means that y was a vector.
                warn_of_column_vector()
            task = Task.of(FitArguments(X, y, sample_weight, groups), sample, RegressionOptions())
            result = algorithm.fit(task, self, run, generator(self.random_state))
        self.result_ = result
        return self

    @property
    def pareto_front_(self) -> list[Formula]:
        """The formulas that no other beats on both size and held-out loss, smallest first."""
        return [Formula.of(self.result_, one) for one in self._fitted.front]

    def summary(self) -> str:
        """The formula, the Pareto front, and the columns that matter most."""
        front = [(one.size_, one.loss, one.formula_) for one in self.pareto_front_]
        filled = self.model_.imputer.features if self.model_.imputer else ()
        fills = {
            one.name: "an estimate from the other columns"
            if one.feature in filled
            else f"{one.fill:.15g}"
            for one in self._formula.used
            if one.code is None
        }
        lines = [
            f"{type(self).__name__}: y = {self.formula_}",
            "Pareto front, with losses on held-out rows:",
            *table(("size", self.model_.loss_name, "formula"), front),
            *(table(("column", "a missing cell counts as"), fills.items()) if fills else []),
        ]
        return "\n".join(lines + self._remarks())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags
