"""A folder of finished tiles, from which a run goes on."""

import collections
import contextlib
import copy
import functools
import hashlib
import os
import threading
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclass.edge import notes
from jaxclass.edge.fingerprints import Fingerprint
from jaxclass.edge.saving import archive
from jaxclass.edge.saving.encoding import Encoder, decode
from jaxclass.selection.job import Forms, Tile
from jaxclass.selection.placements import Placement
from jaxclass.selection.stacks import join, take


class _Held(NamedTuple):
    """Where a file has a candidate."""

    file: Path
    run: int
    step: int
    folds: range


_Lanes = dict[int, list[_Held]]  # By candidate.
_NOT_IN_FORMAT_1 = ("imprecise", "nudge")  # Fields of Info and of a tree, for which 0 changes nothing.
_SAME_SCORES = 0.02  # Two fits within the solvers' tolerance may differ by this much.


class Checkpoint:
    """Each file holds one whole tile, and says which job it is of. A rerun's tiles may have another shape.

    Lanes that another release may have got wrong, or whose code cannot be compared, are in doubt. They are
    run again, and `notes` says so if their scores then differ.
    """

    def __init__(self, folder: str | os.PathLike[str], job: Fingerprint, where: Placement) -> None:
        if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
            raise TypeError(f"checkpoint must be the path of a folder, but is {folder!r}")
        self.notes: list[str] = []
        self._folder = Path(folder).expanduser().resolve()
        self._job = job
        self._writes = not where.has_other_hosts or jax.process_index() == 0
        self._unwritten = threading.Event()
        self._retried = False
        self._held: dict[bool, _Lanes] = {retried: collections.defaultdict(list) for retried in (False, True)}
        self._doubted: _Lanes = collections.defaultdict(list)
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

    @property
    def for_retries(self) -> "Checkpoint":
        view = copy.copy(self)
        view._retried = True
        return view

    def _note(self, file: Path, index: dict[str, Any]) -> None:
        other, doubted = self._job.against(index["job"], index["version"])
        if other:
            raise ValueError(
                f"the checkpoint {self._folder} is of a run that differs in {', '.join(other)}; "
                "name another folder, or delete this one"
            )
        if doubted.isdisjoint(np.ravel(index["candidates"])):
            self._files.add(file)
        folds = range(index["folds"][0], index["folds"][-1] + 1)
        for (run, step), candidate in np.ndenumerate(index["candidates"]):
            lanes = self._doubted if candidate in doubted else self._held[index.get("retried", False)]
            lanes[int(candidate)].append(_Held(file, run, step, folds))

    def _file(self, tile: Tile) -> Path:
        lanes = [part.tolist() for part in tile], self._retried, self._job.digests
        digest = hashlib.sha256(str(lanes).encode()).hexdigest()[:12]
        return self._folder / f"tile-{tile.candidates[0, 0]}-{tile.folds[0]}-{digest}.jaxclass"

    def read(self, tile: Tile, forms: Forms) -> list[np.ndarray] | None:
        file = self._file(tile)
        try:
            return (
                _arrays(forms, file)
                if file in self._files
                else _gathered(tile, self._held[self._retried], forms)
            )
        except archive.Damaged as problem:
            return _report(problem)

    def write(self, tile: Tile, arrays: list[np.ndarray]) -> None:
        """A full disk does not end the run, whose results are still whole."""
        self._compare(tile, arrays[-1])
        if not self._writes:
            return
        encode, lanes = Encoder(), {name: part.tolist() for name, part in tile._asdict().items()}
        index = {
            "kind": "Tile",
            "job": self._job.digests,
            "retried": self._retried,
            **lanes,
            "results": encode(arrays),
        }
        try:
            archive.write(self._file(tile), index, encode.arrays)
        except OSError as problem:
            first = not self._unwritten.is_set()
            self._unwritten.set()
            remedy = "The run goes on, but tiles that end before this is mended would not survive its death."
            notes.warn([f"The checkpoint {self._folder} cannot be written: {problem}. {remedy}"] * first)

    def _compare(self, tile: Tile, scores: np.ndarray) -> None:
        with contextlib.suppress(archive.Damaged):  # It was of no use in any case.
            before = None if self.notes else _gathered(tile, self._doubted, [])
            if before and not _agree(scores, before[-1]):
                self.notes.append(
                    f"The checkpoint {self._folder} held fits that this release, or your code as it is now, "
                    "does not reproduce. They were run again, and the new results replace them."
                )


def _gathered(tile: Tile, lanes: _Lanes, forms: Forms) -> list[np.ndarray] | None:
    """Lane by lane, from tiles of other shapes."""
    places = {}
    for candidate in tile.candidates.ravel().tolist():
        for fold in tile.folds.tolist():
            if not (held := next((each for each in lanes[candidate] if fold in each.folds), None)):
                return None
            places[candidate, fold] = held.file, held.run, held.folds.index(fold), held.step
    arrays = functools.cache(functools.partial(_arrays, forms))

    def lane(file: Path, run: int, fold: int, step: int) -> list[np.ndarray]:
        return take(take(take(arrays(file), 0, run), 1, fold), 2, step)

    def along(axis: int, parts: list[Any]) -> list[np.ndarray]:
        return [join(leaves, axis, 1, len(parts)) for leaves in zip(*parts, strict=True)]

    def one_run(run: list[int]) -> list[np.ndarray]:
        return along(
            1, [along(2, [lane(*places[each, fold]) for each in run]) for fold in tile.folds.tolist()]
        )

    return along(0, list(map(one_run, tile.candidates.tolist())))


def _agree(scores: np.ndarray, before: np.ndarray) -> bool:
    """Both are `[runs, folds, steps, rows, ...]`, and other folds may hold out more rows."""
    if scores.shape[3:] != before.shape[3:]:
        return False
    return np.allclose(scores, before, _SAME_SCORES, _SAME_SCORES, equal_nan=True)


def _arrays(forms: Forms, file: Path) -> list[np.ndarray]:
    """A tile's fits and, last, its scores. With no forms, only the scores."""
    index, arrays = archive.read(file)
    *fits, scores = decode(index["results"], arrays, {})
    for place, (name, form) in enumerate(forms):
        if index["version"] == 1 and name in _NOT_IN_FORMAT_1:
            fits.insert(place, np.zeros((1, 1, 1, *form.shape[3:]), form.dtype))
    return [*fits, scores] if forms else [scores]


def _report(problem: archive.Damaged) -> None:
    notes.warn([f"{problem}. Any fits that only it held are run again, and you may delete it."])
