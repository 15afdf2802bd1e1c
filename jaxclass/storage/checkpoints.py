"""A folder of finished work, from which a run goes on."""

import collections
import contextlib
import copy
import functools
import hashlib
import operator
import os
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclass.core.checks import warn
from jaxclass.engine.grid import Grid
from jaxclass.engine.programs import join, take
from jaxclass.engine.resources import Placement, Resources
from jaxclass.engine.running import Forms
from jaxclass.engine.task import Task
from jaxclass.engine.tiles import Tile
from jaxclass.inputs.arrays import UserRows
from jaxclass.inputs.features import Features
from jaxclass.selection.labelings import Swept, has_unequal_weights
from jaxclass.storage import archive, format_1
from jaxclass.storage.encoding import Encoder, decode
from jaxclass.storage.fingerprints import Fingerprint, fingerprint_if_needed

_NONE = -1  # In place of a candidate that this grid lacks.
_SAME_SCORES = 0.02  # Two fits within the solvers' tolerance may differ by this much.


class _Folder:
    """The files of one kind in a checkpoint. Each is written whole, and says which job it is of."""

    def __init__(
        self, folder: str | os.PathLike[str], kind: str, job: Fingerprint, placement: Placement
    ) -> None:
        if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
            raise TypeError(f"checkpoint must be the path of a folder, but is {folder!r}")
        self.path = Path(folder).expanduser().resolve()
        self._kind = kind
        self._job = job
        self._writes = not placement.has_other_hosts or jax.process_index() == 0
        self._unwritten = threading.Event()
        if self.path.is_file():
            raise NotADirectoryError(f"checkpoint must be a folder, but {folder} is a file")
        self.path.mkdir(parents=True, exist_ok=True)
        self._files = sorted(self.path.glob(f"{kind}-*.jaxclass"))
        listing = zlib.crc32(str([file.name for file in self._files]).encode())
        if np.ptp(placement.on_every_host(np.array(listing))):
            raise ValueError(f"the hosts see different files in {folder}; they must share that folder")
        if self._writes:
            for draft in self.path.glob(f".{kind}-*.part"):
                draft.unlink(missing_ok=True)

    def contents(
        self, with_arrays: bool
    ) -> Iterator[tuple[Path, dict[str, Any], list[np.ndarray], set[int]]]:
        """Each file, its index and arrays, and the candidates whose results in it cannot be trusted.

        A file that names its candidates by their digests may be of another grid.
        """
        for file in self._files:
            try:
                index, arrays = archive.read(file, with_arrays)
            except archive.Damaged as problem:
                _report(problem)
                continue
            if "models" in index and self._job.differs_only_in_grid(index["job"]):
                yield file, index, arrays, set()
                continue
            other, doubted = self._job.against(index["job"], index["version"])
            if other:
                raise ValueError(
                    f"the checkpoint {self.path} is of a run that differs in {', '.join(other)}; "
                    "name another folder, or delete this one"
                )
            yield file, index, arrays, doubted

    def file(self, first: tuple[int, int], *identity: object) -> Path:
        digest = hashlib.sha256(str((*identity, self._job.digests)).encode()).hexdigest()[:12]
        return self.path / f"{self._kind}-{first[0]}-{first[1]}-{digest}.jaxclass"

    def write(self, file: Path, results: object, **about: object) -> None:
        """A full disk does not end the run, whose results are still whole."""
        if not self._writes:
            return
        encode = Encoder()
        index = {"kind": self._kind.title(), "job": self._job.digests, **about, "results": encode(results)}
        try:
            archive.write(file, index, encode.arrays)
        except OSError as problem:
            if not self._unwritten.is_set():
                self._unwritten.set()
                remedy = (
                    "The run goes on, but tiles that end before this is mended would not survive its death."
                )
                warn([f"The checkpoint {self.path} cannot be written: {problem}. {remedy}"])


class LabelingsCheckpoint:
    """A permutation test's metric on each labeling. A test with more permutations goes on from it too."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        job: Fingerprint,
        placement: Placement,
        task: Task,
        labelings: np.ndarray,
    ) -> None:
        self._folder = _Folder(folder, "labelings", job, placement)
        # More permutations may call for other folds, on which no earlier result holds.
        of_task = zlib.crc32(np.asarray(task.folds.ids).tobytes())
        if has_unequal_weights(task.data):  # Nor does one of format 1, where weights ignored the shuffle.
            of_task = zlib.crc32(b"reweighed", of_task)
        self._checksums = np.array([zlib.crc32(each.tobytes(), of_task) for each in labelings])

    def read(self) -> Iterator[Swept]:
        for _, index, arrays, doubted in self._folder.contents(with_arrays=True):
            (candidates, numbers, *results), checksums = decode(index["results"], arrays, {})
            if doubted.isdisjoint(candidates.tolist()):
                same = (numbers < len(self._checksums)) & (
                    self._checksums.take(numbers, mode="clip") == checksums
                )
                yield Swept(
                    candidates, numbers[same], *jax.tree.map(operator.itemgetter((..., same)), results)
                )

    def write(self, swept: Swept) -> None:
        first = int(swept.candidates[0]), int(swept.labelings[0])
        file = self._folder.file(first, swept.candidates.tolist(), swept.labelings.tolist())
        self._folder.write(file, (tuple(swept), self._checksums[swept.labelings]))


class _Held(NamedTuple):
    """Where a file has a candidate."""

    file: Path
    run: int
    step: int
    folds: range


_Lanes = dict[int, list[_Held]]  # By candidate.


class Checkpoint:
    """A cross-validation's tiles, one to a file. A rerun's tiles may have another shape.

    Lanes that another release may have got wrong, or whose code cannot be compared, are in doubt. They are
    run again, and `notes` says so if their scores then differ.

    Attributes:
        inherited: The candidates that runs of other grids have fitted, in a batch for each of those.
    """

    def __init__(self, folder: str | os.PathLike[str], job: Fingerprint, placement: Placement) -> None:
        self.notes: list[str] = []
        self._folder = _Folder(folder, "tile", job, placement)
        self._job = job
        self._retried = False
        self._held: dict[bool, _Lanes] = {retried: collections.defaultdict(list) for retried in (False, True)}
        self._doubted: _Lanes = collections.defaultdict(list)
        self._trusted_files: set[Path] = set()
        numbers = {digest: candidate for candidate, digest in enumerate(job.candidates)}
        inherited = collections.defaultdict(set)
        for file, index, _, doubted in self._folder.contents(with_arrays=False):
            candidates = index["candidates"]
            if "models" in index and job.differs_only_in_grid(index["job"]):
                candidates = [[numbers.get(digest, _NONE) for digest in run] for run in index["models"]]
                inherited[index["job"]["grid"]].update(*candidates)
            elif doubted.isdisjoint(np.ravel(candidates)):
                self._trusted_files.add(file)
            folds = range(index["folds"][0], index["folds"][-1] + 1)
            for (run, step), candidate in np.ndenumerate(candidates):
                lanes = self._doubted if candidate in doubted else self._held[index.get("retried", False)]
                lanes[int(candidate)].append(_Held(file, run, step, folds))
        self.inherited: list[set[int]] = [batch - {_NONE} for batch in inherited.values()]

    @property
    def for_retries(self) -> "Checkpoint":
        view = copy.copy(self)
        view._retried = True
        return view

    def _file(self, tile: Tile) -> Path:
        first = int(tile.candidates[0, 0]), int(tile.folds[0])
        return self._folder.file(first, [part.tolist() for part in tile], self._retried)

    def read(self, tile: Tile, forms: Forms) -> list[np.ndarray] | None:
        file = self._file(tile)
        try:
            if file in self._trusted_files:
                return _arrays(forms, file)
            return _gathered(tile, self._held[self._retried], forms)
        except archive.Damaged as problem:
            return _report(problem)

    def write(self, tile: Tile, arrays: list[np.ndarray]) -> None:
        self._compare(tile, arrays[-1])
        lanes = {name: part.tolist() for name, part in tile._asdict().items()}
        models = [[self._job.candidates[candidate] for candidate in run] for run in lanes["candidates"]]
        self._folder.write(self._file(tile), arrays, retried=self._retried, models=models, **lanes)

    def _compare(self, tile: Tile, scores: np.ndarray) -> None:
        with contextlib.suppress(archive.Damaged):  # It was of no use in any case.
            before = None if self.notes else _gathered(tile, self._doubted, [])
            if before and not _agree(scores, before[-1]):
                self.notes.append(
                    f"The checkpoint {self._folder.path} held fits that this release, or your code as it "
                    "is now, does not reproduce. They were run again, and the new results replace them."
                )


def open_checkpoint(
    folder: str | os.PathLike[str] | None, X: UserRows, grid: Grid, task: Task[Features], resources: Resources
) -> Checkpoint | None:
    fingerprint = fingerprint_if_needed(folder, X, grid, task, resources)
    if folder is None or fingerprint is None:
        return None
    return Checkpoint(folder, fingerprint, resources.placement)


def _gathered(tile: Tile, lanes: _Lanes, forms: Forms) -> list[np.ndarray] | None:
    """Lane by lane, from tiles of other shapes."""
    places = {}
    for candidate in tile.candidates.ravel().tolist():
        for fold in tile.folds.tolist():
            held = next((each for each in lanes[candidate] if fold in each.folds), None)
            if not held:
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
        if index["version"] == 1 and name in format_1.NEW_RESULTS:
            fits.insert(place, np.zeros((1, 1, 1, *form.shape[3:]), form.dtype))
    return [*fits, scores] if forms else [scores]


def _report(problem: archive.Damaged) -> None:
    warn([f"{problem}. Any fits that only it held are run again, and you may delete it."])
