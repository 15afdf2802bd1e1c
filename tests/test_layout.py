"""A folder imports only from the rows above it, no files import in a circle, and the main call is short."""

import ast
import collections
import graphlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxclass

ROOT = Path(jaxclass.__file__).parent
ROWS = [
    {"core"},
    {"functional"},
    {"native"},
    {"solvers"},
    {"features", "models", "nets"},
    {"engine"},
    {"selection"},
    {"inputs"},
    {"storage"},
    {"results"},
    {"studies"},
    {"datasets"},
    {"detection", "cli", "sklearn", "testing"},
    {"__init__", "__main__"},
]
ROW = {name: number for number, names in enumerate(ROWS) for name in names}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("path", sorted(ROOT.rglob("*.py")), ids=lambda path: str(path.relative_to(ROOT)))
def test_imports_point_upwards(path):
    own = path.relative_to(ROOT).parts[0].removesuffix(".py")
    for package, *rest in imports(path):
        if package == "jaxclass":
            assert rest[0] == own or ROW[rest[0]] < ROW[own]
        assert package != "flax" or own == "nets"
        assert package not in ("pandas", "matplotlib", "sklearn") or ROW[own] >= ROW["inputs"]


def module_of(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


def import_order(paths):
    """Imports inside functions, and those only for types, count too."""
    modules = {module_of(path): path for path in paths}

    def imported(name):
        return next((each for each in (".".join(name), ".".join(name[:-1])) if each in modules), None)

    graph = {module: set(map(imported, imports(path))) - {None} for module, path in modules.items()}
    return list(graphlib.TopologicalSorter(graph).static_order())


def test_no_files_import_in_a_circle():
    order = import_order(ROOT.rglob("*.py"))
    assert order.index("jaxclass.core.data") < order.index("jaxclass.engine.task") < order.index("jaxclass")


def test_a_circle_would_be_caught(tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "ROOT", tmp_path / "package")
    ROOT.mkdir()
    (ROOT / "one.py").write_text("from package.other import name")
    (ROOT / "other.py").write_text("def late():\n    from package import one")
    with pytest.raises(graphlib.CycleError):
        import_order(ROOT.glob("*.py"))


def test_no_folder_holds_more_than_a_fifth():
    lines = collections.Counter()
    for path in ROOT.rglob("*.py"):
        lines[path.relative_to(ROOT).parts[0]] += path.read_text().count("\n")
    assert max(lines.values()) <= lines.total() / 5


@pytest.mark.slow
def test_the_main_call_enters_few_files():
    """In a new process, as a compiled program would skip the files that it was traced from."""
    script = f"""
import re, sys, threading, jaxclass
entered = set()
def note(frame, event, arg):
    entered.add(frame.f_code.co_filename)
example = re.search(r"```python\\n(.*?)```", open("docs/architecture.md").read(), re.DOTALL)[1]
threading.settrace(note)
sys.settrace(note)
exec(example)
print(sum(name.startswith({str(ROOT)!r}) for name in list(entered)))
"""
    bare = os.environ | {"JAXCLASS_CACHE": ""}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT.parent, text=True, env=bare)
    assert 20 < int(printed.split()[-1]) <= 40


def test_nothing_uses_private_names_of_jax_or_clears_its_caches():
    for path in ROOT.rglob("*.py"):
        assert not re.search(r"\bjax(lib)?(\.\w+)*\._[a-z]|co_name|clear_caches", path.read_text()), path


def test_importing_is_light_and_changes_no_setting():
    script = """
import sys, jax
before = dict(jax.config.values)
import jaxclass
assert {name: jax.config.values[name] for name in before} == before
assert not {"flax", "optax", "PIL", "pandas", "matplotlib", "sklearn"} & set(sys.modules)
from jaxclass.losses import hinge
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT.parent)
