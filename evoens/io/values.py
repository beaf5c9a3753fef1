"""Plain data as JSON, with its arrays set aside. The tags here are part of the file format."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from evoens.data.predictions import Layout
from evoens.data.schema import Schema
from evoens.data.targets import Classes, Quantities
from evoens.data.text import TextColumn
from evoens.data.times import TimeColumn
from evoens.data.zones import Zone
from evoens.io.migration import OLD_RECORDS
from evoens.losses import Link
from evoens.model import results
from evoens.model.embedding import Embedding
from evoens.model.encoder import Encoder
from evoens.model.external import OpaqueMember
from evoens.model.featured import EvolvedFeatures
from evoens.model.forecast import DampedForecast
from evoens.model.formula import FormulaMember, Node, Variable
from evoens.model.interface import LoweredMember, Operation
from evoens.model.intervals import ResidualQuantiles
from evoens.model.legacy import RampedForecast
from evoens.model.member import BaggedMember
from evoens.model.mix import Mix, Step
from evoens.model.model import Model
from evoens.model.nearest import Nearest
from evoens.model.widening import Widening
from evoens.nn.network import Checkpoint, Network


@dataclass(frozen=True)
class NotSaved:
    """Stands for a parameter that was code, such as a splitter. A new fit refuses it by name."""

    what: str


# A record's tag in a file is its class's name, so renaming a class needs an entry in the migration.
_TAGS: dict[type, str] = {
    record: record.__name__
    for record in (
        *(results.Result, results.BlendResult, results.Backtest, results.ColumnReport, NotSaved),
        *(Model, Schema, TimeColumn, Zone, TextColumn, Classes, Quantities, Layout),
        *(BaggedMember, Network, Checkpoint, Link, Encoder, Embedding, EvolvedFeatures),
        *(LoweredMember, Operation, FormulaMember, Node, Variable, Mix, Step, Nearest),
        *(ResidualQuantiles, Widening, DampedForecast, RampedForecast),
    )
}
_RECORDS = {tag: record for record, tag in _TAGS.items()} | OLD_RECORDS


def pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """JSON for `value`. Its arrays are added to `arrays`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, tuple):
        return [item if type(item) is str else pack(item, arrays) for item in value]
    if isinstance(value, list):
        return {"list": pack(tuple(value), arrays)}
    if isinstance(value, dict):
        return {"dict": pack(tuple(value.items()), arrays)}
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return {"objects": pack(tuple(value.tolist()), arrays)}
    if isinstance(value, np.ndarray):
        arrays[name := f"a{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, OpaqueMember):
        value.refuse()
    if isinstance(value, Classes):
        value = value.plain()
    if type(value) in _TAGS:
        names = [field.name for field in fields(value) if field.metadata.get("saved", True)]
        return {_TAGS[type(value)]: {name: pack(getattr(value, name), arrays) for name in names}}
    raise TypeError(f"A {type(value).__name__} cannot be saved.")


def pack_parameter(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """As `pack`, but a parameter that is not plain data leaves only its type's name."""
    try:
        pack(value, {})
    except TypeError:
        value = NotSaved(type(value).__name__)
    return pack(value, arrays)


def unpack(packed: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The value that `pack` was given. Each array is taken out of `arrays`."""
    if isinstance(packed, list):
        return tuple([item if type(item) is str else unpack(item, arrays) for item in packed])
    if not isinstance(packed, dict):
        return packed
    [(tag, content)] = packed.items()
    if record := _RECORDS.get(tag):
        return record(**{name: unpack(part, arrays) for name, part in content.items()})
    builders: dict[str, Any] = {
        "array": arrays.pop,
        "bytes": bytes.fromhex,
        "dict": dict,
        "float": float,
        "list": list,
        "objects": lambda items: np.array(items, dtype=object),
    }
    return builders[tag](unpack(content, arrays))
