"""Each heuristic of the fit switched off in turn: the held-out loss, and the tests that then fail.

A switch replaces one function or constant, so the library itself has no switches. A first pass
notes in which fits and tests the replacement would have returned something else. Only those are
run again; in all others the ratio is exactly 1.
"""

import contextlib
import io
import pickle
import pkgutil
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pytest

import evoens
from bench.intervals import MISSED, interval_score
from bench.medium_tables import MEDIUM
from bench.report import geometric_mean, show
from bench.tables import SUITE, load
from evoens.stacking.transforms.knots import Cuts

ROOT = Path(__file__).parent.parent
FAULT_TESTS = [
    "tests/data/test_weighting.py",
    "tests/stacking/test_encodings.py",
    "tests/stacking/test_gross_errors.py",
    "tests/stacking/test_trend.py",
    "tests/estimators/test_far_out.py",
    "tests/estimators/test_intervals.py",
    "tests/estimators/test_defaults.py",
]
QUICK_TABLES = ["tae", "autompg"]
N_FOLDS = 2  # Of a small table's five: every switch repeats the fits that it affects.


class Switch(NamedTuple):
    """`target` is replaced by `off`. With `intervals`, the interval score stands for the loss.

    A function that works `in_place` returns nothing to compare, so every call counts as a change.
    """

    name: str
    target: str
    off: Any
    intervals: bool = False
    in_place: bool = False


def returning(value: Any) -> Callable[..., Any]:
    """A function that ignores its arguments."""
    return lambda *_, **__: value


def argument(position: int) -> Callable[..., Any]:
    """A function that returns one of its arguments unchanged."""
    return lambda *arguments, **_: arguments[position]


NO_CUTS = Cuts(np.empty(0, np.intp), np.empty(0), np.empty(0), np.empty(0))
# fmt: off
SWITCHES = [
    Switch("trend", "evoens.stacking.transforms.trend.may_trend", returning(False)),
    Switch("wide: level over a date's last rows", "evoens.stacking.transforms.knots._RECENT", 0.0),
    Switch("gross errors", "evoens.stacking.task.discount_gross_errors", returning({})),
    Switch("gross errors: totals", "evoens.stacking.gross_errors._has_total",
           returning(False)),
    Switch("gross errors: kept if a column marks them",
           "evoens.stacking.gross_errors._foretold", returning(False)),
    Switch("merging copies", "evoens.data.sample._are_copies", returning(False)),
    Switch("replicates share a fold", "evoens.stacking.task.replicate_groups", returning(None)),
    Switch("weight cap", "evoens.data.sample._capped", argument(2)),
    Switch("weights as evidence", "evoens.data.sample.scale_to_row_count",
           lambda weights: weights / weights.mean()),
    Switch("MLP: log link", "evoens.mlp.sizing._origin", returning(())),
    Switch("MLP: a larger network must win significantly", "evoens.mlp.sizing._beats",
           lambda data, rival, best: rival.error < best.error),
    Switch("GEMS: log link", "evoens.stacking.cvdata.Transforms.allows_log", False),
    Switch("level effects", "evoens.stacking.transforms.encodings.target_encode", returning(())),
    Switch("floor at 0", "evoens.stacking.cvdata.CVData.final_target",
           lambda data, outputs: data.sample.target if data.sample.classify
           else data.sample.target.floored_where_useful(np.full_like(outputs, np.inf))),
    Switch("intervals: scale by column", "evoens.stacking.intervals._log_scale",
           lambda sample, sizes, weights: (None, np.zeros(sizes.shape)), intervals=True),
    Switch("output limits", "evoens.stacking.transforms.response.round_limit",
           lambda limit, margin: limit + 1e9 * margin),
    Switch("wide: bias correction", "evoens.nn.wide_training.Trainer._correct_biases",
           returning(None), in_place=True),
    Switch("wide: tree cuts", "evoens.stacking.transforms.knots.find_cuts", returning(NO_CUTS)),
    Switch("refit", "evoens.stacking.small_networks.LMConfig.refit", argument(3)),
    Switch("asinh tails", "evoens.stacking.transforms.encodings._HEAVY_TAILS", np.inf),
]
# fmt: on


class Case(NamedTuple):
    """A family of estimators on one split of a table."""

    family: str
    table: str
    split: int


class Losses(NamedTuple):
    """Those of one case. A classifier has no intervals, and 1 as their score."""

    predictions: float
    intervals: float


def losses(case: Case, seed: int = 0) -> Losses:
    """Fit with the defaults, and judge on the held-out rows."""
    table = load(case.table)
    train, test = table.splits()[case.split]
    kind = getattr(evoens, case.family + ("Classifier" if table.classify else "Regressor"))
    model = kind(random_state=seed + case.split)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.fit(table.X.iloc[train], table.y[train])
        X = table.X.iloc[test]
        if table.classify:
            return Losses(table.loss(test, model.predict_proba(X)), 1.0)
        low, high = model.predict_interval(X, 1 - MISSED)
        return Losses(table.loss(test, model.predict(X)), interval_score(low, high, table.y[test]))


@contextlib.contextmanager
def watching(switches: Sequence[Switch]) -> Iterator[set[str]]:
    """The names of the switches that would have changed what runs inside; a constant always may."""
    active = {switch.name for switch in switches if not callable(switch.off)}

    def watched(switch: Switch) -> Callable[..., Any]:
        original = pkgutil.resolve_name(switch.target)

        def compare(*arguments: Any, **options: Any) -> Any:
            result = original(*arguments, **options)
            if switch.name in active:
                return result
            if switch.in_place or _differ(result, switch.off(*arguments, **options)):
                active.add(switch.name)
            return result

        return compare

    with contextlib.ExitStack() as stack:
        for switch in switches:
            if callable(switch.off):
                stack.enter_context(patch(switch.target, watched(switch)))
        yield active


def _differ(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray | np.generic | float | bool) and b is not None:
        return np.shape(a) != np.shape(b) or not np.allclose(a, b, rtol=1e-12, atol=0)
    return a is not b and (type(a) is not type(b) or pickle.dumps(a) != pickle.dumps(b))


class TestRun:
    """A pytest plugin that notes the failures, and which of `switches` would affect each test."""

    def __init__(self, switches: Sequence[Switch] = ()) -> None:
        self.switches = switches
        self.active: dict[str, set[str]] = {}
        self.failed: list[str] = []

    def run(self, *arguments: str) -> "TestRun":
        """Run pytest silently in this process."""
        with contextlib.redirect_stdout(io.StringIO()):
            pytest.main([f"--rootdir={ROOT}", "--tb=no", *arguments], plugins=[self])
        return self

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        with watching(self.switches) as self.active[item.nodeid]:
            return (yield)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self.failed.append(report.nodeid)


def first_failure(switch: Switch, baseline: TestRun) -> str:
    """The name of the first test that passes only with the heuristic."""
    tests = [
        str(ROOT / test)
        for test, active in baseline.active.items()
        if switch.name in active and test not in baseline.failed
    ]
    with patch(switch.target, switch.off):
        failed = TestRun().run("--exitfirst", *tests).failed if tests else []
    return failed[0].split("::")[1] if failed else "none"


def summary(before: dict[Case, float], after: dict[Case, float]) -> list[Any]:
    """The ratio's geometric mean over the tables of each family, and the worst table."""
    ratios = {}
    for family, table in dict.fromkeys(case[:2] for case in before):
        own = [case for case in before if case[:2] == (family, table)]
        ratios[family, table] = sum(after[c] for c in own) / sum(before[c] for c in own)
    means = [
        geometric_mean([ratio for (name, _), ratio in ratios.items() if name == family])
        for family in ("GEMS", "MLP")
    ]
    worst = max(ratios, key=ratios.__getitem__)
    changed = sum(ratio != 1 for ratio in ratios.values())
    return [changed, *means, f"{ratios[worst]:.3f} ({' '.join(worst)})" if changed else ""]


def ablate(switches: Sequence[Switch], cases: Sequence[Case], tests: Sequence[str]) -> Iterator:
    """A row for each switch."""
    baseline, active = {}, {}
    for case in cases:
        with watching(switches) as active[case]:
            baseline[case] = losses(case)
    test_run = TestRun(switches).run(*(str(ROOT / test) for test in tests))
    for switch in switches:
        with patch(switch.target, switch.off):
            changed = {case: losses(case) for case in cases if switch.name in active[case]}
        judged = [case for case in cases if not (switch.intervals and load(case.table).classify)]
        before, after = (
            {c: own[c].intervals if switch.intervals else own[c].predictions for c in judged}
            for own in (baseline, baseline | changed)
        )
        yield [switch.name, *summary(before, after), first_failure(switch, test_run)]


def cases_of(small: Sequence[str], medium: Sequence[str], n_folds: int) -> list[Case]:
    """GEMS on all tables, and the MLP on the small ones."""
    cases = [Case(f, t, k) for f in ("GEMS", "MLP") for t in small for k in range(n_folds)]
    return cases + [Case("GEMS", table, 0) for table in medium]


def run(quick: bool) -> None:
    cases = cases_of(QUICK_TABLES, [], 1) if quick else cases_of([*SUITE], [*MEDIUM], N_FOLDS)
    show(
        "Held-out loss without each heuristic, over the loss with it",
        ["switched off", "tables changed", "GEMS", "MLP", "worst", "first test to fail"],
        ablate(SWITCHES, cases, FAULT_TESTS[:1] if quick else FAULT_TESTS),
    )
