"""Every public feature through every interface, each beside a peer or a floor: one table."""

from itertools import chain

from bench.interfaces import features, fitting, searching, serving
from bench.report import compile_kernels, show


def run(quick: bool) -> None:
    compile_kernels()
    timings = chain.from_iterable(
        part.timings(quick) for part in (serving, searching, fitting, features)
    )
    show(
        "Milliseconds for a call, on one thread",
        ["work", "input", "evoens", "beside", "theirs", "ratio"],
        (
            [work, given, 1e3 * ours, peer, 1e3 * theirs, ours / theirs]
            for work, given, ours, peer, theirs in timings
        ),
    )
