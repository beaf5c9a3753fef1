"""The disk cache of compiled kernels. It uses Numba's folder, but another file format.

Numba's format has two faults. It notices a change only in the file that defines a kernel, and not
in a subroutine or a constant that the kernel imports. And it loads a damaged file unchecked. Here,
each file has a checksum of its content and of all sources that the kernel imports.
"""

import ast
import hashlib
import logging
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
    """Numba's cache of one kernel, with checksums. A file that cannot be read counts as absent, and
    a file that cannot be written is skipped."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        source = Path(function.__code__.co_filename)
        root = source.parents[function.__module__.count(".") + (source.stem == "__init__")]
        stamp = numba.__version__, self._impl.locator.get_source_stamp(), _digests(root, source)
        self._cache_file = _ChecksummedFiles(Path(self.cache_path, self._impl.filename_base), stamp)

    def load_overload(self, sig: tuple, target_context: object) -> CompileResult | None:
        if (compiled := super().load_overload(sig, target_context)) is None:
            _announce_compiling()
        return compiled

    def save_overload(self, sig: tuple, data: CompileResult) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


@cache  # So that each process says it only once.
def _announce_compiling() -> None:
    message = "evoens is compiling its kernels, which takes some seconds."
    logging.getLogger("evoens").warning("%s They are kept for next time.", message)


class _ChecksummedFiles:
    """The cache files of one kernel: one for each signature and processor.

    A file's first line is a hash of the rest of the file and of `stamp`, which identifies the
    sources. So a stale file and a damaged file fail the same test.
    """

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
    """The digest of a source file, and the files of the package under `root` that it imports."""
    text = source.read_bytes()
    package = source.parent.relative_to(root).parts
    names = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), ".".join(package))
            names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    modules = [name.split(".") for name in names if name.partition(".")[0] in package[:1]]
    stems = [root.joinpath(*parts) for parts in modules]
    files = [file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py")]
    return _digest(text), frozenset(filter(Path.is_file, files))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
