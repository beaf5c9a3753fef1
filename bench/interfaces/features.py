"""Free text, constraints and formulas, each beside a default GEMS without them."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

import evoens
from bench.interfaces.cases import Timing, best
from bench.report import timed
from bench.tables import load


def timings(quick: bool) -> Iterator[Timing]:
    cases: dict[str, tuple[str, Any, list[str]]] = {
        "text": ("job_titles", evoens.GEMSRegressor(), ["emp_title"]),
        "long text": ("foods", evoens.GEMSClassifier(), ["review"]),
        "signs": ("chemistry", evoens.GEMSRegressor(monotonic_cst={"gcsescore": 1}), []),
        "formula": ("cpu_activity", evoens.SymbolicRegressor(), []),
    }
    for feature, (name, model, text) in list(cases.items())[: 1 if quick else None]:
        table = load(name)
        X, y = table.X.iloc[table.split()[0]], table.y[table.split()[0]]
        plain = evoens.GEMSClassifier() if table.classify else evoens.GEMSRegressor()
        ours, theirs = _seconds(model, X, y), _seconds(plain, X.drop(columns=text), y)
        for work in ours:
            yield Timing(work, f"{name}, {feature}", ours[work], "GEMS without", theirs[work])


def _seconds(model: Any, X: Any, y: Any) -> dict[str, float]:
    seconds = {"fit": timed(model.set_params(random_state=0).fit, X, y)[0]}
    inputs = {"1 row": X[:1], "1 dict": X.iloc[0].to_dict(), "all": X, "polars": pl.from_pandas(X)}
    for container, given in inputs.items():
        seconds[f"predict {container}"] = best(model.predict, given)
    seconds["explain 10 rows"] = best(model.explain, X[:10])
    for language in "python", "c":
        seconds[f"export {language}"] = best(model.export, language)
    with TemporaryDirectory() as folder:
        seconds["save"] = best(model.save, file := Path(folder) / "model.npz")
        return seconds | {"load": best(evoens.load, file)}
