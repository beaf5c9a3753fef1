"""Measuring, and printing what was measured."""

import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats
from threadpoolctl import threadpool_info

from evoens import GEMSClassifier

_PACKAGES = (
    r"evoens|numpy|scipy|numba|scikit-learn|catboost|lightgbm|deap|dask|torch.*|pyrenn|gplearn"
    r"|pyoperon|shap|pytabkit|autogluon.tabular|openfe"
)


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table, each row as soon as it is known."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        cells = (f"{float(f'{c:.4g}'):g}" if isinstance(c, float) else str(c) for c in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def describe_machine() -> None:
    """Print the hardware and the versions."""
    cpuinfo = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    blas = {
        f"{i['internal_api']} {i.get('architecture', '')}"
        for i in threadpool_info()
        if i["user_api"] == "blas"
    }
    versions = {f"{d.name} {d.version}" for d in distributions() if re.fullmatch(_PACKAGES, d.name)}
    processor = names[0] if names else platform.processor()
    print(f"\n{processor}, {os.cpu_count()} cores, {platform.system()}, {', '.join(blas)}.")
    print(f"Python {platform.python_version()}, {', '.join(sorted(versions))}.")


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    """The seconds that one call takes, and its result."""
    started = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - started, result


def fastest(function: Callable[..., Any], *arguments: Any, repeats: int = 20) -> float:
    """The shortest of several calls, which noise can only lengthen."""
    return min(timed(function, *arguments)[0] for _ in range(repeats))


def geometric_mean(values: Any) -> float:
    """The mean that suits ratios."""
    return float(stats.gmean(values))


def with_interval(values: Any) -> str:
    """The mean, and the half-width of its 95 % interval."""
    return f"{np.mean(values):.3g} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.2g}"


def percent_error(predicted: np.ndarray, y: np.ndarray) -> float:
    """The RMSE as a percentage of the range of y."""
    return float(100 * np.sqrt(np.mean((predicted - y) ** 2)) / np.ptp(y))


def compile_kernels() -> None:
    """Keep compilation, and the loading of compiled code, out of the timings."""
    X = np.random.default_rng(0).normal(size=(200, 3))
    for metric in "squared_error", "accuracy":
        GEMSClassifier(n_networks=5, metric=metric, random_state=0).fit(X, X[:, 0] > 0)


def in_fresh_process(function: Callable[..., Sequence[float]], *arguments: Any) -> list[float]:
    """The numbers that a module's function returns in an interpreter of its own."""
    code = f"from {function.__module__} import {function.__name__} as f; print(*f(*{arguments!r}))"
    return [float(word) for word in subprocess.check_output([sys.executable, "-c", code]).split()]


def memory(field: str = "VmHWM") -> float:
    """This process's peak resident megabytes, or with "VmRSS" its present ones. Linux only."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3


def reset_peak_memory() -> float:
    """Start a new peak, and give the resident megabytes now."""
    Path("/proc/self/clear_refs").write_text("5")
    return memory("VmRSS")
