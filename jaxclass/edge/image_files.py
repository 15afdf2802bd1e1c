"""Image files, and folders of them, as arrays of bytes."""

import functools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxclass.core.settings import number, one_of, sides

_NOT_IMAGES = {".csv", ".db", ".ini", ".json", ".md", ".npy", ".tsv", ".txt", ".xml", ".yaml"}
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


class Images(NamedTuple):
    """Pixels `[n, height, width, channels]`, the name of each image's subfolder, and its file."""

    X: np.ndarray
    y: np.ndarray | None
    paths: list[Path]


def read_image(
    path: str | os.PathLike[str],
    size: int | tuple[int, int] | None = None,
    *,
    crop: float = 1.0,
    interpolation: str = "bilinear",
    grey: bool = False,
) -> np.ndarray:
    """An upright image as uint8 `[height, width, 3]`, with white behind whatever is transparent.

    Args:
        size: A side, or a height and width. The image is scaled, in proportion, to cover `size / crop`,
            and its middle is cut out.
        interpolation: "nearest", "bilinear", "bicubic" or "lanczos".
        grey: Give one channel.
    """
    from PIL import Image, ImageOps

    one_of("interpolation", interpolation, ("nearest", "bilinear", "bicubic", "lanczos"))
    if number("crop", crop, positive=True) > 1 or (size is None and crop != 1):
        raise ValueError(
            f"crop is the share of a side that is kept, at most 1, and needs a size; it is {crop}"
        )
    with open(Path(path).expanduser(), "rb") as file:
        try:
            image: Any = ImageOps.exif_transpose(Image.open(file))
            if image.mode.startswith("I;16"):  # Pillow would clip it at 255.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.mode in ("I", "F"):
                raise ValueError("its pixels have 32 bits, and so no known range; save it with 8 or 16")
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            image = image.convert("L" if grey else "RGB")
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as problem:
            unknown = isinstance(problem, Image.UnidentifiedImageError)
            reason = "Pillow knows no such format" if unknown else problem
            raise ValueError(f"{path} cannot be read as an image: {reason}") from None
    if size is not None:
        image = _fitted(image, size, crop, Image.Resampling[interpolation.upper()])
    return np.atleast_3d(np.array(image))


def _fitted(image: Any, size: Any, crop: float, resampling: Any) -> Any:
    """It rounds as timm and torchvision do, so that their networks see the same pixels."""
    height, width = sides("size", size)
    tall, wide = math.floor(height / crop), math.floor(width / crop)
    scaled = max(wide, tall * image.width // image.height), max(tall, wide * image.height // image.width)
    left, top = round((scaled[0] - width) / 2), round((scaled[1] - height) / 2)
    return image.resize(scaled, resampling).crop((left, top, left + width, top + height))


def read_images(
    folder: str | os.PathLike[str],
    size: int | tuple[int, int] | None = None,
    *,
    crop: float = 1.0,
    interpolation: str = "bilinear",
    grey: bool = False,
    out: str | os.PathLike[str] | None = None,
) -> Images:
    """`X, y, paths` of a folder that has a subfolder for each class, in sorted order.

    With no subfolders, y is None. Hidden files and text files are passed over. Given `out`, the pixels are
    written to that .npy file, and X is a memory map of it. The rest are as in `read_image`.
    """
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise FileNotFoundError(f"there is no folder {root}")
    if not (paths := _files(root)):
        raise ValueError(f"{root} holds no images")
    y = _labels(root, paths)
    read = functools.partial(read_image, size=size, crop=crop, interpolation=interpolation, grey=grey)
    shape = (len(paths), *read(paths[0]).shape)
    if out is None:
        return Images(_fill(np.empty(shape, np.uint8), paths, read), y, paths)
    target = Path(out).expanduser()
    unfinished = target.with_name(f".{target.name}.part")
    try:
        _fill(np.lib.format.open_memmap(unfinished, "w+", np.uint8, shape), paths, read).flush()
        unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)
    return Images(np.load(target, mmap_mode="r"), y, paths)


def _files(folder: Path) -> list[Path]:
    found = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        found += _files(path) if path.is_dir() else [] if path.suffix.lower() in _NOT_IMAGES else [path]
    return found


def _labels(root: Path, paths: list[Path]) -> np.ndarray | None:
    places = [path.relative_to(root).parts for path in paths]
    loose = [place[0] for place in places if len(place) == 1]
    if len(loose) == len(paths):
        return None
    if loose:
        raise ValueError(f"{root / loose[0]} is in no class's subfolder; move it into one, or away")
    if all(len(place) > 2 and place[0].lower() in _SPLITS for place in places):
        raise ValueError(
            f"the subfolders of {root} are splits, not classes; read one, as {root / places[0][0]}"
        )
    return np.array([place[0] for place in places])


def _fill(X: Any, paths: list[Path], read: Callable[[Path], np.ndarray]) -> Any:
    def one(row: int) -> None:
        if (image := read(paths[row])).shape != X.shape[1:]:
            raise ValueError(
                f"{paths[row]} has the shape {image.shape}, but {paths[0]} has {X.shape[1:]}; pass a size"
            )
        X[row] = image

    with ThreadPoolExecutor() as pool:
        for _ in pool.map(one, range(len(paths))):
            pass
    return X
