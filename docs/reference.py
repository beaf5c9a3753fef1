"""Writes `reference.md` from what `help()` shows: `python docs/reference.py`."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from types import ModuleType

import evoens
from evoens import datasets, gp, options, plot, symbolic
from evoens.estimators import base, ensembles, mlp, predictor
from evoens.gp import strategies

# A title, then the group of parameters and the class that it covers, less what came before.
SECTIONS = {
    "Every estimator": (options.RunOptions, base.Estimator),
    "GEMS, the MLP and SelfAGP": (options.NetworkOptions, base.NetworkEstimator),
    "Regressors": (options.RegressionOptions, base.Regressor),
    "Classifiers": (options.ClassificationOptions, base.Classifier),
    "MLP": (mlp.MLPRegressor, mlp.MLPRegressor),
    "The search for a tree, in GEMS and blend": (options.SearchOptions, None),
    "GEMS and SelfAGP": (None, base.Ensemble),
    "GEMS": (options.GEMSOptions, ensembles.GEMSClassifier),
    "SelfAGP": (options.SelfAGPOptions, ensembles.SelfAGPRegressor),
    "SymbolicRegressor": (options.SymbolicOptions, evoens.SymbolicRegressor),
    "Member": (None, predictor.Member),
    "Blend": (None, evoens.Blend),
}


def meaning(thing: object) -> str:
    """The first sentence of its docstring."""
    paragraph = (inspect.getdoc(thing) or "").split("\n\n")[0]
    return re.split(r"(?<=\.) (?=[A-Z`])", " ".join(paragraph.split()))[0]


def call(name: str, thing: object) -> str:
    """How it is called, without annotations."""
    if not callable(thing) or (isinstance(thing, type) and len(_parameters(thing)) > 12):
        return name
    plain = [p.replace(annotation=p.empty) for p in _parameters(thing) if p.name != "self"]
    shown = [p.replace(default=...) if inspect.isroutine(p.default) else p for p in plain]
    return name + str(inspect.Signature(shown)).replace("Ellipsis", "...")


def _parameters(thing: object) -> list[inspect.Parameter]:
    return list(inspect.signature(thing).parameters.values())


def listed(entries: dict[str, str]) -> Iterator[str]:
    """A Markdown list of code and its meaning, or nothing without entries."""
    if entries:
        yield "\n".join(f"- `{code}`: {text}" for code, text in entries.items())


def estimators() -> Iterator[str]:
    """Each parameter, method and attribute, in the first section that has it."""
    seen: set[object] = set()
    for title, (group, kind) in SECTIONS.items():
        yield f"## {title}"
        own = [entry for entry in (fields(group) if group else ()) if entry not in seen]
        yield from listed({f"{one.name}={one.default!r}": one.metadata["doc"] for one in own})
        members = {
            name: member
            for name, member in inspect.getmembers(kind)
            if name[0] != "_"
            and (isinstance(member, property) or inspect.isroutine(member))
            and member not in seen
        }
        fresh = {call(name, member): meaning(member) for name, member in members.items()}
        if kind is evoens.Blend:
            fresh |= {one.name: one.metadata["doc"] for one in fields(kind) if one.metadata}
        shared = [f"`{code}`" for code, text in fresh.items() if (code, text) in seen]
        if fresh:
            yield "Methods and attributes" + (f", besides {', '.join(shared)}:" if shared else ":")
        yield from listed({code: text for code, text in fresh.items() if (code, text) not in seen})
        seen.update(own, members.values(), fresh.items())


def module(source: ModuleType) -> Iterator[str]:
    """Its public functions and classes; for a submodule, only their signatures."""
    own = [n for n, v in vars(source).items() if getattr(v, "__module__", "") == source.__name__]
    things = {name: getattr(source, name) for name in getattr(source, "__all__", own)}
    public = {
        call(n, thing): thing for n, thing in things.items() if n[0] != "_" and callable(thing)
    }
    yield f"## {source.__name__}"
    yield " ".join(inspect.getdoc(source).split("\n\n")[0].split())
    if source is evoens:
        yield from listed({code: meaning(thing) for code, thing in public.items()})
    else:
        yield "```text\n" + "\n".join(public) + "\n```"


def reference() -> str:
    """The page."""
    head = "# Reference\n\n`help()` says more. `python docs/reference.py` writes this page."
    others = (
        part for source in (plot, gp, strategies, symbolic, datasets) for part in module(source)
    )
    return "\n\n".join([head, *module(evoens), *estimators(), *others]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(reference(), "utf-8")
