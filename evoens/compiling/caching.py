"""The cache of compiled kernels, in Numba's folder but in files of our own.

Numba's files notice a change only in the kernel's own source file, and are trusted when damaged.
"""

import ast
import hashlib
import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps


class KernelCache(FunctionCache):
    """What cannot be read is compiled again, and what cannot be written is not kept."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        own = Path(function.__code__.co_filename)
        root = own.parents[function.__module__.count(".") + (own.stem == "__init__")]
        stamp = numba.__version__, self._impl.locator.get_source_stamp(), _digests(root, own)
        self._cache_file = _ChecksummedFiles(Path(self.cache_path, self._impl.filename_base), stamp)

    def save_overload(self, sig: tuple, data: CompileResult) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


class _ChecksummedFiles:
    """One file for each signature and processor. It starts with a hash of its content and of the
    sources, so a stale file and a damaged one fail the same test."""

    def __init__(self, stem: Path, stamp: tuple) -> None:
        self._stem, self._stamp = stem, stamp

    def load(self, key: tuple) -> object:
        try:
            checksum, _, content = self._path(key).read_bytes().partition(b"\n")
        except OSError:
            return None
        return pickle.loads(content) if checksum == self._checksum(content) else None

    def save(self, key: tuple, compiled: object) -> None:
        content = dumps(compiled)
        partial = self._stem.with_name(f"{uuid.uuid4().hex}.partial")
        try:
            partial.write_bytes(self._checksum(content) + b"\n" + content)
            partial.replace(self._path(key))
        finally:
            partial.unlink(missing_ok=True)

    def _path(self, key: tuple) -> Path:
        return Path(f"{self._stem}.{_digest(repr(key).encode())[:16]}.nbc")

    def _checksum(self, content: bytes) -> bytes:
        return _digest(repr(self._stamp).encode() + content).encode()


def _digests(root: Path, source: Path) -> list[str]:
    """Digests of a source file and of every file under `root` that it imports, even indirectly."""
    found = [source]
    for file in found:  # The list grows as it is read, so this is a breadth-first search.
        found += _read(root, file)[1].difference(found)
    return sorted(_read(root, file)[0] for file in found)


@cache
def _read(root: Path, source: Path) -> tuple[str, frozenset[Path]]:
    """A file's digest, and the files of its own package that it imports."""
    text = source.read_bytes()
    package = source.parent.relative_to(root).parts
    names = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), ".".join(package))
            names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    own = [name.split(".") for name in names if name.partition(".")[0] in package[:1]]
    stems = [root.joinpath(*parts) for parts in own]
    files = [file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py")]
    return _digest(text), frozenset(filter(Path.is_file, files))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
