import inspect
import pkgutil
import re
import runpy

import pytest

import evoens
from tests.support import ESTIMATORS, ROOT, printed, python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text("utf-8")], ids=lambda p: p.name
)
def test_a_pages_examples_run_in_order(page, tmp_path):
    blocks = [code for code in EXAMPLE.findall(page.read_text("utf-8")) if "skforecast" not in code]
    assert printed(python("\n".join(blocks), cwd=tmp_path, env={"MPLBACKEND": "Agg"}))


def test_the_example_with_skforecast_beats_last_weeks_values(tmp_path):
    pytest.importorskip("skforecast", reason="it needs an older pandas; .ci/run adds it last")
    blocks = EXAMPLE.findall((ROOT / "docs" / "future.md").read_text("utf-8"))
    [code] = [code for code in blocks if "skforecast" in code]
    ours, naive = map(float, printed(python(code, cwd=tmp_path)).split())
    assert ours < naive


def test_links_lead_somewhere():
    for page in PAGES:
        prose = EXAMPLE.sub("", page.read_text("utf-8"))
        for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", prose):
            file = page.parent / target if target else page
            assert file.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
                ]


def test_the_reference_is_current():
    written = runpy.run_path(str(ROOT / "docs" / "reference.py"))["reference"]()
    assert (ROOT / "docs" / "reference.md").read_text("utf-8") == written


@pytest.mark.parametrize("name", evoens.__all__)
def test_help_explains_every_parameter_and_method(name):
    public, reference = getattr(evoens, name), (ROOT / "docs" / "reference.md").read_text("utf-8")
    if public in ESTIMATORS or not isinstance(public, type):
        for parameter in inspect.signature(public).parameters:
            assert re.search(rf"\b{parameter}\b", public.__doc__) and parameter in reference
    for member, value in inspect.getmembers(public) if isinstance(public, type) else ():
        if member[0] != "_" and (isinstance(value, property) or inspect.isroutine(value)):
            assert inspect.getdoc(value) and f"`{member}" in reference


def test_every_function_that_the_papers_page_names_exists():
    names = re.findall(r"`(evoens\.[\w.]+)`", (ROOT / "docs" / "papers.md").read_text("utf-8"))
    assert len(names) > 20 and all(map(pkgutil.resolve_name, names))
