"""Networks for images, as flax NNX modules. flax is imported when one is first used."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxclass.nets.classics import alexnet, googlenet, lenet5
    from jaxclass.nets.counting import cost
    from jaxclass.nets.modules import frozen
    from jaxclass.nets.published import pretrained
    from jaxclass.nets.resnets import resnet18, resnet20, resnet34, resnet50, resnet101, resnet152

__all__ = [
    "alexnet",
    "cost",
    "frozen",
    "googlenet",
    "lenet5",
    "pretrained",
    "resnet18",
    "resnet20",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    files = ("classics", "counting", "modules", "published", "resnets")
    modules = [importlib.import_module(f"{__name__}.{file}") for file in files]
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return __all__
