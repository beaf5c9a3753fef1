"""What ten times the effort gains."""

from bench.features import compared, report
from bench.medium_tables import FRESH
from bench.report import compile_kernels


def run(quick: bool) -> None:
    compile_kernels()
    names = list(FRESH)[: 1 if quick else None]
    report(
        "effort=10 over the default, on tables not tuned on", compared(names, {"effort": 10}, {})
    )
