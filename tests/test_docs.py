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


def test_the_readme_shows_what_its_example_prints(capsys):
    code, shown = re.search(
        r"```python\n(.*?)```\s*```text\n(.*?)```", PAGES["README.md"].read_text(), re.S
    ).groups()
    exec(code, {})

    def words(text):  # A row near the boundary may fall on its other side on another processor.
        return re.sub(r"\d[\d.e-]*", "0", text).split()

    assert words(capsys.readouterr().out) == words(shown)


def test_the_readme_lists_every_page():
    assert not [
        name for name in PAGES.keys() - {"README.md"} if f"docs/{name}" not in PAGES["README.md"].read_text()
    ]


def test_links_exist():
    for page in PAGES.values():
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_reference_is_current():
    reference = runpy.run_path(str(ROOT / "docs" / "reference.py"))
    assert reference["PAGE"].read_text() == reference["page"](), "run python docs/reference.py"
