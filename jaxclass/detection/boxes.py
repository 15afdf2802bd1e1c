"""Tables of boxes, and how much boxes overlap."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxclass.core.checks import number

if TYPE_CHECKING:
    import pandas

SIDES = ["left", "top", "right", "bottom"]


def iou(one: Any, other: Any, inclusive: bool = False) -> np.ndarray:
    """Intersection over union of boxes `[..., 4]`, as left, top, right and bottom. They broadcast.

    With `inclusive`, as in PASCAL VOC, the last pixel counts: a width is right - left + 1.

    >>> float(iou([0, 0, 2, 2], [0, 0, 2, 1])), float(iou([0, 0, 1, 1], [0, 0, 0, 0], inclusive=True))
    (0.5, 0.25)
    """
    one = np.asarray(one, float)
    other = np.asarray(other, float)
    if one.shape[-1:] != (4,) or other.shape[-1:] != (4,):
        raise ValueError(f"a box is four numbers, but these have the shapes {one.shape} and {other.shape}")

    def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.maximum(high - low + inclusive, 0).prod(-1)

    shared = area(np.maximum(one[..., :2], other[..., :2]), np.minimum(one[..., 2:], other[..., 2:]))
    union = area(one[..., :2], one[..., 2:]) + area(other[..., :2], other[..., 2:]) - shared
    return shared / np.where(union == 0, 1, union)


def share(name: str, value: Any) -> float:
    if number(name, value) > 1:
        raise ValueError(f"{name} is a share, from 0 to 1, but is {value!r}")
    return value


def checked(boxes: Any, name: str, numbers: list[str]) -> Any:
    """A DataFrame with rows numbered from 0, an image and a label in each, and these columns as floats."""
    import pandas

    table: Any = pandas.DataFrame(boxes).reset_index(drop=True)
    needed = ["image", "label", *numbers]
    if not len(table):
        table = table.reindex(columns=list(dict.fromkeys([*table.columns, *needed])))
    if missing := [column for column in needed if column not in table]:
        raise ValueError(f"{name} lacks the columns {missing}; it has {list(table.columns)}")

    def refuse(bad: Any, columns: list[str], reason: str) -> None:
        if np.any(bad):
            index = int(np.argmax(bad))
            row = table.iloc[index]
            cells = ", ".join(f"{column} {row[column]}" for column in columns)
            raise ValueError(f"row {index} of {name}, for image {row['image']}, has {cells}: {reason}")

    for column in ("image", "label"):
        refuse(table[column].isna(), [column], "it is missing")
    for column in dict.fromkeys([*numbers, *table.columns.intersection(["score"])]):
        values = np.asarray(pandas.to_numeric(table[column], errors="coerce"), float)
        refuse(~np.isfinite(values), [column], "that is no finite number")
        table[column] = values
    for low, high in (("left", "right"), ("top", "bottom")):
        if low in numbers:
            refuse(table[high] < table[low], [low, high], "a box is two corners, not a corner and a size")
    if "difficult" in numbers:
        refuse(~table["difficult"].isin([0, 1]), ["difficult"], "a flag is 0 or 1")
    return table


def non_maximum_suppression(
    boxes: Any, overlap: float = 0.3, *, across_labels: bool = False, inclusive: bool = False
) -> "pandas.DataFrame":
    """From the highest score down, keep each box unless its IoU with a kept one is over `overlap`.

    Boxes compete within an image and, unless `across_labels`, within a label.

    >>> boxes = dict(image=0, label="cat", left=[0, 1, 20], top=0, right=[9, 10, 29], bottom=9)
    >>> non_maximum_suppression(boxes | {"score": [0.6, 0.9, 0.3]})["left"].tolist()
    [1.0, 20.0]
    """
    share("overlap", overlap)
    table = checked(boxes, "boxes", [*SIDES, "score"]).sort_values("score", ascending=False, kind="stable")
    corners = table[SIDES].to_numpy()
    kept = np.zeros(len(table), bool)
    rivals = table.groupby("image" if across_labels else ["image", "label"], sort=False, observed=True)
    for rest in rivals.indices.values():
        while len(rest):
            best = rest[0]
            rest = rest[1:]
            rest = rest[iou(corners[best], corners[rest], inclusive) <= overlap]
            kept[best] = True
    return table[kept].reset_index(drop=True)
