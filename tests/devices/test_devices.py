"""The number of devices and hosts changes the cost, never the answer."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxclass as jc
from jaxclass.engine.cache import HostProgram
from jaxclass.engine.resources import require_threads
from tests.devices.runs import SUITES
from tests.support import NearestMean, blobs, counts


def reports(folder, suite, *hosts):
    command = [sys.executable, "-m", "tests.devices", str(folder), suite]
    processes = [subprocess.Popen([*command, *host], cwd=Path(__file__).parents[2]) for host in hosts or [()]]
    try:
        assert not any(process.wait(600) for process in processes)
    finally:
        for process in processes:
            process.kill()
            process.wait()
    found = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(len(processes))]
    for report in found:
        assert suite == "inputs" or max(report["studies"]) < 5e-4
        assert list(report["differences"]) == list(SUITES[suite])
        for name, differences in report["differences"].items():
            assert differences["resumed"] == 0, name
            assert np.max(list(differences.values())) < 5e-4, (name, differences)
    return found


@pytest.mark.slow
def test_lanes_on_eight_devices(tmp_path):
    (report,) = reports(tmp_path, "lanes")
    assert report["devices"] == report["plan"]["devices"] == 8
    assert report["plan"]["tiles"] == len(list((tmp_path / "path").iterdir()))


@pytest.mark.slow
def test_rows_on_eight_devices_are_never_gathered(tmp_path):
    (report,) = reports(tmp_path, "rows")
    assert report["plan"]["data_bytes"] == 25_001 * 100 * 4
    assert report["plan"]["tile_bytes"] < 6 * report["plan"]["data_bytes"]


@pytest.mark.slow
def test_other_inputs_on_eight_devices(tmp_path):
    assert reports(tmp_path, "inputs")[0]["devices"] == 8


@pytest.mark.slow
def test_two_hosts_joined_over_loopback(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = str(spare.getsockname()[1])
    first, second = reports(tmp_path, "hosts", (port, "0"), (port, "1"))
    assert first == second
    assert first["devices"] == 4
    assert "the hosts differ in folds, seed" in first["refusal"]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (NearestMean(), {"devices": 999}, "devices is 999, but JAX finds"),
        (NearestMean(), {"devices": "gpu"}, 'must be "all", a count, or a list'),
        (NearestMean(), {"devices": []}, 'must be "all", a count, or a list'),
        (NearestMean(), {"devices": jax.devices()[:1] * 2}, "names one twice"),
        (NearestMean(), {"shard": "columns"}, 'shard must be "lanes" or "rows"'),
        (jc.logistic(), {"shard": "rows"}, "needs devices"),
        (jc.tree(), {"shard": "rows", "devices": 1}, "the model has Tree"),
    ],
)
def test_what_cannot_be_placed_is_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        jc.cross_validate(model, *blobs(), **options)


def test_sparse_rows_and_files_cannot_be_divided(tmp_path):
    with pytest.raises(ValueError, match="needs a dense X"):
        jc.cross_validate(jc.logistic(), *counts(), devices=1, shard="rows")
    np.save(tmp_path / "X.npy", blobs()[0])
    with pytest.raises(ValueError, match="memory-mapped X"):
        jc.cross_validate(jc.mlp(4), np.load(tmp_path / "X.npy", mmap_mode="r"), blobs()[1], devices=1)


def test_an_older_jax_is_refused_where_it_would_hang(monkeypatch):
    with jax.default_device(jax.devices("cpu")[0]):
        program = HostProgram(jax.numpy.linalg.cholesky).on(np.eye(2)).compile()
    monkeypatch.setattr(jax, "__version_info__", (0, 10, 2))
    monkeypatch.setenv("PJRT_NPROC", "4")
    require_threads(program, 3)
    with pytest.raises(RuntimeError, match="set PJRT_NPROC=5"):
        require_threads(program, 4)
