"""How the classes that files of format 1 name differ from today's."""

import dataclasses
from typing import Any

import jax

from jaxclass.models.trees.adaboost import AdaBoost
from jaxclass.models.trees.tree import Tree
from jaxclass.selection.tuned import Stack

NEW_RESULTS = ("imprecise", "nudge", "category", "listed")  # Of Info and of a tree; 0 changes nothing.
_NEW_SETTINGS = {"Tree": {"categories": {"tuple": []}}, "AdaBoost": {"learning_rate": 1.0}}
_NEW_LEAVES = {Tree: "features", AdaBoost: "learning_rate"}
_DEFAULT_BINS = 64


def as_it_was_written(node: dict[str, Any]) -> dict[str, Any]:
    """One encoded object as the same call would have made it then, so that a checkpoint's digest is known."""
    name = node.get("class", {}).get("name")
    if name not in _NEW_SETTINGS:
        return node
    fields = {
        field: value
        for field, value in node["fields"].items()
        if (field, value) not in _NEW_SETTINGS[name].items()
    }
    if name == "Tree" and fields["bins"] is None:
        fields["bins"] = _DEFAULT_BINS
    return node | {"fields": fields}


def upgraded(loaded: Any) -> Any:
    """A `Stack` has a role for each leaf of its model, and trees have more leaves now."""
    if not isinstance(loaded, Stack):
        return loaded
    old_roles = iter(loaded.roles)
    return dataclasses.replace(
        loaded, roles=tuple("constant" if is_new else next(old_roles) for is_new in _are_new(loaded.model))
    )


def _are_new(tree: Any) -> list[bool]:
    """For each leaf."""
    if tree is not None and jax.tree_util.all_leaves([tree]):
        return [False]
    children = jax.tree.leaves_with_path(tree, is_leaf=lambda node: node is not tree and node is not None)
    new = jax.tree_util.GetAttrKey(_NEW_LEAVES.get(type(tree), ""))
    return [key == new or is_new for (key,), child in children for is_new in _are_new(child)]
