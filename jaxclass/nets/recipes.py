"""How to build a built-in network again, so that a saved model needs no code."""

from typing import Any

from flax import nnx

from jaxclass.nets import classics, resnets
from jaxclass.nets.published import Pretrained
from jaxclass.nets.skeleton import Skeleton, skeleton

_BUILDERS: dict[str, Any] = {
    "lenet5": classics.lenet5,
    "alexnet": classics.alexnet,
    "googlenet": classics.googlenet,
    **{f"resnet{depth}": getattr(resnets, f"resnet{depth}") for depth in (20, *resnets.DEPTHS)},
}


def _abstract(recipe: dict[str, Any]) -> nnx.Module:
    def build() -> nnx.Module:
        network = _BUILDERS[recipe["builder"]](rngs=nnx.Rngs(0), **recipe["settings"])
        return Pretrained(network, recipe["preprocessing"]) if "preprocessing" in recipe else network

    return nnx.eval_shape(build)


def rebuilt(recipe: dict[str, Any]) -> Skeleton:
    return skeleton(_abstract(recipe))


def faithful_recipe(original: Skeleton) -> dict[str, Any] | None:
    """That of a built-in network, unless a layer was changed since it was built, apart from its mode."""
    if not original.recipe:
        return None
    module = _abstract(original.recipe)
    for set_mode in (lambda: None, module.eval, module.train):
        set_mode()
        if skeleton(module) == original:
            return original.recipe
    return None
