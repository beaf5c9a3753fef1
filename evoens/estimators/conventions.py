"""scikit-learn's conventions, without scikit-learn."""

from dataclasses import fields
from inspect import signature
from typing import Any, Self

from evoens.estimators.routing import Routing


class Conventions(Routing):
    """What scikit-learn's pipelines, searches and checks ask of an estimator."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's parameters."""
        return {name: getattr(self, name) for name in self._defaults()}

    def set_params(self, **parameters: object) -> Self:
        """Change parameters for the next fit."""
        known = self.get_params()
        for name in parameters.keys() - known.keys():
            raise ValueError(
                f"Invalid parameter {name!r} for {type(self).__name__}; it accepts "
                f"{', '.join(sorted(known))}."
            )
        vars(self).update(parameters)
        return self

    def __repr__(self) -> str:
        defaults = self._defaults()
        changed = {n: v for n, v in self.get_params().items() if repr(v) != repr(defaults[n])}
        return f"{type(self).__name__}({', '.join(f'{n}={v!r}' for n, v in changed.items())})"

    def __sklearn_is_fitted__(self) -> bool:
        return "result_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        classify = hasattr(self, "predict_proba")
        return Tags(
            estimator_type="classifier" if classify else "regressor",
            target_tags=TargetTags(required=True, multi_output=not classify),
            classifier_tags=ClassifierTags() if classify else None,
            regressor_tags=None if classify else RegressorTags(),
            input_tags=InputTags(allow_nan=True, sparse=True),
        )

    def _defaults(self: Any) -> dict[str, object]:
        """Each parameter's default. In a user's subclass, `**keywords` stands for all of ours."""
        own = signature(type(self)).parameters.values()
        named = {p.name: p.default for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        return (
            named if len(named) == len(own) else {f.name: f.default for f in fields(self)} | named
        )
