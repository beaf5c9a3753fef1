"""Default GEMS on free text, against CatBoost's `text_features` and a scikit-learn pipeline."""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_union

from bench.peers import OURS, PEERS
from bench.report import compile_kernels, fastest, show, timed
from bench.tables import Table, load
from bench.text_tables import TEXT, TEXT_UNTUNED

_SMALLEST_CLASS = 50
_RIDGE = 3.0
_TOO_SLOW = {"tweets"}  # CatBoost does not finish its ten classes in a quarter of an hour.

Contender = Callable[[Table, list[str], np.ndarray, np.ndarray], tuple[Any, np.ndarray]]
"""From a table, its text columns, and training and test rows: a model, and its predictions."""


def gems(table: Table, text: list[str], train: np.ndarray, test: np.ndarray) -> tuple[Any, Any]:
    """With its defaults, so it has to recognise the text itself."""
    model = OURS["GEMS"](table.classify, 0).fit(table.X.iloc[train], table.y[train])
    return model, model.model_(table.X.iloc[test])


def no_text(table: Table, text: list[str], train: np.ndarray, test: np.ndarray) -> tuple[Any, Any]:
    """GEMS without those columns."""
    return gems(table._replace(X=table.X.drop(columns=text)), [], train, test)


def pipeline(table: Table, text: list[str], train: np.ndarray, test: np.ndarray) -> tuple[Any, Any]:
    """GEMS on each text's length, and on the cross-fitted scores of a ridge regression on the
    TF-IDF of its words, word pairs and character 3- and 4-grams."""
    X = table.X.drop(columns=text)
    y = np.eye(table.y.max() + 1)[table.y[train]] if table.classify else table.y[train]
    for name in text:
        cells = table.X[name].astype("string").fillna("")
        tfidf = make_union(
            TfidfVectorizer(ngram_range=(1, 2), min_df=3, sublinear_tf=True),
            TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), min_df=3, sublinear_tf=True),
        )
        terms, ridge = tfidf.fit_transform(cells.iloc[train]), Ridge(_RIDGE)
        held_out = cross_val_predict(ridge, terms, y, cv=KFold(5, shuffle=True, random_state=0))
        later = ridge.fit(terms, y).predict(tfidf.transform(cells.iloc[test]))
        scores = pd.DataFrame(np.concatenate([held_out, later]), np.append(train, test))
        X = X.join(scores.add_prefix(name)).assign(**{f"{name} length": cells.str.len()})
    return gems(table._replace(X=X), [], train, test)


def catboost(table: Table, text: list[str], train: np.ndarray, test: np.ndarray) -> tuple[Any, Any]:
    """With `text_features`, and its other defaults."""
    X = table.categorical.astype(dict.fromkeys(text, str))
    categories = [name for name in table.text_columns if name not in text]
    model = PEERS["CatBoost"](table.classify, 0)
    model.fit(X.iloc[train], table.y[train], cat_features=categories, text_features=text)
    return model, (model.predict_proba if table.classify else model.predict)(X.iloc[test])


def measure(name: str, contender: Contender) -> tuple[Any, float, float]:
    """The model, its held-out loss, and the seconds to fit and predict."""
    table = load(name)
    if table.classify:
        common = np.bincount(table.y)[table.y] >= _SMALLEST_CLASS
        labels = np.unique(table.y[common], return_inverse=True)[1]
        table = Table(table.X[common].reset_index(drop=True), labels, True)
    text, (train, test) = (TEXT | TEXT_UNTUNED)[name].text.split(), table.split()
    seconds, (model, predicted) = timed(contender, table, text, train, test)
    return model, table.loss(test, predicted), seconds


def megabytes(model: Any) -> float:
    """Of its file."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(file := Path(folder) / "model.npz")
        return file.stat().st_size / 1e6


def rows(names: list[str]) -> Iterator[tuple[Any, ...]]:
    """For each table, our loss over the others, our time over CatBoost, and the growth in MB."""
    for name in names:
        model, loss, seconds = measure(name, gems)
        plain, trial = measure(name, no_text), measure(name, pipeline)
        peer = (None, np.nan, np.nan) if name in _TOO_SLOW else measure(name, catboost)
        ratios = loss / plain[1], loss / trial[1], loss / peer[1], seconds / peer[2]
        yield name, loss, *ratios, megabytes(model) - megabytes(plain[0])


def many_reviews(n_rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Distinct reviews, each with the start of one real review and the end of another."""
    table, rng = load("reviews"), np.random.default_rng(0)
    first, second = rng.integers(len(table.y), size=(2, n_rows))
    X = table.X.iloc[first].reset_index(drop=True)
    for name in TEXT["reviews"].text.split():
        cells = table.X[name].fillna("")
        halves = zip(cells.iloc[first].str.split(), cells.iloc[second].str.split())
        X[name] = [" ".join(one[: len(one) // 2] + two[len(two) // 2 :]) for one, two in halves]
    return X, (table.y[first] + table.y[second]) / 2


def run(quick: bool) -> None:
    warnings.simplefilter("ignore", UserWarning)
    compile_kernels()
    header = [
        "table",
        "loss",
        "÷ no text",
        "÷ pipeline",
        "÷ CatBoost",
        "÷ its time",
        "more MB",
    ]
    for title, tables in ("Tuned on", TEXT), ("Not tuned on", TEXT_UNTUNED):
        show(title, header, rows(list(tables)[-1:] if quick else list(tables)))
    X, y = many_reviews(10_000 if quick else 100_000)
    seconds, model = timed(OURS["GEMS"](False, 0).fit, X, y)
    texts = [X[name].fillna("") for name in TEXT["reviews"].text.split()]
    peer = sum(fastest(TfidfVectorizer().fit(own).transform, own, repeats=3) for own in texts)
    ratio = fastest(model.predict, X, repeats=3) / peer
    print(f"\n{len(y):,} reviews: fitted in {seconds:.0f} s, and predicted in {ratio:.2f} of the")
    print("time in which a default TfidfVectorizer transforms their text.")
