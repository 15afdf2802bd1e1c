"""The three tasks of the ILSVRC: classification, single-object localization and detection.

Boxes are tables: a DataFrame, or whatever makes one, with the columns image, label, left, top, right and
bottom. Guesses also have a score, and true boxes may have the flag difficult.
"""

from jaxclass.detection.annotations import read_ilsvrc, read_voc
from jaxclass.detection.boxes import iou, non_maximum_suppression
from jaxclass.detection.measures import (
    average_precision,
    classification_error,
    localization_error,
    mean_average_precision,
)
from jaxclass.detection.windows import sliding_window

__all__ = [
    "average_precision",
    "classification_error",
    "iou",
    "localization_error",
    "mean_average_precision",
    "non_maximum_suppression",
    "read_ilsvrc",
    "read_voc",
    "sliding_window",
]
