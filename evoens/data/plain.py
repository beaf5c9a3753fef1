"""The base of fitted records that cache what they derive."""

from functools import cached_property
from typing import Any


class PlainData:
    """It pickles without its cached properties, so predicting never enlarges a pickle."""

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }
