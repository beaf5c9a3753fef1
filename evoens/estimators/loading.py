"""`evoens.load`: rebuild the estimator, member or blend that saved a model file.

A *node* is a function that combines members in a GEMS tree. Files hold only a node's name.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from evoens.data.targets import MAX_CLASSES
from evoens.estimators.blending import Blend
from evoens.estimators.ensembles import (
    GEMSClassifier,
    GEMSRegressor,
    SelfAGPClassifier,
    SelfAGPRegressor,
)
from evoens.estimators.mlp import MLPClassifier, MLPRegressor
from evoens.estimators.predictor import Member
from evoens.estimators.symbolic import Formula, SymbolicRegressor
from evoens.model.io import files
from evoens.model.mix import BUILT_IN_NODES, Mix, NodeFunction, named_nodes

_ENSEMBLES = GEMSClassifier, GEMSRegressor, SelfAGPClassifier, SelfAGPRegressor
_SINGLE_MODELS = MLPClassifier, MLPRegressor, SymbolicRegressor, Member, Formula
_PREDICTORS = {kind.__name__: kind for kind in (*_ENSEMBLES, *_SINGLE_MODELS)}


def load(
    path: files.FilePath, nodes: Sequence[NodeFunction | str] | Mapping[str, NodeFunction] = ()
) -> Any:
    """The estimator, member or blend in the model file at `path`. No code in the file is run.

    A tree that uses your own nodes needs them again: pass the same `nodes` as to the estimator. A
    subclass of an estimator opens as the evoens class that it extends.
    """
    kind, parameters, state = files.read(path)
    functions = named_nodes(nodes)
    with files.blaming(path):  # Any error inside becomes a ValueError that names the file.
        if len(state) > 1:
            raise ValueError("it is damaged: its state holds more than a result")
        result = state["result"]
        combiner = result.mix if kind == "Blend" else result.model.combiner
        # Only a `Mix` has steps, each of which calls a node.
        needed = {step.node for step in getattr(combiner, "steps", ())} - BUILT_IN_NODES.keys()
    if missing := sorted(needed - functions.keys()):
        raise ValueError(f"This model uses your own nodes {missing}: pass them as load(nodes=...).")
    with files.blaming(path), np.errstate(all="ignore"):
        if isinstance(combiner, Mix):
            combiner = replace(combiner, functions={name: functions[name] for name in needed})
        if kind == "Blend":
            # A trial run on one row of ones fails if the combiner expects other members. All
            # outputs are mixed alike, so a file that claims a huge number needs no huge array.
            combiner([np.ones((min(result.layout.n_outputs, MAX_CLASSES), 1)) for _ in result.used])
            return Blend(**vars(result) | {"mix": combiner})
        predictor = _PREDICTORS[kind](**parameters)
        predictor.result_ = replace(result, model=replace(result.model, combiner=combiner))
        # A trial run makes an inconsistent file fail now, and not in production.
        predictor.predict(np.full((1, predictor.n_features_in_), np.nan))
        predictor.summary()
        return predictor
