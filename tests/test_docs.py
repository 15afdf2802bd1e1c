"""The Python examples of each page run, in order, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if "```python" in page.read_text()])
@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.slow
def test_examples_run(name):
    scope = {"__name__": __name__}
    for code in re.findall(r"```python\n(.*?)```", PAGES[name].read_text(), re.DOTALL):
        exec(code, scope)
    assert "jc" in scope


def test_links_exist():
    for page in PAGES.values():
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_reference_is_current():
    reference = runpy.run_path(str(ROOT / "docs" / "reference.py"))
    assert reference["PAGE"].read_text() == reference["page"](), "run python docs/reference.py"
