"""The default single network on noise-free functions."""

from collections.abc import Callable

from sklearn.datasets import make_friedman1, make_friedman2, make_friedman3

from bench.peers import OURS, PEERS
from bench.report import geometric_mean, percent_error, show
from evoens.datasets import mexican_hat

FUNCTIONS: dict[str, Callable[[int, int], tuple]] = {
    "2-d hat": lambda n, seed: mexican_hat(n, "2d", seed),
    "3-d hat": lambda n, seed: mexican_hat(n, "3d", seed),
    "Friedman 1": lambda n, seed: make_friedman1(n, random_state=seed),
    "Friedman 2": lambda n, seed: make_friedman2(n, random_state=seed),
    "Friedman 3": lambda n, seed: make_friedman3(n, random_state=seed),
}


def run(quick: bool) -> None:
    makers, rows = [OURS["MLP"], PEERS["CatBoost"], PEERS["sklearn MLP"]], []
    for name, function in FUNCTIONS.items():
        errors = []
        for seed in range(1 if quick else 5):
            (X, y), (X_test, y_test) = function(2000, seed), function(5000, 100 + seed)
            errors.append(
                [
                    percent_error(make(False, seed).fit(X, y).predict(X_test), y_test)
                    for make in makers
                ]
            )
        ours, *theirs = map(geometric_mean, zip(*errors))
        rows.append(
            [name, ours, *theirs, min(theirs) / ours, min(min(e[1:]) / e[0] for e in errors)]
        )
    header = ["function", "evoens", "CatBoost", "sklearn MLP", "times lower", "in the worst seed"]
    show("Held-out percent error from 2,000 rows, geometric mean over seeds", header, rows)
