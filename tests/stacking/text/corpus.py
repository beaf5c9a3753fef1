"""Generated reviews, whose rating follows a few of their words."""

import numpy as np
import pandas as pd

GOOD, BAD = ["superb", "lovely", "excellent"], ["awful", "broken", "dreadful"]
FILLERS = ["".join(word) for word in np.random.default_rng(0).choice(list("aeioukmnpt"), (200, 5))]


def filler(rng, n_rows, n_words=10):
    return [" ".join(words) for words in rng.choice(FILLERS, (n_rows, n_words))]


def reviews(n_rows=400, seed=0, good=GOOD, bad=BAD):
    """A table, and a signal of which the text explains about four fifths."""
    rng = np.random.default_rng(seed)
    verdicts, x = rng.integers(len(good + bad), size=n_rows), rng.normal(size=n_rows)
    texts = [f"{text} {(good + bad)[k]}!" for text, k in zip(filler(rng, n_rows), verdicts)]
    signal = np.where(verdicts < len(good), 1, -1) + 0.4 * x + 0.2 * rng.normal(size=n_rows)
    return pd.DataFrame({"x": x, "review": texts}), signal


def rmse(predicted, y):
    return float(np.sqrt(np.mean((predicted - y) ** 2)))
