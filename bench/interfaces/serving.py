"""Using a fitted model: predicting, explaining, saving and the exports."""

import ctypes
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import catboost
import numpy as np
import onnxruntime
import polars as pl

import evoens
from bench.interfaces.cases import MIXED, NUMBERS, Timing, best, fitted
from bench.peers import fitting
from bench.tables import load

_BATCH = 50_000


def timings(quick: bool) -> Iterator[Timing]:
    names = [*NUMBERS.values(), *MIXED.values()][:: 2 if quick else 1]
    for name in names:
        for n_rows in 1, _BATCH // (10 if quick else 1):
            yield from _predictions(name, n_rows)
    for name in list(NUMBERS.values())[: 1 if quick else None]:
        yield from _reports(name)
        with TemporaryDirectory() as folder:
            yield from _files(name, Path(folder))
            yield from _exports(name, Path(folder))


def _rows(name: str, n_rows: int, label: str = "GEMS") -> Any:
    frame = fitting(label, load(name))[0]
    return frame.iloc[np.arange(n_rows) % len(frame)].reset_index(drop=True)


def _given(name: str, n_rows: int, container: str = "array") -> str:
    return f"{name}, {n_rows:,} {'row' if n_rows == 1 else 'rows'}, {container}"


def _predictions(name: str, n_rows: int) -> Iterator[Timing]:
    """The peers get their quickest form of the same container, with dates already converted."""
    model, X, numeric = fitted("GEMS", name)[1], _rows(name, n_rows), name in NUMBERS.values()
    frame, cells = _rows(name, n_rows, "LightGBM"), _rows(name, n_rows, "CatBoost")
    records = X.to_dict("records")
    inputs = {
        **({"array": (X.to_numpy(float), "LightGBM", frame.to_numpy(float))} if numeric else {}),
        "pandas": (X, "LightGBM", frame),
        "polars": (pl.from_pandas(X), "LightGBM", frame),
        "dicts": (records if n_rows > 1 else records[0], "CatBoost", cells.to_numpy().tolist()),
    }
    for container, (ours, peer, theirs) in inputs.items():
        seconds = best(model.predict, ours), best(fitted(peer, name)[1].predict, theirs)
        yield Timing("predict", _given(name, n_rows, container), seconds[0], peer, seconds[1])


def _reports(name: str) -> Iterator[Timing]:
    model, trees = fitted("GEMS", name)[1], fitted("CatBoost", name)[1]
    for n_rows in 1, 5000:
        X, given = _rows(name, n_rows).to_numpy(float), _given(name, n_rows)
        floor = best(model.predict, X)
        for work in "predict_interval", "jacobian", "outside":
            yield Timing(work, given, best(getattr(model, work), X), "predict", floor)
    for n_rows in 1, 100:
        X = _rows(name, n_rows).to_numpy(float)
        theirs = best(
            partial(trees.get_feature_importance, catboost.Pool(X), "ShapValues", False, 1)
        )
        yield Timing("explain", _given(name, n_rows), best(model.explain, X), "CatBoost", theirs)


def _files(name: str, folder: Path) -> Iterator[Timing]:
    model, trees = fitted("GEMS", name)[1], fitted("CatBoost", name)[1]
    ours, theirs = str(folder / "model.npz"), str(folder / "model.cbm")
    yield Timing("save", name, best(model.save, ours), "CatBoost", best(trees.save_model, theirs))
    yield Timing("load", name, best(evoens.load, ours), "CatBoost", best(trees.load_model, theirs))
    row = _rows(name, 1).to_numpy().tolist()
    programs = (
        f"import evoens; evoens.load({ours!r}).predict({row})",
        f"import catboost; catboost.CatBoost().load_model({theirs!r}).predict({row})",
    )
    seconds = [best(subprocess.check_call, [sys.executable, "-c", code]) for code in programs]
    yield Timing("import, load and predict", name, seconds[0], "CatBoost", seconds[1])


def _exports(name: str, folder: Path) -> Iterator[Timing]:
    model, trees = fitted("GEMS", name)[1], fitted("CatBoost", name)[1]
    exported = {"python": _python(model), "c": _c(model, folder), "onnx": _onnx(model)}
    for language, predict in exported.items():
        theirs = best(
            trees.save_model, str(folder / "theirs"), {"c": "cpp"}.get(language, language)
        )
        yield Timing(f"export {language}", name, best(model.export, language), "CatBoost", theirs)
        for n_rows in 1, 2000:
            X = np.ascontiguousarray(_rows(name, n_rows), float)
            assert np.allclose(predict(X), model.predict(X))
            work, given = f"predict by the {language} export", _given(name, n_rows)
            yield Timing(work, given, best(predict, X), "predict", best(model.predict, X))


def _python(model: Any) -> Callable[[np.ndarray], np.ndarray]:
    module: dict[str, Any] = {}
    exec(model.export("python"), module)
    return module["predict"]


def _c(model: Any, folder: Path) -> Callable[[np.ndarray], np.ndarray]:
    loop = """void rows(int n, const double *x, double *y) {
        while (n--) model_predict(x + n * MODEL_N_COLUMNS, y + n);
    }"""
    (folder / "model.c").write_text(model.export("c") + loop)
    build = ["cc", "-O3", "-march=native", "-shared", "-fPIC", "model.c", "-o", "model.so", "-lm"]
    subprocess.check_call(build, cwd=folder)
    rows, array = ctypes.CDLL(str(folder / "model.so")).rows, np.ctypeslib.ndpointer(float)
    rows.argtypes = [ctypes.c_int, array, array]

    def predict(X: np.ndarray) -> np.ndarray:
        rows(len(X), X, y := np.empty(len(X)))
        return y

    return predict


def _onnx(model: Any) -> Callable[[np.ndarray], np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.export("onnx"), options)
    names = model.feature_names_in_.tolist()
    return lambda X: session.run(["prediction"], dict(zip(names, X.T.copy())))[0]
