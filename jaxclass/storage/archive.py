"""One zip file of JSON and NumPy arrays."""

import contextlib
import io
import json
import os
import secrets
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

VERSION = 2
_INDEX = "jaxclass.json"
_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, KeyError, TypeError, ValueError


class Damaged(ValueError):
    """A file that no version of jaxclass could read."""


def replacing(path: str | os.PathLike[str]) -> contextlib.AbstractContextManager[IO[bytes]]:
    """A binary draft, whose content goes to `path` only once it is whole.

    A file that is there keeps its mode, owner and links. A pipe or a device is written to.
    """
    path = Path(path).expanduser().absolute()
    if str(path).startswith(_DESCRIPTORS):  # The shell has emptied it already, unless it is to be added to.
        return _copied_into(path, "ab")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file in it")
    if path.exists() and not _is_replaceable(path):
        return _copied_into(path, "wb")
    return _renamed_to(path.resolve())


def _is_replaceable(path: Path) -> bool:
    """Whether a new file of ours can take its place, with nothing lost."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
        return False
    if os.name == "posix":
        our_groups = (os.getegid(), *os.getgroups())
        if status.st_uid != os.geteuid() or status.st_gid not in our_groups:
            return False
    folder = path.resolve().parent
    is_mounted = status.st_dev != folder.stat().st_dev  # As a single file is, into a container.
    return not is_mounted and os.access(folder, os.W_OK)


@contextlib.contextmanager
def _copied_into(path: Path, mode: str) -> Iterator[IO[bytes]]:
    with tempfile.NamedTemporaryFile() as draft:
        yield draft.file
        draft.seek(0)
        with path.open(mode) as target:
            shutil.copyfileobj(draft, target)


@contextlib.contextmanager
def _renamed_to(path: Path) -> Iterator[IO[bytes]]:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent} to write {path.name} in")
    draft = path.with_name(f".{path.name[:32]}.{secrets.token_hex(8)}.part")
    # The draft of a private file must be private too. A new file gets what the umask leaves.
    mode = 0o600 if path.exists() else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            _copy_permissions(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(source: Path, target: Path) -> None:
    group = source.stat().st_gid
    if target.stat().st_gid != group:
        shutil.chown(target, group=group)
    shutil.copystat(source, target)  # Unlike copymode, it brings an access control list along.
    os.utime(target)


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
            version = index["version"]
            if version <= VERSION:
                numbers = range(index["arrays"] if with_arrays else 0)
                members = (io.BytesIO(archive.read(f"{number}.npy")) for number in numbers)
                return index, [np.lib.format.read_array(member, allow_pickle=False) for member in members]
        except _DAMAGE as problem:
            raise Damaged(f"{path} is cut short, damaged, or was not saved by jaxclass: {problem}") from None
    raise ValueError(
        f"{path} has format version {version}, but this jaxclass reads up to {VERSION}; upgrade jaxclass"
    )
