"""scikit-learn's metadata routing. scikit-learn is imported only when it is used."""

from inspect import signature
from typing import Any, Self

Request = bool | str | None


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
