"""Reading the user's table. Nothing here is fitted to y."""

from functools import cached_property
from typing import Any


class PlainData:
    """Base of the dataclasses in a fitted model that use `cached_property`.

    The cached values are not pickled, so a model's pickle is as small after `predict` as before.
    """

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }
