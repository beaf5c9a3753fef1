"""The evolved tree against greedy selection, on the same pools."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import ensemble, linear_model, neighbors, tree
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bench.peers import maker, scaled_mlp
from bench.report import geometric_mean, show
from bench.tables import SUITE, Table, load, task_of
from evoens import blend
from evoens.data.frames import Frame
from evoens.gems.algorithm import split, train_pool
from evoens.gems.blending import greedy_weights
from evoens.gems.metrics import make_metric
from evoens.options import GEMSOptions
from evoens.runtime.run import Run
from evoens.stacking.crossfit import finish_members

Pool = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The members' out-of-fold predictions, y for those rows, and their predictions for new rows."""


def our_pool(table: Table, train: np.ndarray, test: np.ndarray, seed: int) -> Pool:
    """The default pool of GEMS, with every member refitted."""
    task, options, rng = task_of(table, train), GEMSOptions(), np.random.default_rng(seed)
    task, data = split(task, options, Run(), rng)
    with Run() as run:
        pool = train_pool(run, data, options, {}, run.deadline, rng)
        bagged = finish_members(
            run, data, [("", candidate, range(5)) for candidate in pool], refit=True
        )
    new, decode = task.sample.schema.read(Frame(table.X.iloc[test])), task.sample.target.decode
    known = np.array([decode(candidate.outputs) for candidate in pool])
    return known, table.y[train][data.oof_rows.rows], np.array([decode(m(new)) for m in bagged])


def mixed_pool(table: Table, train: np.ndarray, test: np.ndarray, seed: int) -> Pool:
    """Fourteen scikit-learn models."""
    X, y, method = table.one_hot, table.y[train], "predict_proba" if table.classify else "predict"
    models = list(_mixed_models(table.classify, seed))
    known = [
        cross_val_predict(
            m,
            X[train],
            y,
            cv=Table(table.X.iloc[train], y, table.classify).folds(seed),
            method=method,
        )
        for m in models
    ]
    return (
        np.array(known),
        y,
        np.array([getattr(m.fit(X[train], y), method)(X[test]) for m in models]),
    )


def _mixed_models(classify: bool, seed: int) -> Iterator[Any]:
    for family in "RandomForest", "ExtraTrees":
        yield from (
            maker(ensemble, family, n_estimators=40, min_samples_leaf=n)(classify, seed)
            for n in (1, 5)
        )
    yield from (
        maker(ensemble, "HistGradientBoosting", max_depth=n, max_iter=60)(classify, seed)
        for n in (2, 6)
    )
    yield from (maker(tree, "DecisionTree", max_depth=n)(classify, seed) for n in (4, 10))
    nearest = neighbors.KNeighborsClassifier if classify else neighbors.KNeighborsRegressor
    linear = [
        linear_model.LogisticRegression(C=c) if classify else linear_model.Ridge(1 / c)
        for c in (0.05, 10)
    ]
    yield from (make_pipeline(StandardScaler(), m) for m in [*map(nearest, (1, 5, 25)), *linear])
    yield scaled_mlp(classify, seed)


def judge(table: Table, test: np.ndarray, pool: Pool, seed: int) -> list[tuple[float, int]]:
    """Held-out loss and members: of the evolved tree, and of greedy selection with the tree's
    member penalty and without any."""
    known, y, new = pool
    mix = blend(known, y, random_state=seed)
    targets = np.eye(known.shape[2])[y] if table.classify else y[:, None]
    outputs = known.reshape(len(known), len(y), -1).transpose(0, 2, 1)
    metric = make_metric("squared_error", outputs, targets.T, np.ones(len(y)))
    rivals = greedy_weights(metric, GEMSOptions.member_penalty), greedy_weights(metric)
    return [
        (table.loss(test, mix.predict(new)), len(mix.used)),
        *((table.loss(test, np.tensordot(s, new, 1)), int(np.count_nonzero(s))) for s in rivals),
    ]


def run(quick: bool) -> None:
    rows, methods = [], ["evolved tree", "greedy, same member penalty", "greedy, no penalty"]
    for label, make_pool in ("evoens", our_pool), ("scikit-learn", mixed_pool):
        means = []
        for table in map(load, ["tae", "autompg"] if quick else SUITE):
            folds = enumerate(table.folds()[: 1 if quick else 3])
            scores = [
                judge(table, test, make_pool(table, train, test, seed), seed)
                for seed, (train, test) in folds
            ]
            means.append(np.mean(scores, axis=0))
        losses, counts = np.array(means).T
        for method, ratios, count in zip(methods, losses / losses[0], counts):
            rows.append([label, method, geometric_mean(ratios), np.median(ratios), count.mean()])
    header = ["pool", "method", "loss ratio, geometric mean", "median", "members"]
    show("Held-out loss over the evolved tree's, on three folds", header, rows)
