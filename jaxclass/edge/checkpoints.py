"""A folder of finished tiles, from which a run goes on."""

import collections
import functools
import hashlib
import os
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclass.edge import notes
from jaxclass.edge.saving import archive
from jaxclass.edge.saving.encoding import Encoder, decode
from jaxclass.selection.job import Tile
from jaxclass.selection.placements import Placement
from jaxclass.selection.stacks import join, take


class _Held(NamedTuple):
    """Where a file has a candidate."""

    file: Path
    run: int
    step: int
    folds: range


class Checkpoint:
    """Each file holds one whole tile, and says which job it is of. A rerun's tiles may have another shape."""

    def __init__(self, folder: str | os.PathLike[str], job: dict[str, str], where: Placement) -> None:
        if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
            raise TypeError(f"checkpoint must be the path of a folder, but is {folder!r}")
        self._folder, self._job, self._warned = Path(folder).expanduser().resolve(), job, False
        self._writes = not where.has_other_hosts or jax.process_index() == 0
        self._held: dict[int, list[_Held]] = collections.defaultdict(list)
        self._files: set[Path] = set()
        if self._folder.is_file():
            raise NotADirectoryError(f"checkpoint must be a folder, but {folder} is a file")
        self._folder.mkdir(parents=True, exist_ok=True)
        files = sorted(self._folder.glob("tile-*.jaxclass"))
        if np.ptp(where.on_every_host(np.array(zlib.crc32(str([file.name for file in files]).encode())))):
            raise ValueError(f"the hosts see different files in {folder}; they must share that folder")
        for file in files:
            try:
                self._note(file, archive.read(file, with_arrays=False)[0])
            except archive.Damaged as problem:
                _report(problem)
        for draft in self._folder.glob(".tile-*.part") if self._writes else ():
            draft.unlink(missing_ok=True)

    def _note(self, file: Path, index: dict[str, Any]) -> None:
        if other := [
            name.partition("@")[0]
            for name, digest in index["job"].items()
            if self._job.get(name, digest) != digest
        ]:
            raise ValueError(
                f"the checkpoint {self._folder} is of a run that differs in {', '.join(other)}; "
                "name another folder, or delete this one"
            )
        self._files.add(file)
        folds = range(index["folds"][0], index["folds"][-1] + 1)
        for (run, step), candidate in np.ndenumerate(index["candidates"]):
            self._held[int(candidate)].append(_Held(file, run, step, folds))

    def _file(self, tile: Tile) -> Path:
        lanes = hashlib.sha256(str([part.tolist() for part in tile]).encode()).hexdigest()[:12]
        return self._folder / f"tile-{tile.candidates[0, 0]}-{tile.folds[0]}-{lanes}.jaxclass"

    def read(self, tile: Tile) -> list[np.ndarray] | None:
        try:
            return _arrays(file) if (file := self._file(tile)) in self._files else self._gathered(tile)
        except archive.Damaged as problem:
            return _report(problem)

    def _gathered(self, tile: Tile) -> list[np.ndarray] | None:
        """Lane by lane, from tiles of other shapes."""
        places = {}
        for candidate in tile.candidates.ravel().tolist():
            for fold in tile.folds.tolist():
                if not (held := next((each for each in self._held[candidate] if fold in each.folds), None)):
                    return None
                places[candidate, fold] = held.file, held.run, held.folds.index(fold), held.step
        arrays = functools.cache(_arrays)

        def lane(file: Path, run: int, fold: int, step: int) -> list[np.ndarray]:
            return take(take(take(arrays(file), 0, run), 1, fold), 2, step)

        def along(axis: int, parts: list[Any]) -> list[np.ndarray]:
            return [join(leaves, axis, 1, len(parts)) for leaves in zip(*parts, strict=True)]

        def one_run(run: list[int]) -> list[np.ndarray]:
            return along(
                1, [along(2, [lane(*places[each, fold]) for each in run]) for fold in tile.folds.tolist()]
            )

        return along(0, list(map(one_run, tile.candidates.tolist())))

    def write(self, tile: Tile, arrays: list[np.ndarray]) -> None:
        """A full disk does not end the run, whose results are still whole."""
        if not self._writes:
            return
        encode, lanes = Encoder(), {name: part.tolist() for name, part in tile._asdict().items()}
        index = {"kind": "Tile", "job": self._job, **lanes, "results": encode(arrays)}
        try:
            archive.write(self._file(tile), index, encode.arrays)
        except OSError as problem:
            first, self._warned = not self._warned, True
            remedy = "The run goes on, but tiles that end before this is mended would not survive its death."
            notes.warn([f"The checkpoint {self._folder} cannot be written: {problem}. {remedy}"] * first)


def _arrays(file: Path) -> list[np.ndarray]:
    index, arrays = archive.read(file)
    return decode(index["results"], arrays, {})


def _report(problem: archive.Damaged) -> None:
    notes.warn([f"{problem}. Any fits that only it held are run again, and you may delete it."])
