import ast
from pathlib import Path

import evoens

SOURCE = Path(evoens.__file__).parent
# Each layer may import only from the layers above it in this list.
LAYERS = [
    {"array_operations", "parameters", "losses"},
    {"operations", "options", "datasets", "runtime"},
    {"data", "nn", "gp"},
    {"model"},
    {"stacking"},
    {"symbolic", "selfagp", "mlp"},
    {"gems"},
    {"estimators"},
    {"plot", "__init__", "GEMSRegressor"},
    {"__main__"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def imported(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


def test_imports_run_one_way():
    for file in SOURCE.rglob("*.py"):
        part = file.relative_to(SOURCE).parts[0].removesuffix(".py")
        used = {names[1] for names in imported(file) if names[0] == "evoens"} - {part}
        assert all(DEPTH[name] < DEPTH[part] for name in used), file


def test_what_the_python_export_prints_needs_nothing_of_evoens():
    for name in "data/keys.py", "data/timetext.py", "data/words.py", "array_operations.py":
        assert not any(names[0] == "evoens" for names in imported(SOURCE / name))
