"""Tables that are generated, so that nothing has to be downloaded."""

from itertools import product

import numpy as np

from evoens.parameters import choice, generator, whole

# The rows, columns and diagonals of a board whose cells are numbered from 0 to 8, row by row.
_LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def tic_tac_toe() -> tuple[np.ndarray, np.ndarray]:
    """The 958 final boards when x moves first, as 'x', 'o' or 'b' (blank), and whether x won."""
    boards = np.array(list(product("xob", repeat=9)))
    x_wins, o_wins = ((boards[:, _LINES] == mark).all(axis=2).any(axis=1) for mark in "xo")
    x_lead = (boards == "x").sum(axis=1) - (boards == "o").sum(axis=1)
    full = (boards != "b").all(axis=1)
    # If o won, both made equally many moves. If x won or the board is full, x made one more.
    final = np.where(o_wins, ~x_wins & (x_lead == 0), (x_wins | full) & (x_lead == 1))
    return boards[final], x_wins[final]


def premiums(n_rows: int, random_state: int | None = None) -> tuple[dict, np.ndarray]:
    """Made-up applicants for insurance, as a dict of columns, and their premiums.

    The tariff has bands of the body mass index, weight / height², which is no column.
    """
    rng, n_rows = generator(random_state), whole("n_rows", n_rows, 1)
    height = rng.normal(1.72, 0.1, n_rows).round(2)
    X = {
        "age": rng.integers(18, 70, n_rows),
        "height": height,
        "weight": (rng.lognormal(3.25, 0.18, n_rows) * height**2).round(1),
        "smoker": rng.choice(["no", "yes"], n_rows, p=[0.7, 0.3]),
    }
    band = np.searchsorted([18.5, 25, 30, 35], X["weight"] / height**2)
    premium = 3 * X["age"] + np.array([150, 0, 120, 300, 500])[band] + 200 * (X["smoker"] == "yes")
    return X, rng.normal(200 + premium, 15)


def mexican_hat(
    n_rows: int, kind: str = "2d", random_state: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """sin(r) / r without noise: "2d" is the curve on [-2π, 2π], "3d" the surface on [-4π, 4π]²."""
    n_columns = 1 if choice("kind", kind, ("2d", "3d")) == "2d" else 2
    shape = (whole("n_rows", n_rows, 1), n_columns)
    X = 2 * np.pi * n_columns * generator(random_state).uniform(-1, 1, shape)
    return X, np.sinc(np.linalg.norm(X, axis=1) / np.pi)
