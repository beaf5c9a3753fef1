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

# Each section's title, with its dataclass of parameters and its class of methods and attributes.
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


def first_sentence(thing: object) -> str:
    """Return the first sentence of the object's docstring."""
    paragraph = (inspect.getdoc(thing) or "").split("\n\n")[0]
    return re.split(r"(?<=\.) (?=[A-Z`])", " ".join(paragraph.split()))[0]


def format_call(name: str, thing: object) -> str:
    """Format the name and signature without annotations; only the name for a long constructor."""
    if not callable(thing) or (isinstance(thing, type) and len(_parameters(thing)) > 12):
        return name
    plain = [p.replace(annotation=p.empty) for p in _parameters(thing) if p.name != "self"]
    shown = [p.replace(default=...) if inspect.isroutine(p.default) else p for p in plain]
    return name + str(inspect.Signature(shown)).replace("Ellipsis", "...")


def _parameters(thing: object) -> list[inspect.Parameter]:
    return list(inspect.signature(thing).parameters.values())


def bullet_list(entries: dict[str, str]) -> Iterator[str]:
    """Yield one Markdown list of code and descriptions, or nothing if there are no entries."""
    if entries:
        yield "\n".join(f"- `{code}`: {text}" for code, text in entries.items())


def estimator_sections() -> Iterator[str]:
    """Yield the paragraphs of `SECTIONS`. An entry is described only where it first occurs."""
    seen: set[object] = set()
    for title, (group, kind) in SECTIONS.items():
        yield f"## {title}"
        parameters = [entry for entry in (fields(group) if group else ()) if entry not in seen]
        yield from bullet_list({f"{p.name}={p.default!r}": p.metadata["doc"] for p in parameters})
        members = {
            name: member
            for name, member in inspect.getmembers(kind)
            if name[0] != "_"
            and (isinstance(member, property) or inspect.isroutine(member))
            and member not in seen
        }
        entries = {format_call(name, m): first_sentence(m) for name, m in members.items()}
        if kind is evoens.Blend:
            entries |= {f.name: f.metadata["doc"] for f in fields(kind) if f.metadata}
        shared = [f"`{code}`" for code, text in entries.items() if (code, text) in seen]
        if entries:
            yield "Methods and attributes" + (f", besides {', '.join(shared)}:" if shared else ":")
        yield from bullet_list(dict(entry for entry in entries.items() if entry not in seen))
        seen.update(parameters, members.values(), entries.items())


def module_section(source: ModuleType) -> Iterator[str]:
    """Yield paragraphs on a module's public names. A submodule's names get only signatures."""
    local = [n for n, v in vars(source).items() if getattr(v, "__module__", "") == source.__name__]
    named = {name: getattr(source, name) for name in getattr(source, "__all__", local)}
    public = {format_call(n, v): v for n, v in named.items() if n[0] != "_" and callable(v)}
    yield f"## {source.__name__}"
    yield " ".join(inspect.getdoc(source).split("\n\n")[0].split())
    if source is evoens:
        yield from bullet_list({code: first_sentence(thing) for code, thing in public.items()})
    else:
        yield "```text\n" + "\n".join(public) + "\n```"


def reference() -> str:
    """Return the text of the whole page."""
    head = "# Reference\n\n`help()` says more. `python docs/reference.py` writes this page."
    submodules = plot, gp, strategies, symbolic, datasets
    others = [paragraph for source in submodules for paragraph in module_section(source)]
    return "\n\n".join([head, *module_section(evoens), *estimator_sections(), *others]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(reference(), "utf-8")
