"""The measures of Russakovsky and others (2015) and of Everingham and others (2010)."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxclass.core.checks import one_of, require_count
from jaxclass.detection.boxes import SIDES, checked, iou, share

if TYPE_CHECKING:
    import pandas


def _tables(truth: Any, guesses: Any, of_truth: list[str], of_guesses: list[str]) -> tuple[Any, Any]:
    """Both checked, and the guesses from the highest score down. Ties keep their order."""
    truth = checked(truth, "truth", of_truth)
    guesses = checked(guesses, "guesses", of_guesses)
    if not len(truth):
        raise ValueError("truth has no rows, so there is nothing to score against")
    for column in ("image", "label"):
        _require_same_spelling(column, truth[column].unique().tolist(), guesses[column].unique().tolist())
    if "score" in guesses:
        guesses = guesses.sort_values("score", ascending=False, kind="stable", ignore_index=True)
    return truth, guesses


def _require_same_spelling(column: str, known: list[Any], guessed: list[Any]) -> None:
    """Names that could never match would give the worst score without a word."""

    def plain(name: Any) -> str:
        return re.sub(r".*[/\\]|\.(jpe?g|png|bmp|tiff?|webp|txt|xml)$", "", str(name).strip().casefold())

    exact = set(known)
    kinds = {isinstance(name, str) for name in known}
    unguessed = {plain(name): name for name in exact.difference(guessed)}
    for name in guessed:
        if name not in exact and (plain(name) in unguessed or isinstance(name, str) not in kinds):
            example = unguessed.get(plain(name), known[0])
            raise ValueError(
                f"guesses has the {column} {name!r}, where truth writes {example!r}; name them alike"
            )


def _pairs(truth: Any, guesses: Any) -> tuple[np.ndarray, np.ndarray]:
    """The row numbers of every true box and guess that have the same image and label."""
    true, guessed = (
        table[["image", "label"]].astype(object).assign(row=np.arange(len(table)))
        for table in (truth, guesses)
    )
    both = true.merge(guessed, on=["image", "label"])
    return both["row_x"].to_numpy(), both["row_y"].to_numpy()


def _overlaps(
    truth: Any, guesses: Any, threshold: float, small_objects: bool, inclusive: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The pairs, their IoU, and whether that is enough."""
    true, guessed = _pairs(truth, guesses)
    corners = truth[SIDES].to_numpy()[true]
    needed = share("threshold", threshold)
    if small_objects:
        size = corners[:, 2:] - corners[:, :2] + inclusive
        needed = np.minimum(threshold, size.prod(1) / (size + 10).prod(1))
    overlap = iou(corners, guesses[SIDES].to_numpy()[guessed], inclusive)
    return true, guessed, overlap, (overlap >= needed) & (overlap > 0)


def _first(k: int, truth: Any, guesses: Any) -> Any:
    require_count("k", k, 1)
    stray = guesses["image"][~guesses["image"].isin(truth["image"])]
    if len(stray):
        raise ValueError(f"guesses has the image {stray.tolist()[0]!r}, but truth has nothing in it")
    return guesses.groupby("image", sort=False, observed=True).head(k)


def classification_error(truth: Any, guesses: Any, k: int = 5) -> float:
    """The share of images for which none of the first k different labels is true. Boxes are not needed.

    Guesses are ranked by score, or by their order if they have none. An image with no guess is an error.

    >>> truth = {"image": ["a", "b"], "label": ["cat", "dog"]}
    >>> guesses = {"image": ["a", "a", "b"], "label": ["dog", "cat", "dog"]}
    >>> classification_error(truth, guesses, k=1), classification_error(truth, guesses)
    (0.5, 0.0)
    """
    truth, guesses = _tables(truth, guesses, [], [])
    found, _ = _pairs(truth, _first(k, truth, guesses.drop_duplicates(["image", "label"])))
    return _missed(truth, found)


def _missed(truth: Any, found: np.ndarray) -> float:
    images = truth["image"].nunique()
    return (images - truth["image"].iloc[found].nunique()) / images


def localization_error(
    truth: Any,
    guesses: Any,
    k: int = 5,
    *,
    threshold: float = 0.5,
    small_objects: bool = False,
    inclusive: bool = False,
) -> float:
    """The share of images for which none of the first k guesses has a true box's label and overlaps it.

    Guesses are ranked as in `classification_error`, and the keywords are those of `average_precision`.

    >>> truth = dict(image=["a", "b"], label="cat", left=0, top=0, right=10, bottom=10)
    >>> localization_error(truth, truth | {"right": [5, 4]})
    0.5
    """
    truth, guesses = _tables(truth, guesses, SIDES, SIDES)
    true, _, _, enough = _overlaps(truth, _first(k, truth, guesses), threshold, small_objects, inclusive)
    return _missed(truth, true[enough])


def average_precision(
    truth: Any,
    guesses: Any,
    *,
    threshold: float = 0.5,
    small_objects: bool = False,
    inclusive: bool = False,
    ignore_difficult: bool = False,
    matching: str = "ilsvrc",
    eleven_points: bool = False,
) -> "pandas.Series":
    """For each label that has true boxes, the area under the best precision at each recall or beyond.

    From the highest score down, a guess finds a true box of its image and label. Each can be found once:
    a duplicate is a false alarm.

    Args:
        threshold: The least IoU of a match.
        small_objects: Lower that to wh / ((w + 10)(h + 10)) for a small true box, as the ILSVRC does.
        inclusive: Count a box's last pixel, as VOC does.
        ignore_difficult: Leave out true boxes that are flagged `difficult`, and guesses that match them.
        matching: With "ilsvrc" a guess takes the closest box not yet found. With "voc" it may try only
            the closest of all.
        eleven_points: Average the precision at recalls 0, 0.1, ..., 1, as VOC did before 2010.

    >>> truth = dict(image=["a", "b"], label="cat", left=0, top=0, right=10, bottom=10)
    >>> average_precision(truth, truth | {"image": ["a", "a"], "score": [0.9, 0.8]}).to_dict()
    {'cat': 0.5}
    """
    import pandas

    one_of("matching", matching, ("ilsvrc", "voc"))
    truth, guesses = _tables(truth, guesses, SIDES + ["difficult"] * ignore_difficult, [*SIDES, "score"])
    ignored = truth["difficult"].to_numpy(bool) if ignore_difficult else np.zeros(len(truth), bool)
    if ignored.all():
        raise ValueError("every true box is difficult, so there is nothing to score against")
    found = _match(*_overlaps(truth, guesses, threshold, small_objects, inclusive), ignored, matching)
    hit = np.zeros(len(guesses), bool)
    counted = np.ones(len(guesses), bool)
    for guess, box in found.items():
        hit[guess] = True
        counted[guess] = not ignored[box]
    hit = hit[counted]
    ranked = guesses[counted].groupby("label", sort=False, observed=True).indices
    totals = truth[~ignored].groupby("label", observed=True).size()
    areas = [_area(hit[ranked.get(label, [])], total, eleven_points) for label, total in totals.items()]
    return pandas.Series(areas, totals.index, name="average_precision")


def _match(
    true: np.ndarray,
    guessed: np.ndarray,
    overlap: np.ndarray,
    enough: np.ndarray,
    ignored: np.ndarray,
    matching: str,
) -> dict[int, int]:
    """The true box of each guess that gets one."""
    order = np.lexsort((true, -overlap, ignored[true] & (matching == "ilsvrc"), guessed))
    if matching == "voc":
        order = order[np.diff(guessed[order], prepend=-1) > 0]
    order = order[enough[order]]
    found = {}
    taken = set()
    for guess, box in zip(guessed[order].tolist(), true[order].tolist(), strict=True):
        if guess not in found and (box not in taken or ignored[box]):
            found[guess] = box
            taken.add(box)
    return found


def _area(hit: np.ndarray, total: int, eleven_points: bool) -> float:
    precision = (np.cumsum(hit) / np.arange(1, len(hit) + 1))[hit]
    # Entry i is the best precision with more than i boxes found.
    best = np.pad(np.maximum.accumulate(precision[::-1])[::-1], (0, total - len(precision)))
    needed = -(-np.arange(11) * total // 10)
    return float(np.mean(best[np.maximum(needed - 1, 0)] if eleven_points else best))


def mean_average_precision(truth: Any, guesses: Any, **options: Any) -> float:
    """The mean over labels of `average_precision`, which has the keywords."""
    return float(np.mean(average_precision(truth, guesses, **options).to_numpy()))
