"""One zip file of JSON and NumPy arrays."""

import contextlib
import io
import json
import os
import secrets
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

VERSION = 1
_INDEX = "jaxclass.json"
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, KeyError, TypeError, ValueError


class Damaged(ValueError):
    """A file that no version of jaxclass could read."""


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Any]:
    """A binary file that takes the place of `path` only once it is whole."""
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent} to write {path.name} in")
    draft = path.with_name(f".{path.name[:32]}.{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write(path: str | os.PathLike[str], index: dict[str, Any], arrays: list[np.ndarray]) -> None:
    text = json.dumps({"version": VERSION, "arrays": len(arrays)} | index, allow_nan=False)
    with (
        replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr(_INDEX, text)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read(path: str | os.PathLike[str], with_arrays: bool = True) -> tuple[dict[str, Any], list[np.ndarray]]:
    with Path(path).expanduser().open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            index = json.loads(archive.read(_INDEX))
            if (version := index["version"]) <= VERSION:
                numbers = range(index["arrays"] if with_arrays else 0)
                members = (io.BytesIO(archive.read(f"{number}.npy")) for number in numbers)
                return index, [np.lib.format.read_array(member, allow_pickle=False) for member in members]
        except _DAMAGE as problem:
            raise Damaged(f"{path} is cut short, damaged, or was not saved by jaxclass: {problem}") from None
    raise ValueError(
        f"{path} has format version {version}, but this jaxclass reads up to {VERSION}; upgrade jaxclass"
    )
