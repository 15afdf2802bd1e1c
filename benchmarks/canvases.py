"""Slide a digit classifier over canvases of MNIST digits, and score it: `python -m benchmarks.canvases`."""

from typing import Any

import numpy as np
import pandas

import jaxclass as jc

BACKGROUND = -1


def canvases(
    digits: np.ndarray, labels: np.ndarray, count: int, most: int, random: np.random.Generator
) -> tuple[np.ndarray, Any]:
    """Images three digits wide, with 1 to `most` digits that do not touch, and the table of their boxes."""
    side = digits.shape[1]
    images, rows = np.zeros((count, 3 * side, 3 * side), np.float32), []
    for image in range(count):
        boxes = np.empty((0, 4))
        for digit in random.integers(len(digits), size=random.integers(most) + 1):
            left, top = random.integers(2 * side + 1, size=2)
            if not jc.detection.iou(boxes, box := [left, top, left + side, top + side]).any():
                images[image, top : top + side, left : left + side] = digits[digit]
                boxes = np.vstack([boxes, box])
                rows.append([image, labels[digit], *box])
    return images, pandas.DataFrame(
        rows, columns=pandas.Index(["image", "label", "left", "top", "right", "bottom"])
    )


def training_windows(digits: np.ndarray, labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Windows nearly on a digit, and as many of the background: those with an IoU under 0.4 with any."""
    random, side = np.random.default_rng(0), digits.shape[1]
    images, truth = canvases(digits, labels, count, 4, random)
    X, y = [], []
    for image, table in truth.groupby("image"):
        boxes = table[["left", "top", "right", "bottom"]].to_numpy()
        near = boxes[:, :2] + random.integers(-(side // 8), side // 8 + 1, (len(boxes), 2))
        far = boxes[:, :2].repeat(2, 0) + random.integers(-side, side + 1, (2 * len(boxes), 2))
        for left, top in np.clip(np.vstack([near, far]), 0, 2 * side):
            overlap = jc.detection.iou(boxes, [left, top, left + side, top + side])
            if not 0.4 <= overlap.max() < 0.6:
                X.append(images[image, top : top + side, left : left + side])
                y.append(table["label"].iloc[overlap.argmax()] if overlap.max() >= 0.6 else BACKGROUND)
    return np.array(X), np.array(y)


def scores(classifier: jc.Classifier, digits: np.ndarray, labels: np.ndarray, count: int) -> dict[str, float]:
    """Classification and localization with one digit on a canvas, and detection with up to four."""
    random, side = np.random.default_rng(1), digits.shape[1]

    def detected(most: int) -> tuple[Any, Any]:
        images, truth = canvases(digits, labels, count, most, random)
        return truth, jc.detection.sliding_window(
            classifier, images, side, stride=side // 7, background=BACKGROUND, min_score=0.001
        )

    single = detected(1)
    return {
        "top-1 error": jc.detection.classification_error(*single, k=1),
        "top-5 error": jc.detection.classification_error(*single),
        "localization error, one guess": jc.detection.localization_error(*single, k=1),
        "localization error": jc.detection.localization_error(*single),
        "mean AP": jc.detection.mean_average_precision(*detected(4)),
    }


def main() -> None:
    X, y, X_test, y_test = jc.datasets.load("mnist")
    windows = training_windows(X.reshape(-1, 28, 28), y.astype(int), 25_000)
    classifier = jc.fit(jc.net(jc.nets.lenet5, epochs=3), *windows)
    for name, value in scores(classifier, X_test.reshape(-1, 28, 28), np.asarray(y_test, int), 500).items():
        print(f"{name}: {value:.1%}")


if __name__ == "__main__":
    main()
