"""scikit-learn's conventions for parameters, metadata and docstrings, without scikit-learn."""

import inspect
import textwrap
from dataclasses import fields
from inspect import signature
from typing import Any, Self, TypeVar

Request = bool | str | None

Class = TypeVar("Class", bound=type)


class Routing:
    """Tells pipelines and searches which arguments to pass on to `fit` and `score`."""

    _metadata_request: Any  # scikit-learn's `clone` and scorers look for this name.

    def get_metadata_routing(self) -> Any:
        """What `fit` and `score` ask for. To route an argument that has no request is an error."""
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        if hasattr(self, "_metadata_request"):
            return get_routing_for_object(self._metadata_request)
        routing = MetadataRequest(owner=type(self).__name__)
        for method in ("fit", "score"):
            for name in self._metadata(method):
                getattr(routing, method).add_request(param=name, alias=None)
        return routing

    def set_fit_request(self, **requests: Request) -> Self:
        """Say which of `fit`'s arguments, such as `sample_weight` or `groups`, are routed to it.

        Each is True to get it, False to go without, None to refuse it, or the name that it is
        passed under. This needs `sklearn.set_config(enable_metadata_routing=True)`.
        """
        return self._request("fit", requests)

    def set_score_request(self, **requests: Request) -> Self:
        """As `set_fit_request`, for the `sample_weight` of `score`."""
        return self._request("score", requests)

    def _request(self, method: str, requests: dict[str, Request]) -> Self:
        from sklearn import get_config
        from sklearn.utils.metadata_routing import UNCHANGED

        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                f"set_{method}_request needs sklearn.set_config(enable_metadata_routing=True)."
            )
        routing, known = self.get_metadata_routing(), self._metadata(method)
        for name, request in requests.items():
            if name not in known:
                raise TypeError(f"{method} takes no {name!r}; it accepts {', '.join(known)}.")
            if request != UNCHANGED:
                getattr(routing, method).add_request(param=name, alias=request)
        self._metadata_request = routing
        return self

    def _metadata(self, method: str) -> list[str]:
        """The names of a method's arguments, other than the table."""
        owners = (vars(kind)[method] for kind in type(self).__mro__ if method in vars(kind))
        every = (p for owner in owners for p in list(signature(owner).parameters.values())[3:])
        return list(dict.fromkeys(p.name for p in every if p.kind != p.VAR_KEYWORD))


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


def parameters_of(group: type) -> dict[str, tuple[object, str]]:
    """The default and the meaning of each parameter of a dataclass of options."""
    return {entry.name: (entry.default, entry.metadata["doc"]) for entry in fields(group)}


def section(parameters: dict[str, tuple[object, str]], title: str = "Parameters") -> str:
    """Those as a section of a docstring."""
    lines = ["", "", title, "-" * len(title)]
    for name, (default, meaning) in parameters.items():
        lines.append(f"{name} : default={default!r}")
        lines += textwrap.wrap(meaning, 92, initial_indent="    ", subsequent_indent="    ")
    return "\n".join(lines)


def documented(estimator: Class) -> Class:
    """Add the estimator's parameters to its docstring."""
    known = parameters_of(estimator)
    ordered = {name: known[name] for name in inspect.signature(estimator).parameters}
    estimator.__doc__ = inspect.cleandoc(estimator.__doc__ or "") + section(ordered)
    return estimator
