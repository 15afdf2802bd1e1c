"""Jobs on several devices, each against the same job on one."""

import json
import warnings
from pathlib import Path

import jax
import numpy as np

import jaxclass as jc
from tests.support import TIGHT, NearestMean, blobs, counts, messy, scaled_logistic

PATH = jc.grid(scaled_logistic, l2=np.logspace(0, -3, 11), tolerance=TIGHT)
ROWS = {"shard": "rows"}
SUITES = {
    "lanes": {
        "path": (PATH, blobs(), {"max_lanes": 3}),
        "stages": (jc.grid(jc.tree, depth=[1, 2, 3]), blobs(classes=3), {}),
        "kernel": (jc.grid(jc.kernel_svm, gamma=[0.1, 1.0], l2=[0.1, 0.01], tolerance=1e-6), blobs(), {}),
        "network": (jc.grid(jc.mlp, hidden=4, learning_rate=[0.01, 0.03], epochs=[1, 2]), blobs(), {}),
        "own": (jc.grid(NearestMean, shrink=np.linspace(0, 0.5, 19)), blobs(), {"folds": "loo"}),
    },
    "rows": {
        "softmax": (PATH, blobs(classes=3), ROWS | {"class_weight": "balanced", "max_lanes": 20}),
        "offset": (jc.svm(0.1, tolerance=1e-6), (blobs()[0] + [1e6, 0, 0, 0], blobs()[1]), ROWS),
    },
    "hosts": {"lanes": (PATH, blobs(), {}), "rows": (PATH, blobs(), ROWS)},
    "inputs": {
        "loo": (PATH, blobs(400), {"folds": "loo"}),
        "sparse": (jc.grid(jc.logistic, l2=[0.1, 0.01], tolerance=TIGHT), counts(), {}),
        "frame": (jc.grid(scaled_logistic, l2=0.0, l1=[0.1, 0.01], tolerance=TIGHT), messy(), ROWS),
        "targets": (PATH, (blobs()[0], blobs()[0][:, :2] + blobs(seed=1)[0][:, :2] > 0), ROWS),
    },
}


def differences(grid, rows, options, folder):
    alone = jc.cross_validate(grid, *rows, **{k: v for k, v in options.items() if k != "shard"})
    spread, again = (
        jc.cross_validate(grid, *rows, **options, devices="all", checkpoint=folder) for _ in "12"
    )
    pairs = {
        "scores": [cv.scores["log_loss"] for cv in (alone, spread)],
        "resumed": [cv.scores["log_loss"] for cv in (again, spread)],
        "posteriors": [cv.out_of_fold(0) for cv in (alone, spread)],
    }
    if "shard" in options:
        pairs["refit"] = [cv.refit().predict_proba(rows[0]) for cv in (alone, spread)]
        pairs["training"] = [cv.training_scores("log_loss") for cv in (alone, spread)]
    return {name: float(np.abs(one - other).max()) for name, (one, other) in pairs.items()}


def studies(folder, shard):
    """How far the other studies are from their results on one device."""
    grid = (
        jc.grid(NearestMean, shrink=np.linspace(0, 0.5, 4))
        if shard == "lanes"
        else jc.logistic(0.1, tolerance=TIGHT)
    )

    def results(**options):
        null = jc.permutation_test(grid, *blobs(), 9, metric="log_loss", **options).null
        if shard == "lanes":
            return [
                null,
                jc.learning_curve(grid, *blobs(), [0.5, 1.0], metric="log_loss", **options)["log_loss"],
            ]
        return [
            null,
            jc.fit(grid, *blobs(), class_weight="balanced", devices=options.get("devices")).params.w,
        ]

    pairs = zip(results(), results(devices="all", shard=shard, checkpoint=folder), strict=True)
    return [float(np.abs(one - other).max()) for one, other in pairs]


def refusal(call):
    try:
        call()
    except ValueError as problem:
        return str(problem)


def main(out, suite):
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", "The best")
    warnings.filterwarnings("ignore", ".*hidden=4.*did not converge")  # One step may not beat a guess.
    found = {name: differences(*job, Path(out) / name) for name, job in SUITES[suite].items()}
    report = {"differences": found, "devices": jax.device_count()}
    if suite in ("lanes", "hosts"):
        report["studies"] = studies(Path(out) / "studies", "lanes")
    if suite == "rows":
        report["studies"] = studies(Path(out) / "studies", "rows")
        report["plan"] = vars(jc.plan(scaled_logistic(0.1), *blobs(200_001, 100), devices=8, **ROWS))
    if suite == "lanes":
        report["plan"] = vars(jc.plan(PATH, *blobs(), devices=8, max_lanes=3))
    if suite == "hosts":
        report["refusal"] = refusal(
            lambda: jc.cross_validate(PATH, *blobs(), seed=jax.process_index(), devices="all")
        )
    (Path(out) / f"{jax.process_index()}.json").write_text(json.dumps(report))
