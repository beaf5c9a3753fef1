import ast
from pathlib import Path

import evoens

SOURCE = Path(evoens.__file__).parent
FOUNDATION = {"operations", "parameters", "options", "compiling", "losses"}
BELOW_CORE = {"preprocessing", "model", "nn", "data", "runtime"}
ALGORITHM = BELOW_CORE | {"stacking", "learners"}
MAY_IMPORT = {
    "compiling": set(),
    "operations": set(),
    "nn": {"runtime"},
    "gp": set(),
    "symbolic": {"gp", "nn", "data"},
    "data": set(),
    "runtime": set(),
    "model": {"nn", "data"},
    "io": {"model", "nn", "data"},
    "preprocessing": {"model", "nn", "data"},
    "stacking": BELOW_CORE,
    "learners": BELOW_CORE | {"stacking"},
    "mlp": ALGORITHM,
    "gems": ALGORITHM | {"gp"},
    "selfagp": ALGORITHM | {"gp"},
    "plot": {"estimators", "gp", "model", "nn", "data"},
    "estimators": {"mlp", "gems", "selfagp", "stacking", "io", "model", "data", "runtime"},
}


def imported(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


def test_imports_run_one_way():
    packages = {file.parent.name for file in SOURCE.glob("*/__init__.py")}
    assert packages == MAY_IMPORT.keys()
    for package, allowed in MAY_IMPORT.items():
        for file in (SOURCE / package).glob("*.py"):
            used = {parts[1] for parts in imported(file) if parts[0] == "evoens"}
            assert used <= allowed | FOUNDATION | {package}, file
