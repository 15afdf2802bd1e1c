"""A detector made by sliding a classifier over images."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxclass.core.checks import number, require_count, sides
from jaxclass.detection.boxes import SIDES, non_maximum_suppression, share
from jaxclass.results.classifier import Classifier

if TYPE_CHECKING:
    import pandas

_BLOCK_ENTRIES = 2**22


def sliding_window(
    classifier: Any,
    images: Any,
    window: int | tuple[int, int],
    *,
    stride: int = 4,
    scales: Sequence[float] = (1.0,),
    background: Any = None,
    min_score: float = 0.05,
    overlap: float = 0.3,
    across_labels: bool = False,
) -> "pandas.DataFrame":
    """Classify every window of each image, and keep the boxes that survive `non_maximum_suppression`.

    Args:
        classifier: A fitted Classifier, one of scikit-learn's, or a function, such as a flax module, from a
            batch of windows to scores or posteriors. A function's labels are its column numbers.
        images: Images of any sizes, with pixels as in training: a list, an array, or a dict by name.
        window: The side, or height and width, of what the classifier takes.
        stride: Pixels between windows, after scaling. The last window always touches the edge.
        scales: The sizes of the objects to look for, as multiples of `window`.
        background: The label that means no object. Without one, empty windows are given labels too.
        min_score: The least posterior of a box, which is its score.

    >>> image = np.zeros((8, 8)); image[2:4, 4:6] = 1
    >>> def bright(windows):
    ...     return np.stack([np.full(len(windows), 3.5), windows.sum((1, 2))], 1)
    >>> sliding_window(bright, [image], 2, stride=1, background=0, min_score=0.5)[SIDES].values.tolist()
    [[4.0, 2.0, 6.0, 4.0]]
    """
    import pandas

    size = sides("window", window)
    require_count("stride", stride, 1)
    factors = [number("a scale", scale, positive=True) for scale in np.ravel(scales)]
    share("min_score", min_score)
    found = []
    for name, image in images.items() if isinstance(images, Mapping) else enumerate(images):
        proposals = []
        for windows, corners in _windows(np.asarray(image), size, stride, factors):
            labels, posterior = _classify(classifier, windows)
            if background is not None and background not in labels.tolist():
                raise ValueError(f"background is {background!r}, but the labels are {labels[:20].tolist()}")
            objects = np.array([label != background for label in labels.tolist()])
            rows, columns = np.nonzero((posterior >= min_score) & objects)
            box = {
                "image": [name] * len(rows),
                "label": labels[columns],
                **dict(zip(SIDES, corners[rows].T, strict=True)),
            }
            proposals.append(pandas.DataFrame(box | {"score": posterior[rows, columns]}))
        if not proposals:
            raise ValueError(
                f"no window of {size} fits image {name!r}, of shape {np.shape(image)}, at the scales "
                f"{factors}; if this is a row of one image, put the image in a list"
            )
        found.append(non_maximum_suppression(_joined(proposals), overlap, across_labels=across_labels))
    if not found:
        raise ValueError("there are no images")
    return _joined(found)


def _joined(tables: list[Any]) -> Any:
    import pandas

    return pandas.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)


def _windows(
    image: np.ndarray, size: tuple[int, int], stride: int, scales: list[float]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of windows, and their boxes in the image as it was given."""
    for scale in scales if image.ndim in (2, 3) else []:
        whole = np.array(image.shape[:2])
        scaled = np.round(whole / scale).astype(int)
        if np.any(scaled < size):
            continue
        pixels = image
        if np.any(scaled != whole):
            pixels = np.asarray(
                jax.image.resize(image.astype(float), (*scaled.tolist(), *image.shape[2:]), "linear")
            )
        starts = [np.append(np.arange(0, last, stride), last) for last in scaled - size]
        top, left = (each.ravel() for each in np.meshgrid(*starts, indexing="ij"))
        corners = np.stack([left, top, left + size[1], top + size[0]], 1) * np.tile((whole / scaled)[::-1], 2)
        view: Any = np.lib.stride_tricks.sliding_window_view(pixels, (*size, *image.shape[2:]))
        view = view[:, :, 0] if image.ndim == 3 else view
        step = max(_BLOCK_ENTRIES // view[0, 0].size, 1)
        for first in range(0, len(top), step):
            block = slice(first, first + step)
            yield view[top[block], left[block]], corners[block]


def _classify(classifier: Any, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels and the posteriors, in float64, where fewer of the confident ones tie at 1."""
    if isinstance(classifier, Classifier):
        if classifier.targets is not None:
            raise ValueError(
                "sliding_window needs a classifier of one label a row, not of a matrix of labels"
            )
        shape = classifier._features.shape
        one = windows[0]
        fits = shape in ((one.size,), (*one.shape, 1), one.squeeze().shape)
        labels = classifier.classes
        values = classifier.scores(windows.reshape(-1, *shape) if fits else windows)
    elif hasattr(classifier, "predict_proba"):
        labels = classifier.classes_
        values = classifier.predict_proba(windows.reshape(len(windows), -1))
    elif callable(classifier):
        labels = None
        values = classifier(windows)
    else:
        raise TypeError(f"sliding_window needs a fitted classifier or a function, but got {classifier!r}")
    values = np.asarray(values, float)
    if values.shape[:-1] != (len(windows),) or not np.isfinite(values.max(1)).all():
        raise ValueError(
            f"the classifier must give finite scores [windows, classes], but gave {values.shape}"
        )
    if values.min() < 0 or not np.allclose(values.sum(1), 1, atol=1e-3):
        values = np.exp(values - values.max(1, keepdims=True))
    return np.arange(values.shape[1]) if labels is None else labels, values / values.sum(1, keepdims=True)
