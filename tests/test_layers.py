import ast
from pathlib import Path

import evoens

SOURCE = Path(evoens.__file__).parent
FOUNDATION = {"operations", "parameters", "options", "compiling", "losses", "runtime"}
BELOW_CORE = {"preprocessing", "model", "nn", "data", "runtime"}
ALGORITHM = BELOW_CORE | {"stacking", "learners", "text", "extrapolation"}
MODULES = {
    "__init__": {"estimators"},
    "__main__": {"GEMSRegressor", "datasets", "estimators", "runtime"},
    "datasets": {"parameters"},
    "losses": set(),
    "options": {"parameters"},
    "parameters": set(),
}
PACKAGES = {
    "compiling": set(),
    "operations": set(),
    "nn": {"runtime"},
    "gp": set(),
    "symbolic": BELOW_CORE | {"gp", "stacking"},
    "data": set(),
    "runtime": set(),
    "model": {"nn", "data"},
    "io": {"model", "nn", "data"},
    "preprocessing": {"model", "nn", "data"},
    "stacking": BELOW_CORE,
    "learners": BELOW_CORE | {"stacking"},
    "text": BELOW_CORE | {"stacking"},
    "extrapolation": BELOW_CORE | {"stacking", "learners", "text"},
    "mlp": ALGORITHM,
    "features": BELOW_CORE | {"stacking", "gp", "symbolic"},
    "gems": ALGORITHM | {"gp", "features"},
    "selfagp": ALGORITHM | {"gp"},
    "plot": {"estimators", "gp", "model", "nn", "data"},
    "estimators": {
        "mlp",
        "gems",
        "selfagp",
        "symbolic",
        "text",
        "stacking",
        "io",
        "model",
        "data",
        "runtime",
    },
}


def imported(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


def test_imports_run_one_way():
    assert {file.parent.name for file in SOURCE.glob("*/__init__.py")} == PACKAGES.keys()
    assert {file.stem for file in SOURCE.glob("*.py")} == MODULES.keys()
    for file in SOURCE.rglob("*.py"):
        part = file.relative_to(SOURCE).parts[0].removesuffix(".py")
        allowed = MODULES[part] if part in MODULES else PACKAGES[part] | FOUNDATION | {part}
        used = {names[1] for names in imported(file) if names[0] == "evoens"}
        assert used <= allowed, file


def test_what_the_python_export_prints_needs_nothing_of_evoens():
    for name in "data/keys.py", "data/timetext.py", "data/words.py", "array_operations.py":
        assert not any(names[0] == "evoens" for names in imported(SOURCE / name))
