"""Small tables and quick estimators."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import evoens
from evoens import (
    GEMSClassifier,
    GEMSRegressor,
    MLPClassifier,
    MLPRegressor,
    SelfAGPClassifier,
    SelfAGPRegressor,
)
from evoens.data.reading import Declared, read_sample
from evoens.gems.algorithm import split
from evoens.runtime.run import Run
from evoens.stacking.task import FitArguments, Task

ROOT = Path(__file__).parent.parent
ESTIMATORS = [
    MLPRegressor,
    MLPClassifier,
    GEMSRegressor,
    GEMSClassifier,
    SelfAGPRegressor,
    SelfAGPClassifier,
]
REGRESSORS, CLASSIFIERS = ESTIMATORS[::2], ESTIMATORS[1::2]
QUICK = {
    "MLP": {"max_iter": 25},
    "GEMS": {"n_networks": 4, "cv": 2, "population_size": 30, "generations": 8},
    "SelfAGP": {
        "population_size": 5,
        "generations": 1,
        "n_runs": 1,
        "n_members": 2,
        "cv": 2,
        "max_iter": 10,
    },
}


def classifies(kind):
    return kind.__name__.endswith("Classifier")


def quick(kind, **parameters):
    family = kind.__name__.removesuffix("Classifier").removesuffix("Regressor")
    return kind(**{"random_state": 0} | QUICK[family] | parameters)


def target(kind, signal):
    """The signal itself, or for a classifier whether it is high."""
    signal = np.asarray(signal, float)
    return (signal > np.median(signal)).astype(int) if classifies(kind) else signal


def numbers(kind, n_rows=80, n_columns=3, seed=0):
    X = np.random.default_rng(seed).normal(size=(n_rows, n_columns))
    return X, target(kind, X[:, 0] + np.sin(X[:, -1]))


def mixed(kind, n_rows=150, seed=0):
    """Skewed numbers, gaps, few and many categories."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": rng.normal(size=n_rows),
            "income": rng.lognormal(0, 1.5, n_rows),
            "age": np.where(rng.random(n_rows) < 0.2, np.nan, rng.integers(20, 70, n_rows)),
            "colour": rng.choice(["red", "green", "blue"], n_rows),
            "town": [f"town {k}" for k in rng.integers(40, size=n_rows)],
        }
    )
    signal = X["size"] + 0.3 * np.log(X["income"]) + 2 * (X["colour"] == "red")
    return X, target(kind, signal)


def cv_data(model, X, y, groups=None):
    """What the learners of this GEMS would see."""
    sample = read_sample(X, y, None, classifies(type(model)), Declared(model.categorical), groups)
    task = Task.of(FitArguments(X, y, None, groups), sample, model, merge=False)
    return split(task, model, Run(), np.random.default_rng(0))[1]


def outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


def python(code, **options):
    """Start a fresh interpreter on the evoens under test."""
    environment = os.environ | {"PYTHONPATH": str(Path(evoens.__file__).parent.parent)}
    environment |= options.pop("env", {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code], env=environment, **pipes, **options)


def printed(process):
    out, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return out.strip()
