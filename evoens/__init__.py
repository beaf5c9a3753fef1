"""Small, accurate, readable ensembles of neural networks for tables.
`evoens.__version__` is the release."""

from evoens.estimators.blending import Blend, blend
from evoens.estimators.ensembles import (
    GEMSClassifier,
    GEMSRegressor,
    SelfAGPClassifier,
    SelfAGPRegressor,
)
from evoens.estimators.loading import load
from evoens.estimators.mlp import MLPClassifier, MLPRegressor
from evoens.estimators.predictor import Member
from evoens.estimators.symbolic import Formula, SymbolicRegressor

__version__ = "0.1.0"

__all__ = [
    "Blend",
    "Formula",
    "GEMSClassifier",
    "GEMSRegressor",
    "MLPClassifier",
    "MLPRegressor",
    "Member",
    "SelfAGPClassifier",
    "SelfAGPRegressor",
    "SymbolicRegressor",
    "blend",
    "load",
]
