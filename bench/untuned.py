"""The accuracy benchmark on tables that no choice was based on."""

from bench.accuracy import measure, report
from bench.peers import PEERS
from bench.tables import UNTUNED


def run(quick: bool) -> None:
    tables = ["saheart", "ele-1"] if quick else UNTUNED
    report(measure(tables, ["GEMS", "MLP", *PEERS], 1 if quick else 5))
