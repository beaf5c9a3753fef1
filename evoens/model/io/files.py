"""Model files: one `.npz` of arrays and a JSON header. `docs/format.md` describes them.

`pack` turns the fitted dataclasses (*records*) into JSON, in which the arrays are only named: "a0",
"a1", and so on. The archive has one flat *pool* of all arrays of each dtype, the "header", and a
"checksum". The header's list "arrays" has each array's dtype and shape, to cut the pools up again.
"""

import hashlib
import json
import math
import os
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from evoens.data.predictions import Layout
from evoens.data.schema import Schema
from evoens.data.targets import Classes, Quantities
from evoens.data.text import TextColumn
from evoens.data.times import TimeColumn
from evoens.data.zones import Zone
from evoens.losses import Link
from evoens.model import results
from evoens.model.encoders import Embedding, Encoder
from evoens.model.external import OpaqueMember
from evoens.model.forecast import DampedForecast
from evoens.model.formula import FormulaMember, Node, Variable
from evoens.model.imputer import Imputer
from evoens.model.interface import LoweredMember, Operation
from evoens.model.intervals import BlankCosts, ResidualQuantiles, Widening
from evoens.model.io.migration import OLD_RECORDS, RampedForecast, migrated
from evoens.model.member import BaggedMember, EvolvedFeatures
from evoens.model.mix import Mix, Step
from evoens.model.model import Model
from evoens.model.nearest import Nearest
from evoens.nn.network import Checkpoint, Network

VERSION = 4

FilePath = str | os.PathLike[str]


def write(path: FilePath, kind: str, parameters: dict[str, Any], result: object) -> None:
    """Write beside `path` and then rename, so that `path` is always a whole file. `kind` is the
    name of the estimator's class, and `result` is its fitted state."""
    arrays: dict[str, np.ndarray] = {}
    header: dict[str, Any] = {
        "format": "evoens",
        "version": VERSION,
        "kind": kind,
        "parameters": {
            name: pack_parameter(name, value, arrays) for name, value in parameters.items()
        },
        "state": {"result": pack(result, arrays)},
    }
    header["arrays"] = [(array.dtype.name, array.shape) for array in arrays.values()]
    arrays = _pooled(arrays.values())
    arrays["header"] = np.frombuffer(json.dumps(header, allow_nan=False).encode(), np.uint8)
    try:
        _replace(Path(path).resolve(), arrays)
    except OSError as error:  # Name `path`, where the error names the temporary file or none.
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


def _pooled(arrays: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """Join the arrays into one pool for each dtype, since each entry of an archive costs time."""
    pools = defaultdict(list)
    for array in arrays:
        pools[array.dtype.name].append(array.ravel())
    return {name: np.concatenate(parts) for name, parts in pools.items()}


def _unpooled(pools: dict[str, np.ndarray], listed: list[list]) -> Iterator[tuple[str, np.ndarray]]:
    """Undo `_pooled`: cut each `listed` (dtype, shape) off the front of its pool, and name it."""
    for number, (name, shape) in enumerate(listed):
        pool, size = pools[name], math.prod(shape)
        pools[name] = pool[size:]
        yield f"a{number}", pool[:size].reshape(shape)


def _replace(target: Path, arrays: dict[str, Any]) -> None:
    partial = target.parent / f".{uuid.uuid4().hex}.partial"
    try:
        with partial.open("xb") as file:
            if target.exists():  # A private file stays private.
                partial.chmod(target.stat().st_mode)
            np.savez(file, checksum=_checksum(arrays), **arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def read(path: FilePath) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """What `write` was given: the kind, the parameters and the state.

    The state is {"result": result}, to which `migrated` converts the state of a version 1 file.
    """
    with open(path, "rb") as file, blaming(path):
        if file.read(2) != b"PK":  # Every zip archive starts with these bytes.
            raise ValueError("it is not an .npz archive")
        file.seek(0)
        archive = np.load(file, allow_pickle=False)
        # A compressed archive could unpack to far more memory than the file's size.
        if sum(entry.file_size for entry in archive.zip.infolist()) > os.path.getsize(path):
            raise ValueError("it is compressed, and model files are not")
        header = json.loads(archive["header"].tobytes()) if "header" in archive else {}
        if header.get("format") != "evoens":
            raise ValueError("it has no evoens header")
        if header["version"] > VERSION:
            raise ValueError(
                f"it has the newer format version {header['version']}, and this release reads up "
                f"to {VERSION}; upgrade evoens"
            )
        arrays = dict(archive)
        if arrays.pop("checksum").tobytes() != _checksum(arrays).tobytes():
            raise ValueError("it was altered after saving: its checksum does not match")
        # An older file has no pools, but an entry for each array.
        arrays = dict(_unpooled(arrays, header["arrays"])) if "arrays" in header else arrays
        parameters, state = (
            {name: unpack(value, arrays) for name, value in header[part].items()}
            for part in ("parameters", "state")
        )
        return header["kind"], parameters, migrated(header["version"], header["kind"], state)


@contextmanager
def blaming(path: FilePath) -> Iterator[None]:
    """Turn any exception in the block into a ValueError that says the file cannot be loaded."""
    try:
        yield
    except Exception as error:
        cause = error if type(error) is ValueError else f"it is damaged or cut short ({error!r})"
        raise ValueError(f"Cannot load {os.fspath(path)!r} as an evoens model: {cause}.") from None


def _checksum(arrays: dict[str, np.ndarray]) -> np.ndarray:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {list(array.shape)}\n".encode())
        digest.update(array.tobytes())
    return np.frombuffer(digest.digest(), np.uint8)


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
        *(ResidualQuantiles, Widening, BlankCosts, Imputer, DampedForecast, RampedForecast),
    )
}
_RECORDS = {tag: record for record, tag in _TAGS.items()} | OLD_RECORDS


def pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """JSON for `value`. Its arrays are added to `arrays`.

    A tuple becomes a JSON list. Any other type that JSON lacks becomes {tag: content}, such as
    {"float": "nan"}, {"list": [1, 2]}, {"array": "a0"}, or {"Link": {its fields}} for a record.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, tuple):  # Texts skip the call for speed, since levels may be many.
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
        value.refuse()  # The user's own estimator is code, so this raises a ValueError.
    if isinstance(value, Classes):
        value = value.plain()  # Labels of a type that a file cannot hold become text.
    if type(value) in _TAGS:
        names = [field.name for field in fields(value) if field.metadata.get("saved", True)]
        return {_TAGS[type(value)]: {name: pack(getattr(value, name), arrays) for name in names}}
    raise TypeError(f"A {type(value).__name__} cannot be saved.")


def pack_parameter(name: str, value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """As `pack`, but any other container, such as a set or a pandas index, becomes a dict or a
    list. A parameter that is not plain data leaves only its type's name."""
    # A pandas series gives signs by their labels, but lists columns by its values.
    if isinstance(value, Mapping) or (name == "monotonic_cst" and hasattr(value, "items")):
        value = dict(value.items())
    elif isinstance(value, Collection) and not isinstance(value, str | tuple | np.ndarray):
        value = list(value)
    try:
        pack(value, {})  # Try it first, so that a failure leaves nothing behind in `arrays`.
    except TypeError:
        value = NotSaved(type(value).__name__)
    return pack(value, arrays)


def unpack(packed: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The value that `pack` was given. Each array is popped from `arrays`, and so is used once."""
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
