"""Model files: one `.npz` of arrays and a JSON header. `docs/format.md` describes them."""

import hashlib
import json
import math
import os
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from evoens.io.migration import migrated
from evoens.io.values import pack, pack_parameter, unpack

VERSION = 4

FilePath = str | os.PathLike[str]


def write(path: FilePath, kind: str, parameters: dict[str, Any], result: object) -> None:
    """Write beside `path` and then rename, so that `path` is always a whole file."""
    arrays: dict[str, np.ndarray] = {}
    header: dict[str, Any] = {
        "format": "evoens",
        "version": VERSION,
        "kind": kind,
        "parameters": {name: pack_parameter(value, arrays) for name, value in parameters.items()},
        "state": {"result": pack(result, arrays)},
    }
    header["arrays"] = [(array.dtype.name, array.shape) for array in arrays.values()]
    arrays = _pooled(arrays.values())
    arrays["header"] = np.frombuffer(json.dumps(header, allow_nan=False).encode(), np.uint8)
    try:
        _replace(Path(path).resolve(), arrays)
    except OSError as error:  # It would name the partial file, or no file.
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


def _pooled(arrays: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """One for each type, since an archive takes longer over an entry than over a small array."""
    pools = defaultdict(list)
    for array in arrays:
        pools[array.dtype.name].append(array.ravel())
    return {name: np.concatenate(parts) for name, parts in pools.items()}


def _unpooled(pools: dict[str, np.ndarray], listed: list[list]) -> Iterator[tuple[str, np.ndarray]]:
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
    """What `write` was given: the kind, the parameters and the state."""
    with open(path, "rb") as file, blaming(path):
        if file.read(2) != b"PK":
            raise ValueError("it is not an .npz archive")
        file.seek(0)
        archive = np.load(file, allow_pickle=False)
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
        arrays = dict(_unpooled(arrays, header["arrays"])) if "arrays" in header else arrays
        parameters, state = (
            {name: unpack(value, arrays) for name, value in header[part].items()}
            for part in ("parameters", "state")
        )
        return header["kind"], parameters, migrated(header["version"], header["kind"], state)


@contextmanager
def blaming(path: FilePath) -> Iterator[None]:
    """Whatever fails inside is the file's fault, and becomes one kind of error."""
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
