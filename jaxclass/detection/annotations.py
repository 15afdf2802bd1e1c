"""Files of boxes."""

import csv
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from jaxclass.detection.boxes import SIDES, checked

if TYPE_CHECKING:
    import pandas


def _table(rows: list[Any], numbers: list[str], path: Path) -> Any:
    import pandas

    return checked(
        pandas.DataFrame(rows, columns=pandas.Index(["image", "label", *numbers])), str(path), numbers
    )


def read_voc(path: str | os.PathLike[str]) -> "pandas.DataFrame":
    """The objects of a PASCAL VOC XML file, or of all in a folder, with the flag `difficult`.

    An image is named by its XML file, less the suffix. Parts of objects are left out.
    """
    path = Path(path).expanduser()
    files = sorted(path.glob("[!.]*.[xX][mM][lL]")) if path.is_dir() else [path]
    if not files:
        raise FileNotFoundError(f"{path} holds no XML files")
    rows = [row for file in files for row in _objects(file)]
    return _table(rows, [*SIDES, "difficult"], path).astype({"difficult": bool})


def _objects(file: Path) -> list[list[Any]]:
    try:
        root = ElementTree.parse(file).getroot()
    except (ElementTree.ParseError, ValueError) as problem:
        raise ValueError(f"{file} cannot be read as XML: {problem}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise ValueError(f"{file} is no VOC annotation: it begins with <{root.tag}>")
    rows = []
    tags = ["name", *(f"bndbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax"))]
    for place, element in enumerate(root.findall("object"), 1):
        cells = [element.findtext(tag, "").strip() for tag in tags]
        if "" in cells:
            raise ValueError(f"object {place} of {file} has no {tags[cells.index('')]}")
        flag = element.findtext("difficult", "").strip().lower()
        rows.append([file.stem, *cells, {"": 0, "unspecified": 0, "false": 0, "true": 1}.get(flag, flag)])
    return rows


def read_ilsvrc(path: str | os.PathLike[str]) -> "pandas.DataFrame":
    """The boxes of a localization CSV file, true or guessed, in their order.

    Its columns are ImageId and PredictionString, which repeats a label, left, top, right and bottom.
    """
    path = Path(path).expanduser()
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as problem:
        raise ValueError(f"{path} is not UTF-8 text: {problem}") from None
    header = re.compile(r'(?:imageid|predictionstring)[" ]*([,;|\t])[" ]*(?:imageid|predictionstring)', re.I)
    matches = enumerate(map(header.search, lines))
    first, names = next(((number, match) for number, match in matches if match), (0, None))
    if names is None:
        raise ValueError(f"{path} has no header line with ImageId and PredictionString")
    records = csv.reader(lines[first:], delimiter=names[1], skipinitialspace=True)
    columns = [name.strip().lower() for name in next(records)]
    rows = []
    seen = set()
    for line, record in enumerate(records, first + 2):
        if not "".join(record).strip():
            continue
        cells = dict(zip(columns, record, strict=False))
        image = cells.get("imageid", "").strip()
        words = cells.get("predictionstring", "").split()
        if not image or len(record) < len(columns) or len(words) % 5 or any(record[len(columns) :]):
            raise ValueError(
                f"line {line} of {path} is not an image and then groups of a label and four numbers: "
                f"{lines[line - 1][:100]!r}"
            )
        if image in seen:
            raise ValueError(f"line {line} of {path} has the image {image} a second time")
        seen.add(image)
        rows += [[image, *words[start : start + 5]] for start in range(0, len(words), 5)]
    return _table(rows, SIDES, path)
