"""Kill a checkpointed run at random moments, and check what it resumes to: `python -m benchmarks.killing`."""

import random
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import jaxclass as jc

ROOT = Path(__file__).parent.parent
LANES, VALUES = 10, 200


def job(rows: int, folder: Path | None) -> np.ndarray:
    generator = np.random.default_rng(0)
    X = generator.normal(size=(rows, 50))
    y = X[:, :5].sum(1) + generator.logistic(size=rows) > 0
    grid = jc.grid(jc.logistic, l2=np.logspace(0, -6, VALUES))
    with warnings.catch_warnings(action="ignore", category=jc.FitWarning):
        return jc.cross_validate(grid, X, y, max_lanes=LANES, checkpoint=folder).scores["log_loss"]


def _files(folder: Path) -> dict[str, tuple[int, int]]:
    """A tile that is run again is written again, which makes a new file."""
    return {file.name: (file.stat().st_ino, file.stat().st_mtime_ns) for file in folder.glob("tile-*")}


def trial(folder: Path, kills: int = 20, rows: int = 50_000) -> dict[str, int]:
    """Each process dies within a tile or two of its first new one. Every fifth dies while it starts."""
    luck, finished, drafts = random.Random(0), {}, 0
    for kill in range(kills):
        with subprocess.Popen(
            [sys.executable, "-m", "benchmarks.killing", str(rows), folder], cwd=ROOT
        ) as run:
            if kill % 5 == 4:
                time.sleep(luck.uniform(0, 2))
            else:
                times = []
                for more in (0, 1):
                    while len(_files(folder)) <= len(finished) + more and run.poll() is None:
                        time.sleep(0.001)
                    times.append(time.perf_counter())
                time.sleep(luck.uniform(0, 2) * (times[1] - times[0]))
            run.kill()
        now = _files(folder)
        if run.returncode != -9 or not finished.items() <= now.items():
            raise RuntimeError(f"run {kill} ended by itself, or did finished tiles again")
        finished, drafts = now, drafts + len(list(folder.glob(".*.part")))
    if (
        not np.array_equal(job(rows, folder), job(rows, None))
        or not finished.items() <= _files(folder).items()
    ):
        raise RuntimeError("the resumed run has other scores, or did finished tiles again")
    return {"kills": kills, "half-written files": drafts, "tiles before the last run": len(finished)}


if __name__ == "__main__":
    if sys.argv[1:]:
        job(int(sys.argv[1]), Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as name:
            print(trial(Path(name)), "and the scores are those of an undisturbed run")
