"""Fitted trees and ensembles in the user's terms: rules, importances and margins."""

import math
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxclass.core.chain import steps_of
from jaxclass.core.checks import on_one_line, require_count
from jaxclass.core.model import Model, Params, Traits
from jaxclass.core.params import HasImportances, NamesFeatures, shares
from jaxclass.features.columns import Columns, branches_of
from jaxclass.inputs.columns import in_stored_order, needs_encoding
from jaxclass.inputs.features import Features
from jaxclass.inputs.labels import UserColumn, known_labels
from jaxclass.models.trees.adaboost import Votes
from jaxclass.models.trees.ensembles import Ensemble
from jaxclass.models.trees.nodes import Nodes

if TYPE_CHECKING:
    import pandas


class Branch(NamedTuple):
    """A node as it is shown. A list of them has each parent before its children."""

    parent: int  # Its place in that list; -1 at the root.
    level: int
    condition: str  # That leads here from the parent.
    verdict: str
    winner: int
    certainty: float
    ends: bool


def _require_one_model(last: Model) -> None:
    if Traits.of(last).each_label is not None:
        raise ValueError(
            "this needs one tree or ensemble, but there is one for each label; fit a label alone"
        )


def importances(model: Model, params: Params, features: Features, given: Any) -> "pandas.Series":
    import pandas

    last, fitted = steps_of(model, params)[-1]
    _require_one_model(last)
    if not isinstance(fitted, HasImportances):
        raise ValueError(
            "this needs a tree, a forest, boosting over trees, or parameters with a method `importances`, "
            f"but the model is a {type(last).__name__}"
        )
    total = np.asarray(fitted.importances(last), float)
    if given is None and needs_encoding(features.schema) and _keeps_columns(model):
        places = {name: own for name, own in features.by_column(asked=False).items() if own}
        gains = np.array([total[own].sum() for own in places.values()])
        return pandas.Series(shares(gains), list(places), name="importance")
    sets = _category_numbers(fitted)
    column_names = names(model, params, features, given, len(total), sets)
    columns = np.arange(len(total)) if sets is None else np.flatnonzero(sets <= 1)
    return pandas.Series(shares(total[columns]), [column_names[each] for each in columns], name="importance")


def _category_numbers(fitted: Params) -> np.ndarray | None:
    """`Nodes.category`, if these are trees that split categories as sets."""
    has_trees = isinstance(fitted, Ensemble) and isinstance(fitted.members, Nodes)
    nodes = fitted.trees() if has_trees else fitted
    if not isinstance(nodes, Nodes) or nodes.category is None or not np.any(nodes.category):
        return None
    return np.atleast_2d(nodes.category)[0]


def one_tree(model: Model, params: Params, member: int | None) -> Nodes:
    last, fitted = steps_of(model, params)[-1]
    _require_one_model(last)
    if isinstance(fitted, Nodes):
        if member is not None:
            raise ValueError("the model is one tree, so it takes no member=")
        return jax.tree.map(np.asarray, fitted)
    if not isinstance(fitted, Ensemble):
        raise ValueError(
            f"this needs a tree, a forest or boosting over trees, but the model is a {type(last).__name__}"
        )
    nodes = fitted.trees()
    count = len(nodes.depth) if fitted.count else 0
    member = 0 if member is None and count == 1 else member
    if member not in range(count):
        raise ValueError(f"the model has {count} trees; pick one with member=, counting from 0")
    return jax.tree.map(lambda leaf: np.asarray(leaf)[member], nodes)


def _keeps_columns(model: Model) -> bool:
    return all(Traits.of(step).keeps_columns for step, _ in steps_of(model)[:-1])


def _names_after(maps: list[tuple[Model, Params]], names: list[Any]) -> list[Any] | None:
    """Those of the output of these maps, unless one mixes its columns."""
    for step, fitted in maps:
        if isinstance(step, Columns):
            by_place = {}
            for branch in branches_of(step, fitted):
                own = _names_after(branch.steps, [names[place] for place in branch.inputs])
                by_place |= zip(branch.outputs, own or [f"x{place}" for place in branch.outputs], strict=True)
            names = [by_place[place] for place in range(len(by_place))]
        elif isinstance(fitted, NamesFeatures):
            names = fitted.names_after(names)
        elif not Traits.of(step).keeps_columns:
            return None
    return names


def names(
    model: Model, params: Params, features: Features, given: Any, count: int, sets: np.ndarray | None
) -> list[Any]:
    """Of the features that the last step sees. The user's hold while no earlier step mixes columns.

    Where categories are split as `sets`, each indicator has the name of its column.
    """
    column_of = np.arange(count) if sets is None else np.cumsum(sets <= 1) - 1
    if given is not None:
        columns = int(column_of[-1]) + 1
        if isinstance(given, str) or len(given) not in (columns, count):
            raise ValueError(
                f"feature_names must be a list of {columns} names, one for each column of the tree"
            )
        return list(given) if len(given) == count else [list(given)[column] for column in column_of]
    if sets is not None:
        stored = in_stored_order(features.schema)
        return [each.name if each.kind == "category" else name for each in stored for name in each.names]
    known = _names_after(steps_of(model, params)[:-1], features.names)
    return known if known and len(known) == count else [f"x{number}" for number in range(count)]


def margins(
    model: Model,
    params: Params,
    scores: np.ndarray,
    y: UserColumn,
    classes: np.ndarray,
    present: np.ndarray | None,
) -> np.ndarray:
    last, votes = steps_of(model, params)[-1]
    if not isinstance(votes, Votes) or np.ndim(votes.count):
        raise ValueError(f"margins are shares of AdaBoost's vote, but the model is a {type(last).__name__}")
    true = known_labels(y, len(scores), classes, None)[:, None] == np.arange(len(classes))
    if not votes.count:
        return np.zeros(len(scores))
    scores = scores if present is None else np.where(present, scores, 0)
    lead = scores[true] - np.where(true, -np.inf, scores).max(1)
    return np.clip(lead / np.sum(votes.vote, dtype=float), -1, 1)


def _set_tests(nodes: Nodes, node: int, name: Any, categories: list[str]) -> list[str]:
    """`categories` begins with those of the rule's column."""
    words = np.asarray(nodes.listed)[node].tolist()
    numbers = [number for number in range(1, 32 * len(words)) if words[number // 32] >> number % 32 & 1]
    listed = "{" + ", ".join(categories[number - 1] for number in numbers) + "}"
    tests = [f"{on_one_line(name)} in {listed}", f"{on_one_line(name)} not in {listed}"]
    return tests if nodes.missing_right[node] else tests[::-1]


def _categories(features: Features) -> list[str]:
    """For each feature of a DataFrame, the category that it stands for, if it is an indicator."""
    return [
        repr(column.categories[place]) if place < len(column.categories) else "missing"
        for column in in_stored_order(features.schema)
        for place in range(column.width)
    ]


def _tests(nodes: Nodes, node: int, features: list[Any]) -> list[str]:
    """What sends a row to the left and to the right of a node, in the units of the features."""
    used = nodes.coefficient[node] != 0
    columns = nodes.feature[node, used]
    factors = [str(factor) for factor in nodes.coefficient[node, used]]  # Each has all its digits.
    terms = [on_one_line(features[column]) for column in columns]
    if factors != ["1.0"]:
        terms = [f"{factor} * {term}" for factor, term in zip(factors, terms, strict=True)]
    value = " + ".join(terms).replace(" + -", " - ")

    missing_side = int(nodes.missing_right[node])
    if np.isinf(float(nodes.threshold[node])):
        return [f"{value} is {'missing' if side == missing_side else 'present'}" for side in (0, 1)]
    # From the factors as they are written, or a large origin would magnify their last digit.
    origins = nodes.origin[columns].tolist()
    offset = sum(Fraction(factor) * Fraction(origin) for factor, origin in zip(factors, origins, strict=True))
    threshold = repr(_shortest_threshold(nodes, node, Fraction(offset))).removesuffix(".0")
    tests = [f"{value} <= {threshold}", f"{value} > {threshold}"]
    if nodes.saw_missing[node]:
        tests[missing_side] += " or missing"
    return tests


def _shortest_threshold(nodes: Nodes, node: int, offset: Fraction) -> float:
    """The number of fewest digits that is nearer to the middle of the two sides than the true boundary is.

    So it divides the training rows as the node does, and differs from its boundary only by rounding.
    """
    stored = nodes.threshold[node]
    following = np.nextafter(stored, np.inf)
    # A value is rounded before it is compared, so all goes left that rounds to the threshold or below.
    boundary = (Fraction(float(stored)) + Fraction(float(following))) / 2
    middle = Fraction(float(stored)) - Fraction(0 if nodes.nudge is None else float(nodes.nudge[node]))
    roundings = [float(f"{float(middle + offset):.{digits}g}") for digits in range(1, 18)]
    for candidate in (0.0, *roundings):
        if abs(Fraction(candidate) - offset - middle) < boundary - middle:
            return candidate
    # The two sides are neighbouring floats, so only the last value that goes left will do.
    last = float(boundary + offset)
    goes_left = stored.dtype.type(Fraction(last) - offset) <= stored
    return last if goes_left else math.nextafter(last, -math.inf)


def branches(
    model: Model,
    params: Params,
    nodes: Nodes,
    features: Features,
    given: Any,
    classes: list[Any],
    depth: int | None,
) -> list[Branch]:
    if depth is not None:
        require_count("depth", depth, 1)
    sets = _category_numbers(nodes)
    feature_names = names(model, params, features, given, len(nodes.origin), sets)
    categories = _categories(features)
    found = []
    waiting = [(0, -1, "")]
    while waiting:
        node, parent, condition = waiting.pop()
        left = int(nodes.left[node])
        level = int(nodes.level[node])
        ends = not left or level == depth
        verdict, winner, certainty = _verdict(nodes, node, classes)
        if ends and left:
            verdict += " ..."
        found.append(Branch(parent, level, condition, verdict, winner, certainty, ends))
        if ends:
            continue
        feature = int(nodes.feature[node, 0])
        if sets is not None and sets[feature]:
            tests = _set_tests(nodes, node, feature_names[feature], categories[feature:])
        else:
            tests = _tests(nodes, node, feature_names)
        waiting += [(left + side, len(found) - 1, tests[side]) for side in (1, 0)]
    return found


def _verdict(nodes: Nodes, node: int, classes: list[Any]) -> tuple[str, int, float]:
    """In words, and as a `Branch`'s winner and certainty. A boosted value gives its sign and size."""
    weight = nodes.weight[node]
    share = f"{100 * weight.sum():.3g}% of the {'weight' if nodes.value is None else 'curvature'}"
    if nodes.value is not None:
        value = float(nodes.value[node])
        return f"{value:+.3g} ({share})", int(value > 0), abs(value) / (float(np.abs(nodes.value).max()) or 1)
    winner = int(weight.argmax())
    certainty = float(weight[winner] / weight.sum())
    return f"{on_one_line(classes[winner])} (p = {certainty:.2f}, {share})", winner, certainty


def text(shown: list[Branch]) -> str:
    lines = ["|   " * (b.level - 1) + b.condition + (f": {b.verdict}" if b.ends else "") for b in shown[1:]]
    return "\n".join(lines) or shown[0].verdict
