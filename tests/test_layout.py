"""A folder imports only from the rows above its own."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import jaxclass

ROOT = Path(jaxclass.__file__).parent
ROWS = [
    {"core"},
    {"functional"},
    {"solvers"},
    {"features", "models", "nets", "selection"},
    {"edge"},
    {"sklearn", "testing"},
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
        assert package not in ("pandas", "matplotlib", "sklearn") or ROW[own] >= ROW["edge"]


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
