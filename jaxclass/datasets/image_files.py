"""Image files, and folders of them, as arrays of bytes."""

import functools
import math
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxclass.core.checks import number, one_of, sides
from jaxclass.storage.archive import replacing

_NOT_IMAGES = {".csv", ".db", ".ini", ".json", ".md", ".npy", ".tsv", ".txt", ".xml", ".yaml"}
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_FULL_16_BITS = (0, 65535)
# Data of 14 bits or fewer, stored in 16, stays below a quarter of the range.
_LEAST_BRIGHTNESS = 1 / 4
# Data of 12 bits on an offset, as from CT and thermal cameras, spans a sixteenth of it.
_LEAST_CONTRAST = 1 / 16
_TIFF_SUBFILE_TYPE = 254  # A tag whose lowest bit marks a page as a smaller copy of another.
_TIFF_BITS_PER_SAMPLE = 258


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
    levels: tuple[float, float] | None = None,
) -> np.ndarray:
    """An upright image as uint8 `[height, width, 3]`, with white behind whatever is transparent.

    Args:
        size: A side, or a height and width. The image is scaled, in proportion, to cover `size / crop`,
            and its middle is cut out.
        interpolation: "nearest", "bilinear", "bicubic" or "lanczos".
        grey: Give one channel.
        levels: For images of more than 8 bits, the values of black and white, such as (0, 4095) for 12-bit
            data. Those beyond are clipped. Without it, an image that fills little of its range is refused.
    """
    from PIL import Image

    one_of("interpolation", interpolation, ("nearest", "bilinear", "bicubic", "lanczos"))
    if number("crop", crop, positive=True) > 1 or (size is None and crop != 1):
        raise ValueError(
            f"crop is the share of a side that is kept, at most 1, and needs a size; it is {crop}"
        )
    if levels is not None and not (np.shape(levels) == (2,) and -np.inf < levels[0] < levels[1] < np.inf):
        raise ValueError(f"levels must be the values of black and white, as in (0, 4095), but is {levels!r}")
    with open(Path(path).expanduser(), "rb") as file:
        try:
            image = Image.open(file)
            _require_one_frame(image)
            image = _upright_in_8_bits(image, levels)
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


def _require_one_frame(image: Any) -> None:
    if image.format in ("MPO", "PSD"):  # Their other frames are a camera's previews, or layers.
        return
    count = getattr(image, "n_frames", 1)
    if image.format == "TIFF":
        for page in range(1, count):
            image.seek(page)
            count -= image.tag_v2.get(_TIFF_SUBFILE_TYPE, 0) & 1
        image.seek(0)
    if count > 1:
        raise ValueError(f"it has {count} pages or frames; save each one that you need as a file of its own")


def _upright_in_8_bits(image: Any, levels: tuple[float, float] | None) -> Any:
    """Pillow would clip deep greys at 255. Of deep colours it keeps the upper 8 bits."""
    from PIL import Image, ImageOps

    stored_range = _stored_range(image)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image, np.float64)
        if np.isnan(pixels).any():
            raise ValueError("some of its pixels are NaN")
        black, white = _levels_of(pixels, stored_range) if levels is None else levels
        return Image.fromarray(np.clip(256 * (pixels - black) / (white - black), 0, 255).astype(np.uint8))
    if stored_range is not None and not np.array_equal(levels or (), _FULL_16_BITS):
        shares = np.asarray(image.convert("RGB")) / 256
        if levels is not None or _is_faint(shares):
            raise ValueError(
                "it has 16-bit colours, of which Pillow reads only the upper 8 bits; stretch them to the "
                f"full range and save it again, or pass levels={_FULL_16_BITS} to take it as it is"
            )
    return image


def _stored_range(image: Any) -> tuple[int, int] | None:
    """That of unsigned pixels of 12 or 16 bits, before the image is loaded."""
    if image.format == "TIFF" and image.tag_v2.get(_TIFF_BITS_PER_SAMPLE) == (12,):
        return (0, 4095)
    if image.format == "PPM" and image.mode == "I":  # Pillow scales a PGM from the maximum that it declares.
        return _FULL_16_BITS
    deep_colours = re.search(r";16[BLN]\b", str(image.tile))
    return _FULL_16_BITS if image.mode.startswith("I;16") or deep_colours else None


def _levels_of(pixels: np.ndarray, stored_range: tuple[int, int] | None) -> tuple[int, int]:
    """Stretching each image by its own pixels would make a dark one and a bright one alike."""
    found = f"its pixels run from {pixels.min():g} to {pixels.max():g}"
    remedy = "pass the values of black and white, such as levels=(0, 4095) for 12-bit data"
    if stored_range is None:
        raise ValueError(f"{found}, and signed or 32-bit pixels have no known range; {remedy}")
    if _is_faint(pixels / stored_range[1]):
        raise ValueError(
            f"{found} of {stored_range[1]}, so its {stored_range[1].bit_length()}-bit range would leave few "
            f"greys; {remedy}, or levels={stored_range} to take it as it is"
        )
    return stored_range


def _is_faint(shares: np.ndarray) -> bool:
    """`shares` are pixels from 0 to 1."""
    return bool(0 < shares.max() < _LEAST_BRIGHTNESS or 0 < np.ptp(shares) < _LEAST_CONTRAST)


def _fitted(image: Any, size: Any, crop: float, resampling: Any) -> Any:
    """It rounds as timm and torchvision do, so that their networks see the same pixels."""
    height, width = sides("size", size)
    tall = math.floor(height / crop)
    wide = math.floor(width / crop)
    scaled = max(wide, tall * image.width // image.height), max(tall, wide * image.height // image.width)
    left = round((scaled[0] - width) / 2)
    top = round((scaled[1] - height) / 2)
    return image.resize(scaled, resampling).crop((left, top, left + width, top + height))


def read_images(
    folder: str | os.PathLike[str],
    size: int | tuple[int, int] | None = None,
    *,
    crop: float = 1.0,
    interpolation: str = "bilinear",
    grey: bool = False,
    levels: tuple[float, float] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Images:
    """`X, y, paths` of a folder that has a subfolder for each class, in sorted order.

    With no subfolders, y is None. Hidden files and text files are passed over. Given `out`, the pixels are
    written to that .npy file, and X is a memory map of it. The rest are as in `read_image`.
    """
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise FileNotFoundError(f"there is no folder {root}")
    paths = _files(root)
    if not paths:
        raise ValueError(f"{root} holds no images")
    y = _labels(root, paths)
    read = functools.partial(
        read_image, size=size, crop=crop, interpolation=interpolation, grey=grey, levels=levels
    )
    shape = (len(paths), *read(paths[0]).shape)
    if out is None:
        return Images(_fill(np.empty(shape, np.uint8), paths, read), y, paths)
    target = Path(out).expanduser()
    with replacing(target) as draft:
        X = _fill(np.lib.format.open_memmap(draft.name, "w+", np.uint8, shape), paths, read)
        X.flush()
        # A pipe or a device cannot be mapped.
        kept = np.array(X) if target.exists() and not target.is_file() else None
        del X  # Windows does not rename a file that is mapped.
    return Images(np.load(target, mmap_mode="r") if kept is None else kept, y, paths)


def _files(folder: Path) -> list[Path]:
    found = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if path.is_dir():
            found += _files(path)
        elif path.suffix.lower() not in _NOT_IMAGES:
            found.append(path)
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
        image = read(paths[row])
        if image.shape != X.shape[1:]:
            raise ValueError(
                f"{paths[row]} has the shape {image.shape}, but {paths[0]} has {X.shape[1:]}; pass a size"
            )
        X[row] = image

    with ThreadPoolExecutor() as pool:
        for _ in pool.map(one, range(len(paths))):
            pass
    return X
