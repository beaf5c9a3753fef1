"""Every parameter, once: its default, its meaning and its check.

The estimators inherit these groups, the algorithms read them, and `help()` and the reference
quote them.

A parameter reads `option(default, meaning, check, *limits)`. The checks raise a ValueError:

- `whole, low, high` accepts an integer in that range, where `high` is optional.
- `number, low, high` accepts a finite number likewise. A further `False` excludes both ends.
- `choice, names` accepts one of the names, and `flag` accepts True or False.
- `callables` accepts a function, or a list or dict of functions.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any

import numpy as np

from evoens.parameters import callables, choice, flag, number, whole

LOSSES = ("squared_error", "absolute_error", "huber", "poisson", "gamma", "tweedie", "quantile")
SCHEMES = ("mean", "ED1", "ED2")
ENCODINGS = ("standard", "robust", "bins")
_REGULARIZATION = (
    '`"bayesian"` learns the weight decay from the data, `"ard"` learns one for each column, and a '
    "number is a fixed weight decay."
)


def option(
    default: object,
    doc: str,
    check: Callable[..., object] | None = None,
    *limits: object,
    also: object = ...,
) -> Any:
    """A parameter that must pass `check(name, value, *limits)`, unless it equals `also`.

    A parameter without a `check` is checked where it is read. With `also=...`, no value is exempt.
    """
    return field(default=default, metadata={"doc": doc, "check": (check, limits, also)})


@dataclass(eq=False, repr=False, kw_only=True)
class Options:
    """Parameters are only stored; a fit checks them."""

    def _check(self) -> None:
        """Run each field's check, unless its value is the one that `also` exempts."""
        for entry in fields(self):
            check, limits, also = entry.metadata.get("check", (None, (), ...))
            value = getattr(self, entry.name)
            if check and not (type(value) is type(also) and value == also):
                check(entry.name, value, *limits)


@dataclass(eq=False, repr=False, kw_only=True)
class RunOptions(Options):
    """The parameters of every estimator."""

    categorical: Sequence[str | int] | None = option(
        None,
        "Names or positions of columns to treat as categories, besides strings and categorical "
        "ones. The model keeps their every level, however rare. Where columns are labelled by "
        "numbers, a number is a label and not a position.",
    )
    n_jobs: int | None = option(None, "Threads. `None` is one, and -1 is one per core.")
    max_time: float | None = option(
        None, "Seconds after which the best model so far is returned, at least a linear one."
    )
    verbose: bool = option(False, "Show progress bars, which need the `progress` extra.")
    callback: Callable[..., object] | None = option(
        None,
        "Called after each pool member, generation or iteration with the named tuple `(stage, "
        "step, total, loss)`; `loss` is the stage's best. A true result ends the run.",
    )
    random_state: int | np.random.Generator | np.random.RandomState | None = option(
        None, "A whole number or a NumPy generator."
    )


@dataclass(eq=False, repr=False, kw_only=True)
class NetworkOptions(Options):
    """The parameters of GEMS, the MLP and SelfAGP."""

    text: Sequence[str | int] | None = option(
        None,
        "Names or positions of columns to read as free text and not as categories, besides those "
        "that are recognised. Each is kept only if it lowers the held-out loss.",
    )
    time: str | int | bool | None = option(
        None,
        "The name or position of the column that orders the rows, such as a year. Backtests then "
        "decide how far a trend goes on into later rows, and how fast their intervals widen. "
        "`None` is the table's date column, or the likeliest of several; `False` is none.",
    )
    monotonic_cst: Mapping[str | int, int] | Sequence[int] | None = option(
        None,
        "Signs, as a dict by name or one for each column. With 1 the prediction, or the "
        "probability of the second of two classes, never falls as that column rises; with -1 it "
        "never rises; 0 is free.",
    )


@dataclass(eq=False, repr=False, kw_only=True)
class RegressionOptions(Options):
    """The parameters of every regressor."""

    loss: str = option(
        "squared_error",
        'What is trained, stopped, selected and reported on. For the mean: `"squared_error"`, or '
        'with a log link `"poisson"` (counts), `"gamma"` (positive amounts) or `"tweedie"` '
        '(amounts with zeros). `"absolute_error"` gives the median, `"huber"` lies between the '
        'two, and `"quantile"` gives a quantile.',
        choice,
        LOSSES,
    )
    quantile: float = option(0.5, 'The quantile for `loss="quantile"`.', number, 0, 1, False)
    power: float = option(
        1.5, 'For `loss="tweedie"`: from 1, which is Poisson, to 2, which is gamma.', number, 1, 2
    )


@dataclass(eq=False, repr=False, kw_only=True)
class ClassificationOptions(Options):
    """The parameters of every classifier."""

    class_weight: str | Mapping[object, float] | None = option(
        None,
        '`"balanced"`, which gives every class the same total weight, or a dict of factors by '
        "label. It multiplies `sample_weight`.",
    )


@dataclass(eq=False, repr=False)
class MLPOptions(Options):
    """The parameters of `MLPRegressor` and `MLPClassifier`."""

    hidden_layer_sizes: int | Sequence[int] | str = option(
        "auto",
        'The width of each hidden layer; `()` is linear. `"auto"` lets held-out rows choose '
        "among a few sizes, linear included. Of more than 96 inputs it then keeps the 24 most "
        "useful and 24 principal components; both limits are lower with many outputs.",
    )
    activation: str | Sequence[str | Sequence[str]] = option(
        "auto",
        '`"tanh"`, `"logistic"`, `"smooth_relu"`, `"relu"`, `"gaussian"`, `"sine"`, '
        '`"softsign"` or `"identity"`; or a list with, for each layer, one name or one per '
        'neuron. `"auto"` is tanh in the last hidden layer and the smooth rectifier below it.',
    )
    _: KW_ONLY
    regularization: str | float = option("bayesian", _REGULARIZATION)
    max_iter: int = option(500, "The most accepted steps, for each network that is tried.")
    tol: float = option(
        1e-4,
        "Stop when five steps lower the penalised loss by less than this fraction each, on "
        "average.",
    )
    validation_fraction: float = option(
        0.0,
        "The fraction of rows that stops training early, if `fit` gets no `X_val`.",
        number,
        0,
        0.9,
    )
    n_iter_no_change: int = option(6, "Steps without a new lowest validation loss before stopping.")
    n_init: int = option(1, "Restarts.", whole, 1)
    warm_start: bool = option(False, "Go on from where the last fit ended.", flag)
    encoding: str = option(
        "auto",
        '`"standard"` scales each number to unit variance. `"robust"` also compresses heavy '
        "tails by asinh, and clips each input at half its training range beyond its extremes; a "
        'separate linear term then carries any trend on. `"bins"` gives an input that rises across '
        'each of 8 quantile bins. `"auto"` is `"standard"` for `hidden_layer_sizes=()` and '
        'otherwise `"robust"`.',
        choice,
        ("auto", *ENCODINGS),
    )


@dataclass(eq=False, repr=False, kw_only=True)
class OutputOptions(Options):
    """The parameters of `MLPRegressor` alone."""

    output_weights: Sequence[float] | None = option(
        None,
        "A factor on each standardised output's loss, in training and early stopping. Only their "
        "ratios count.",
    )


@dataclass(eq=False, repr=False, kw_only=True)
class SearchOptions(Options):
    """The parameters of the search for a tree that combines members, in GEMS and in `blend`."""

    metric: str | Callable[..., float] | None = option(
        None,
        "What the tree minimises. `None` follows `loss`, and is the Brier score for classes. "
        'Otherwise `"squared_error"` or `"absolute_error"`; for classes also `"log_loss"`, '
        '`"accuracy"` or `"roc_auc"`; or a function of `(y_true, y_pred)`, which is maximised if '
        "flawless predictions score highest. It gets classes as positions from 0, probabilities, "
        "and `sample_weight` if weights differ.",
    )
    nodes: Sequence[str | Callable[..., np.ndarray]] | Mapping[str, Callable[..., np.ndarray]] = (
        option(
            (),
            "Further ways for the tree to combine predictions, as a list or a dict by name. "
            '`"vote"` is the majority of three, and a function maps a few arrays (rows, outputs) '
            "to one. In `GEMSRegressor` they see standardised targets.",
        )
    )
    population_size: int = option(200, "Trees in each generation.", whole, 2, 100_000)
    generations: int = option(200, "The most generations.", whole, 1)
    patience: int | None = option(
        40,
        "Stop when so many generations gain under 0.01 % of the loss; `None` never does.",
        whole,
        1,
        also=None,
    )
    size_penalty: float = option(
        0.01,
        "What a node of the tree costs. A cost of 1 is one misclassified row for accuracy, and "
        "otherwise the best member's loss on one average row.",
        number,
        0,
    )
    member_penalty: float = option(
        0.002, "What a member costs, as a fraction of the best member's loss.", number, 0
    )
    initial_depth: int = option(4, "The deepest tree of the first generation.", whole, 0, 8)
    crossover_rate: float = option(
        0.8, "The fraction of children that have two parents.", number, 0, 1
    )
    mutation_rate: float = option(0.05, "The chance that a node changes.", number, 0, 1)
    subtree_mutation_rate: float = option(
        0.2, "The chance that a child gets a new subtree.", number, 0, 1
    )
    select: object = option(
        None,
        "Your own `select(fitness, n, rng)`, or a list or dict of them, as for `gp.Evolution`. "
        "`None` is a tournament of three.",
        callables,
        also=None,
    )
    crossover: object = option(
        None,
        "Your own `crossover(mothers, fathers, rng)`, or several. `None` is subtree crossover.",
        callables,
        also=None,
    )
    mutate: object = option(
        None,
        "Your own `mutate(trees, rng)`, or several. It replaces the two mutations that "
        "`mutation_rate` and `subtree_mutation_rate` set.",
        callables,
        also=None,
    )


@dataclass(eq=False, repr=False, kw_only=True)
class GEMSOptions(SearchOptions):
    """The parameters of GEMS's pool. The *portfolio* is its list of default learners."""

    n_networks: int | str = option(
        "auto",
        'Networks in the pool, each trained once per fold. `"auto"` races the portfolio until '
        "a budget is spent, which grows with the table and with what networks gain on it. "
        "Networks with evolved features come on top.",
        whole,
        1,
        1000,
        also="auto",
    )
    evolve_features: bool = option(
        True,
        "Evolve formulas, rules and crossed levels that explain what the pool has missed, and "
        "train further members on them.",
        flag,
    )
    effort: float = option(
        1.0,
        "A factor on the fit's budget. Above 1, more networks train for longer, the search for "
        "features is longer, and the model is larger. Unlike `max_time`, it gives the same model "
        "for the same seed.",
        number,
        0.01,
        100,
    )
    estimators: Mapping[str, object] | None = option(
        None,
        "External estimators with `fit` and `predict`, or your own `Learner`s, by name. They join "
        "the pool. An estimator is copied and fitted on the same folds, with your columns, targets "
        "and weights; a model that holds one pickles, but cannot be saved or exported.",
    )
    max_weights: int | None = option(
        None,
        "A bound on the sum of the members' `n_weights`. The encodings' constants, such as a few "
        "numbers for each level of a category, come on top, and so do those that fill blanks.",
        whole,
        1,
        also=None,
    )
    pool: str = option(
        "adaptive",
        'The default portfolio of small and wide networks; or `"paper"`, which is tanh networks of '
        "random widths without weight decay.",
        choice,
        ("adaptive", "paper"),
    )
    cv: object = option(
        "auto",
        "A number of folds, a fraction of rows to hold out once, a splitter, or its splits. "
        '`"auto"` is five folds.',
    )
    validation_fraction: float = option(
        0.0,
        "The fraction of each fold's training rows that stops its networks early.",
        number,
        0,
        0.9,
    )
    fitness_weights: tuple[float, float] = option(
        (0, 1), "How much training rows, and held-out rows, count in the fitness."
    )
    refit: bool = option(
        True,
        "Train the chosen small networks further on all rows; the others, too, if `cv` leaves "
        "rows that no fold trains on.",
        flag,
    )
    keep_pool: bool = option(False, "Keep every member of the pool, as `pool_`.", flag)


@dataclass(eq=False, repr=False, kw_only=True)
class SelfAGPOptions(Options):
    """The parameters of the search for architectures.

    The search minimises two criteria, a network's error and its size. In *stage 1*, each run gives
    one network, and *stage 2* evolves networks to go with those.
    """

    n_members: int = option(
        5,
        "The most members. Greedy selection takes fewer where that has the lower loss.",
        whole,
        1,
        100,
    )
    scheme: str = option(
        "mean",
        'How the members answer. `"ED2"` takes the member that was best on the nearest training '
        'row, and `"ED1"` the one whose answer is closest to that row\'s target. Both keep '
        "training rows in the model.",
        choice,
        SCHEMES,
    )
    n_runs: int = option(2, "Runs of stage 1, the paper's K. Stage 2 is one more.", whole, 1)
    population_size: int = option(16, "Trees in each generation.", whole, 2, 10_000)
    generations: int = option(8, "Generations of each run.", whole, 1)
    operators: str = option(
        "layers",
        "Start from networks of rising width, and mutate whole layers and sets of columns; "
        'or `"paper"`, single nodes.',
        choice,
        ("layers", "paper"),
    )
    recombination: str | Sequence[str] = option(
        ("one_point", "asr"),
        "Either or both. The first swaps subtrees, and the second averages depth and widths.",
    )
    select: object = option(
        None,
        "Your own selection for `gp.Evolution`, or a list or dict of them, in place of ours.",
        callables,
        also=None,
    )
    crossover: object = option(
        None, "The same for crossover, in place of `recombination`.", callables, also=None
    )
    mutate: object = option(None, "The same for mutation.", callables, also=None)
    self_adjusting: bool | str = option(
        True,
        'Favour the operators whose children advance the Pareto front. `"paper"` moves a fixed '
        "share of the children from the worst combination of operators to the best in each "
        "generation, and `False` keeps all equally likely.",
        flag,
        also="paper",
    )
    inherit: bool = option(True, "Start each child from its closest parent's weights.", flag)
    race: bool = option(
        True, "Train a network on the other folds only if it does well on the first.", flag
    )
    breed_from_front: bool = option(
        True,
        "Take parents from the run's Pareto front, not from the last generation, and start "
        "stage 2 from the front of stage 1.",
        flag,
    )
    member_selection: str = option(
        "greedy",
        '`"greedy"` also tries wider, binned and longer-trained copies of the best networks, and '
        'adds members one by one by the ensemble\'s loss. `"vega"`, as in the paper, takes the '
        "best of stage 1 and then the winners of tournaments on each criterion.",
        choice,
        ("greedy", "vega"),
    )
    cv: object = option(
        "auto",
        'As for GEMS, but `"auto"` is three folds up to 4,500 rows and then a quarter held out.'
        " `None` evaluates networks on their own training rows.",
    )
    regularization: str | float = option("bayesian", _REGULARIZATION)
    max_iter: int = option(15, "Training steps for each network of the search.")
    refit: bool = option(True, "Train the members and the front further, on all rows.", flag)


@dataclass(eq=False, repr=False, kw_only=True)
class SymbolicOptions(Options):
    """The parameters of the search for a formula."""

    functions: Sequence[str] = option(
        ("add", "sub", "mul", "div", "pow", "square", "sqrt", "exp", "log", "sin", "cos"),
        'The operators that the search may use. There are also `"abs"`, `"tanh"`, `"min"`, '
        '`"max"`, `"below"` (1 if a < b, else 0) and `"if"` (c if a is 0, else b). The '
        'exponent of `"pow"` is a number. Any formula may have coefficients and an intercept.',
    )
    max_size: int = option(
        50, "The most variables, numbers, operators and functions in a formula.", whole, 1, 200
    )
    effort: float = option(
        1.0,
        "A factor on the length of the search, which ends early once a formula is exact.",
        number,
        0.001,
        1000,
    )
