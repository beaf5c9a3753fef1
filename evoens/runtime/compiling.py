"""Compiling kernels with Numba, caching them, and the arrays that they work on.

A *kernel* is a compiled function that Python calls. A *subroutine* is a compiled function that only
other compiled functions call.

Compiled code allocates nothing: its caller passes in every array. So Numba's reference counting is
switched off. `tests/test_numba_internals.py` checks each private name of Numba that is used.

Numba's cache has two faults. It notices a change only in the file that defines a kernel, and not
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
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import config, njit, types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.extending import intrinsic as numba_intrinsic
from numba.np.arrayobj import populate_array
from numpy.typing import DTypeLike

if config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise RuntimeError("The kernels of evoens cannot run as plain Python: unset NUMBA_DISABLE_JIT.")

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",  # Division by zero gives inf or NaN; a check would stop vectorising.
    "no_cfunc_wrapper": True,  # No kernel is called from C, so that wrapper need not be compiled.
    "_nrt": False,  # Counting references would cost an atomic operation for each view of an array.
}

intrinsic: Any = numba_intrinsic
"""Numba's decorator for a function that emits LLVM code. Numba supplies the function's first
argument, the typing context, so its signature is hidden from the type checker."""


def kernel(function: Function) -> Function:
    """Compile `function` on first use, cache the result on disk, and run it without the GIL."""
    return _compile(function, nogil=True)


def brief_kernel(function: Function) -> Function:
    """A `kernel` that keeps the GIL, because it ends sooner than another thread could wake."""
    return _compile(function, nogil=False)


def subroutine(*, reorder_sums: bool = False) -> Callable[[Function], Function]:
    """Compile a function that only kernels call; it is cached as part of them.

    `reorder_sums` lets sums be vectorised and fused. NaN and infinity keep their meaning.
    """
    options: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}
    options["fastmath"] = {"reassoc", "contract"} if reorder_sums else False
    return cast(Callable[[Function], Function], njit(**options))


def _compile(function: Function, nogil: bool) -> Function:
    compiled: Any = njit(nogil=nogil, **_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # No cache folder is writable, or there is no source.
        compiled._cache = KernelCache(function)
    return compiled


class KernelCache(FunctionCache):
    """Numba's cache of one kernel, with checksums. A file that cannot be read counts as absent, and
    a file that cannot be written is skipped."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        source = Path(function.__code__.co_filename)
        # `root` is the folder that holds the package: up one level for each dot in the name.
        root = source.parents[function.__module__.count(".") + (source.stem == "__init__")]
        stamp = numba.__version__, self._impl.locator.get_source_stamp(), _digests(root, source)
        # Numba loads and saves through this attribute, by a key of signature and processor.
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
        # The file gets its real name only once it is complete, so no process reads half of it.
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
    # Keep this package's names. Each may be a module, a package, or neither, such as a function.
    modules = [name.split(".") for name in names if name.partition(".")[0] in package[:1]]
    stems = [root.joinpath(*parts) for parts in modules]
    files = [file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py")]
    return _digest(text), frozenset(filter(Path.is_file, files))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def aligned(size: int, dtype: DTypeLike) -> np.ndarray:
    """An array of `size` zeros whose first byte starts a cache line of 64 bytes."""
    memory = np.zeros(size + 16, dtype)
    # Skip to the next multiple of 64 bytes. The 16 spare items, of 4 or 8 bytes, leave room for it.
    return memory[-memory.ctypes.data % 64 // memory.itemsize :][:size]


@intrinsic
def part(typing_context: Any, array: Any, start: Any, *shape: Any) -> Any:
    """In compiled code, `part(array, start, *shape)` is `array.ravel()[start:]`, cut off and
    reshaped to `shape`. It is a view, and `array` must be C-contiguous.

    Numba takes several times as long to compile a slice or a reshape. This function gets the
    arguments' types, and returns a signature and `generate`, which emits code for their `values`.
    """
    assert array.layout == "C"
    kind = array.copy(ndim=len(shape))  # The view's type.

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = context.make_array(array)(context, builder, values[0])
        first, sides = values[1], cgutils.unpack_tuple(builder, values[2])
        one = size = first.type(1)
        strides: list[Any] = []
        for side in reversed(sides):  # C-order strides in bytes. `size` ends as the item count.
            strides.insert(0, builder.mul(size, whole.itemsize))
            size = builder.mul(size, side)
        if context.enable_boundscheck:  # Both ends must lie in [0, number of items].
            for end in first, builder.add(first, size):
                cgutils.do_boundscheck(context, builder, end, builder.add(whole.nitems, one))
        # `gep` gives the address of the item `first`. The None means that the view owns no memory.
        view, data = context.make_array(kind)(context, builder), builder.gep(whole.data, [first])
        return populate_array(view, data, sides, strides, whole.itemsize, None)._getvalue()

    return kind(array, types.intp, types.StarArgTuple([types.intp] * len(shape))), generate
