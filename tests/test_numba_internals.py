"""Every part of Numba that evoens uses and Numba does not promise to keep.

Run this file first after an upgrade. The imports are inside the tests, so that a name that has
gone fails its own test and not the collection.
"""

import ast
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

import evoens

PUBLIC = ("numba.extending.", "llvmlite.ir", "llvmlite.binding")
PUBLIC_NAMES = {"numba", "numba.config", "numba.njit", "numba.types", "numba.core.event"}
PRIVATE_IMPORTS = {
    "numba.core.caching.FunctionCache": "runtime/compiling.py",
    "numba.core.compiler.CompileResult": "runtime/compiling.py",
    "numba.core.serialize.dumps": "runtime/compiling.py",
    "numba.np.arrayobj.populate_array": "runtime/compiling.py",
    "numba.core.cgutils": "runtime/compiling.py, nn/intrinsics.py and nn/intrinsics.py",
}


@contextmanager
def relying_on(name, files):
    """Turns any failure into one that says what has changed, and where to mend it."""
    try:
        yield
    except (Exception, pytest.fail.Exception) as error:
        pytest.fail(
            f"Numba {version('numba')} (llvmlite {version('llvmlite')}) has changed {name}, which "
            f"evoens relies on. Adapt {files}. The symptom: {error!r}"
        )


def double(x):
    return 2 * x


def test_every_private_import_is_listed_here():
    imported = set()
    for file in Path(evoens.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imported |= {prefix + alias.name for alias in node.names}
    of_numba = {name for name in imported if name.startswith(("numba", "llvmlite"))}
    private = {name for name in of_numba - PUBLIC_NAMES if not name.startswith(PUBLIC)}
    assert private == PRIVATE_IMPORTS.keys()


@pytest.mark.parametrize("name", PRIVATE_IMPORTS)
def test_a_private_import_exists(name):
    module, _, attribute = name.rpartition(".")
    with relying_on(name, PRIVATE_IMPORTS[name]):
        getattr(import_module(module), attribute)


def test_the_options_that_leave_out_reference_counts_and_wrappers():
    with relying_on("the option _nrt, no_cfunc_wrapper or no_cpython_wrapper", "compiling/"):
        from numba import njit

        from evoens.runtime.compiling import subroutine

        def markers(decorator):
            identity = decorator(lambda array: array)
            identity.compile("(float64[::1],)")
            [code] = identity.inspect_llvm().values()
            return [marker in code for marker in ("NRT_incref", "cfunc", "PyArg_")]

        assert all(markers(njit)) and not any(markers(subroutine()))


def test_a_dispatcher_uses_the_cache_that_it_is_given(tmp_path, monkeypatch):
    with relying_on("Dispatcher._cache or the inside of FunctionCache", "runtime/compiling.py"):
        from numba import config
        from numba.core.caching import FunctionCache

        from evoens.runtime.compiling import kernel

        monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
        assert "_cache_file" in vars(FunctionCache(double))
        cold, warm = kernel(double), kernel(double)
        assert cold(21) == warm(21) == 42
        assert cold.stats.cache_misses and warm.stats.cache_hits
        # Numba's own files would be an index and its data.
        assert [file.suffix for file in tmp_path.rglob("*.nb?")] == [".nbc"]


def test_an_intrinsic_can_make_a_view_of_an_array():
    with relying_on("populate_array, make_array or StarArgTuple", "runtime/compiling.py"):
        from numba import njit

        from evoens.runtime.compiling import part

        assert njit(lambda array: part(array, 1, 2, 3)[1, 2])(np.arange(7.0)) == 6


def test_an_intrinsic_can_check_bounds():
    with relying_on("enable_boundscheck or do_boundscheck", "runtime/compiling.py"):
        from numba import njit

        from evoens.runtime.compiling import part

        with pytest.raises(IndexError):
            njit(boundscheck=True)(lambda array: len(part(array, 1, 5)))(np.zeros(5))


def test_an_intrinsic_can_learn_the_processors_features():
    with relying_on("the result of codegen().magic_tuple()", "nn/intrinsics.py"):
        from llvmlite import binding
        from numba import config, njit

        features = njit(double).targetctx.codegen().magic_tuple()[2]
        if config.CPU_NAME is None and config.CPU_FEATURES is None and config.ENABLE_AVX:
            assert features == binding.get_host_cpu_features().flatten()


def test_an_intrinsic_can_emit_loops_over_vectors():
    with relying_on("the loops of cgutils, or get_data_type", "nn/intrinsics.py"):
        from numba import njit

        from evoens.nn.intrinsics import LANES, multiplier

        multiply = multiplier(1)
        b, out = np.ones((2, LANES)), np.zeros((1, LANES))
        njit(lambda a, b, out: multiply(a, (2, 1), b, out, LANES))(np.array([2.0, 3.0]), b, out)
        assert (out == 5).all()


def test_an_intrinsic_can_call_lapack_by_name():
    with relying_on("get_or_insert_function or alloca_once_value", "nn/intrinsics.py"):
        from numba import njit

        from evoens.nn.intrinsics import fortran

        lower, matrix = np.uint8(ord("L")), np.full((1, 1), 9.0)
        factor = njit(lambda matrix, fault: fortran("potrf", (lower, 1, matrix, 1, fault)))
        factor(matrix, np.zeros(1, np.int32))
        assert matrix[0, 0] == 3
