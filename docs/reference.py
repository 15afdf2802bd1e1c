"""Write reference.md from the docstrings: `python docs/reference.py`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxclass as jc

PAGE = Path(__file__).with_suffix(".md")


class _Name(str):
    __repr__ = str.__str__


def _plain(parameter: inspect.Parameter) -> inspect.Parameter:
    """Without its type, and with a name in place of a default that would print its address."""
    default = parameter.default
    if " at 0x" in repr(default):
        default = _Name(getattr(default, "__name__", "..."))
    return parameter.replace(annotation=parameter.empty, default=default)


def _signature(function: Any) -> str:
    parameters = inspect.signature(function).parameters
    return str(inspect.Signature([_plain(each) for name, each in parameters.items() if name != "self"]))


def _entry(name: str, value: Any) -> str:
    text = inspect.cleandoc(value.__doc__ or "").partition(">>>")[0].strip()
    text = re.sub(r"^(Args|Attributes):\n", "", re.sub(r"\n {8}", " ", text), flags=re.M)
    text = re.sub(r"^ {4}([\w, ]+):", r"- `\1`:", text, flags=re.M)
    text = re.sub(r"`[^`]*`|\*", lambda found: r"\*" if found[0] == "*" else found[0], text)
    called = callable(value) and not inspect.isclass(value)
    return f"**`{name}{_signature(value) if called else ''}`**\n\n{text}".strip()


def _entries(module: Any) -> Iterator[str]:
    own = (
        name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
    )
    for name in sorted(
        getattr(module, "__all__", None) or (name for name in own if name[0] != "_"), key=str.lower
    ):
        if not inspect.ismodule(value := getattr(module, name)):
            yield _entry(name, value)
            for member, each in vars(value).items() if inspect.isclass(value) else ():
                if (
                    member[0] != "_"
                    and (inspect.isfunction(each) or isinstance(each, property))
                    and each.__doc__
                ):
                    yield _entry(f"{name}.{member}", each)


def page() -> str:
    parts = [
        "# Reference",
        "`python docs/reference.py` makes this page from the docstrings. `help()` also shows their examples.",
    ]
    inner = [name for name in [*jc.__all__, "sklearn"] if inspect.ismodule(getattr(jc, name))]
    for name, module in [("jaxclass", jc), *((f"jaxclass.{name}", getattr(jc, name)) for name in inner)]:
        parts += [f"## {name}", *_entries(module)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
