import ctypes
import importlib
import runpy
import sys

import numba
import pytest

from evoens.nn import intrinsics
from evoens.runtime import compiling
from evoens.runtime.compiling import kernel
from tests.support import printed, python

FIT = """
import evoens, numpy as np
from numba.core import event
X = np.random.default_rng(0).normal(size=(60, 2))
with event.install_recorder("numba:compile") as compiled:
    model = evoens.GEMSClassifier(n_networks=3, metric="accuracy", random_state=0)
    model.fit(X, X[:, 0] > 0)
print(len(compiled.buffer) > 0, model.predict_proba(X)[:, 0].sum())
"""
TOY = {
    "__init__": "",
    "unrelated": "",
    "constants": "FACTOR = 2",
    "helpers": """
from evoens.runtime.compiling import subroutine
from . import constants
@subroutine()
def scaled(x):
    return constants.FACTOR * x
""",
    "kernels": """
from evoens.runtime.compiling import kernel
from toy.helpers import scaled
@kernel
def entry(x):
    return scaled(x)
""",
}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """The folder of a package with one kernel, whose cache is in its `__pycache__`."""
    (tmp_path / "toy").mkdir()
    for name, source in TOY.items():
        (tmp_path / "toy" / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    return tmp_path / "toy"


def run_anew():
    """What a new process would get from the toy kernel, and whether it would have to compile."""
    compiling._read.cache_clear()
    entry = importlib.import_module("toy.kernels").entry
    result = entry(21)
    for name in [name for name in sys.modules if name.split(".")[0] == "toy"]:
        del sys.modules[name]
    return result, "compiled" if entry.stats.cache_misses else "cached"


def test_a_second_process_compiles_nothing_and_fits_the_same_model():
    result = printed(python(FIT)).split()[1]
    assert printed(python(FIT)).split() == ["False", result]


def test_processes_share_a_cold_cache_even_with_different_signatures(toy):
    code = "from toy.kernels import entry; print([entry(x) for x in {}], *entry.stats.cache_misses)"
    options = {"cwd": toy.parent, "env": {"NUMBA_CACHE_DIR": str(toy / "cache")}}
    cold = [python(code.format([x]), **options) for x in (1, 1.5, 1)]
    assert [printed(process).split()[0] for process in cold] == ["[2]", "[3.0]", "[2]"]
    assert printed(python(code.format([1, 1.5]), **options)) == "[2, 3.0]"


def test_compiling_is_announced_once_and_only_when_it_happens(toy):
    code = "from toy.kernels import entry; entry(1), entry(1.5)"
    options = {"cwd": toy.parent, "env": {"NUMBA_CACHE_DIR": str(toy / "cache")}}
    cold, warm = (python(code, **options).communicate() for _ in range(2))
    assert cold[0] == "" and cold[1].count("evoens is compiling") == 1 and warm == ("", "")


def test_another_librarys_compiling_is_not_announced():
    code = "import evoens.runtime.compiling, numba; numba.njit(lambda x: x)(1)"
    assert python(code).communicate() == ("", "")


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("constants", "2", "3", (63, "compiled")),
        ("helpers", "* x", "+ x", (23, "compiled")),
        ("kernels", "scaled(x)", "-scaled(x)", (-42, "compiled")),
        ("unrelated", "", "pass", (42, "cached")),
    ],
)
def test_a_kernel_is_compiled_again_when_what_it_imports_changes(toy, name, old, new, expected):
    assert run_anew() == (42, "compiled")
    (toy / f"{name}.py").write_text(TOY[name].replace(old, new))
    assert run_anew() == expected and run_anew() == (expected[0], "cached")


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: whole[: len(whole) // 2],
        lambda whole: whole[:500] + bytes([whole[500] ^ 1]) + whole[501:],
    ],
    ids=["empty", "cut short", "one bit"],
)
def test_a_damaged_cache_file_is_replaced(toy, damage):
    run_anew()
    [file] = (toy / "__pycache__").iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [run_anew(), run_anew()] == [(42, "compiled"), (42, "cached")]


def test_a_cache_file_that_cannot_be_read_or_written_is_done_without(toy):
    run_anew()
    [file] = (toy / "__pycache__").iterdir()
    file.unlink()
    file.mkdir()  # Unlike permissions, this also stops root.
    assert run_anew() == (42, "compiled") and list(file.parent.iterdir()) == [file]


def test_kernels_work_without_a_writable_cache_folder(monkeypatch):
    def refuse(self):
        raise PermissionError

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", refuse)

    def double(x):
        return 2 * x

    assert kernel(double)(21) == 42 and kernel(double).stats.cache_path is None


def test_a_scipy_with_64_bit_blas_integers_is_refused(monkeypatch):
    @ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_int64)] * 3)
    def ilaver(major, minor, patch):
        major[0], minor[0], patch[0] = 3, 12, 0

    address = ctypes.cast(ilaver, ctypes.c_void_p).value
    monkeypatch.setattr("numba.extending.get_cython_function_address", lambda *name: address)
    monkeypatch.setattr("llvmlite.binding.add_symbol", lambda *symbol: None)
    with pytest.raises(ImportError, match="64-bit integers"):
        runpy.run_path(intrinsics.__file__)


def test_a_fit_without_the_compiler_names_the_cause():
    code = "import evoens; evoens.MLPRegressor().fit([[0], [1]], [0, 1])"
    assert (
        "unset NUMBA_DISABLE_JIT" in python(code, env={"NUMBA_DISABLE_JIT": "1"}).communicate()[1]
    )
