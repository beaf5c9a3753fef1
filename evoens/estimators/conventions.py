"""scikit-learn's estimator protocol (parameters, tags, metadata routing), and parameter docstrings.

evoens does not depend on scikit-learn, so only the methods that need it import it.
"""

import textwrap
from dataclasses import fields
from inspect import Parameter, cleandoc, signature
from typing import Any, Self, TypeVar

Request = bool | str | None

_VARIADIC = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD

Class = TypeVar("Class", bound=type)


class Conventions:
    """A stand-in for `BaseEstimator`, for estimators that are dataclasses."""

    _metadata_request: Any  # scikit-learn's `clone` and scorers look for this name.

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's parameters."""
        return {name: getattr(self, name) for name in self._defaults()}

    def set_params(self, **parameters: object) -> Self:
        """Change parameters for the next fit."""
        known = self.get_params()
        for unknown in parameters.keys() - known.keys():
            owner, accepted = type(self).__name__, ", ".join(sorted(known))
            raise ValueError(f"Invalid parameter {unknown!r} for {owner}; it accepts {accepted}.")
        vars(self).update(parameters)
        return self

    def __repr__(self) -> str:
        defaults = self._defaults()
        changed = {n: v for n, v in self.get_params().items() if repr(v) != repr(defaults[n])}
        return f"{type(self).__name__}({', '.join(f'{n}={v!r}' for n, v in changed.items())})"

    def __sklearn_is_fitted__(self) -> bool:
        return "result_" in vars(self)  # `fit` stores the fitted model under this name.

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
        """Map each parameter to its default. A subclass's `**kwargs` stands for every field."""
        taken = signature(type(self)).parameters.values()
        named = {p.name: p.default for p in taken if p.kind not in _VARIADIC}
        if len(named) == len(taken):
            return named
        return {field.name: field.default for field in fields(self)} | named

    def get_metadata_routing(self) -> Any:
        """The arguments that `fit`, `predict` and `score` ask for. Routing others is an error."""
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        if hasattr(self, "_metadata_request"):
            return get_routing_for_object(self._metadata_request)
        routing = MetadataRequest(owner=type(self).__name__)
        for method in ("fit", "predict", "score"):
            for name in self._routable_arguments(method):
                getattr(routing, method).add_request(param=name, alias=None)
        return routing

    def set_fit_request(self, **requests: Request) -> Self:
        """Say which of `fit`'s arguments, such as `sample_weight` or `groups`, are routed to it.

        Each request is True to receive the argument, False to ignore it, None to refuse it, or the
        alias that it is passed under. This needs
        `sklearn.set_config(enable_metadata_routing=True)`.
        """
        return self._set_requests("fit", requests)

    def set_score_request(self, **requests: Request) -> Self:
        """As `set_fit_request`, for the `sample_weight` of `score`."""
        return self._set_requests("score", requests)

    def set_predict_request(self, **requests: Request) -> Self:
        """As `set_fit_request`, for the `return_std` of a regressor's `predict`."""
        return self._set_requests("predict", requests)

    def _set_requests(self, method: str, requests: dict[str, Request]) -> Self:
        from sklearn import get_config
        from sklearn.utils.metadata_routing import UNCHANGED

        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                f"set_{method}_request needs sklearn.set_config(enable_metadata_routing=True)."
            )
        routing, known = self.get_metadata_routing(), self._routable_arguments(method)
        for name, request in requests.items():
            if name not in known:
                raise TypeError(f"{method} takes no {name!r}; it accepts {', '.join(known)}.")
            if request != UNCHANGED:
                getattr(routing, method).add_request(param=name, alias=request)
        self._metadata_request = routing
        return self

    def _routable_arguments(self, method: str) -> list[str]:
        """List the arguments after `self`, X and y of `method`, in this class and its bases."""
        versions = (vars(kind)[method] for kind in type(self).__mro__ if method in vars(kind))
        first = 2 if method == "predict" else 3
        extras = (p for one in versions for p in list(signature(one).parameters.values())[first:])
        return list(dict.fromkeys(p.name for p in extras if p.kind != p.VAR_KEYWORD))


def documented(estimator: Class) -> Class:
    """Decorate an estimator's class: add its parameters to its docstring."""
    estimator.__doc__ = append_parameters(estimator.__doc__, estimator, "Parameters")
    return estimator


def append_parameters(docstring: str | None, options: type, title: str) -> str:
    """Append a section with the default and the meaning of each field of a dataclass."""
    lines = [cleandoc(docstring or ""), "", title, "-" * len(title)]
    meanings = {field.name: field.metadata["doc"] for field in fields(options)}
    for name, parameter in signature(options).parameters.items():
        lines.append(f"{name} : default={parameter.default!r}")
        lines += textwrap.wrap(meanings[name], 92, initial_indent="    ", subsequent_indent="    ")
    return "\n".join(lines)
