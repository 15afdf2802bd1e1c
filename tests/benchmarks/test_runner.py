"""The runner's judging and bookkeeping, on a job that is too small to time."""

import json

import numpy as np
import pytest

from benchmarks import other_data, picture, profiles, report, tuning
from benchmarks.optimum import Optimum
from benchmarks.peers import Task, fit_path
from benchmarks.workloads import Workload, focal
from tests.support import blobs, newton

X, Y = blobs(100)
IDS = np.arange(100) % 5


def test_the_gap_agrees_with_newtons_method_and_catches_a_poor_fit():
    workload = Workload("toy", None, 2)
    optimum = Optimum(workload, X, Y, IDS, 1e-14)
    w, b = map(np.array, zip(*(newton(X[IDS > 0], Y[IDS > 0], l2) for l2 in workload.strengths), strict=True))
    assert abs(optimum.gap(w[:, None], b[:, None])) < 1e-9
    assert optimum.gap(0.9 * w[:, None], b[:, None]) > 1e-3
    with pytest.raises(RuntimeError, match="only certified"):
        Optimum(workload, X, Y, IDS, 1.0)


@pytest.mark.parametrize(("peer", "loss"), [("newton-cholesky", None), ("newton-cg", None), ("optax", focal)])
@pytest.mark.slow
def test_peers_solve_the_same_problem(peer, loss):
    workload = Workload("toy", None, 2, loss=loss)
    fits = fit_path(peer, Task(workload, X, Y, IDS), 0, 1e-6, np.inf)
    assert Optimum(workload, X, Y, IDS, 1e-14).gap(fits.w[:, None], fits.b[:, None]) < 1e-6


@pytest.mark.parametrize("start", [1e-2, 1e-8])
def test_a_peer_gets_the_loosest_tolerance_that_passes(start):
    best = tuning.loosest(start, 1e-4, lambda tolerance: {"gap": 3 * tolerance, "seconds": 1 / tolerance})
    assert best["tolerance"] == 2e-5


def test_figures_reach_the_json_file_and_the_page(tmp_path):
    page = tmp_path / "docs" / "benchmarks.md"
    page.parent.mkdir()
    page.write_text("before\n<!-- results -->\nstale\n<!-- results -->\nafter\n")
    peer = {"peer": "slow", "tolerance": 1e-4, "processes": 1, "seconds": 30, "gap": 1e-5, "passed": True}
    peers = [peer, peer | {"peer": "sloppy", "seconds": 1, "gap": 1e-2, "passed": False}]
    result = {
        "first": 2,
        "later": 1.5,
        "warm": 1,
        "gap": 1e-6,
        "peak_bytes": 1e9,
        "bound_bytes": 2e9,
        "peers": peers,
    }
    for name in ("one", "two"):
        report.record(name, result | {"everyday": None, "test_error": None}, tmp_path)
    assert list(json.loads(next(tmp_path.rglob("*.json")).read_text())) == ["one", "two"]
    text = page.read_text()
    assert "| `two` | 2 s | 1.5 s | 1 s | 30 s | 15x | 20x | 30x |" in text
    assert (text[:6], text[-6:], "stale" in text) == ("before", "after\n", False)


def test_the_pictures_bars_end_at_the_speed_ups():
    peers = [{"seconds": 6, "passed": True}, {"seconds": 1, "passed": False}]
    results = {
        "win": {"first": 2, "later": 1.5, "warm": 1, "peers": peers},
        "loss": {"first": 12, "later": 4, "warm": 3, "peers": peers},
    }
    (ax,) = picture.speed_ups(results).axes
    assert [label.get_text() for label in ax.get_yticklabels()] == ["loss", "win"]
    assert [bar.get_x() + bar.get_width() for bar in ax.patches] == [0.5, 3, 1.5, 4, 2, 6]


def test_a_profile_counts_overlapping_spans_once():
    assert profiles.covered([(5, 6), (0, 3), (1, 2), (2, 4)]) == 5


def test_the_objective_on_other_data_is_least_at_newtons_optimum():
    w, b = newton(X, Y, other_data.L2)
    nearby = [other_data.objective(X, Y, scale * w, b + shift) for scale, shift in ((1.01, 0), (1, 0.01))]
    nearby += [other_data.objective(X, Y, scale * w, b + shift) for scale, shift in ((0.99, 0), (1, -0.01))]
    assert other_data.objective(X, Y, w, b) < min(nearby)
