import dataclasses

import numpy as np
import pytest

from benchmarks import accelerator, generated
from benchmarks.workloads import WORKLOADS


@pytest.mark.parametrize(
    ("name", "shape", "labels"),
    [
        ("kernel", (10_000, 784), 10),
        ("sparse", (19_341, 47_236), 2),
        ("topics", (3000, 47_236), 2),
        ("permute", (38, 7129), 2),
        ("loo", (4601, 57), 2),
    ],
)
def test_generated_data_has_the_workloads_shape(name, shape, labels):
    X, y, _, _ = WORKLOADS[name].load(generated.load)
    assert (X.shape, len(y), len(np.unique(y))) == (shape, shape[0], labels)


@pytest.mark.slow
def test_without_the_files_it_generates_data_and_says_so(monkeypatch, tmp_path):
    monkeypatch.setenv("JAXCLASS_DATA", str(tmp_path))
    monkeypatch.setattr(generated, "load", lambda name: generated.pixels(400, 20))
    monkeypatch.setitem(WORKLOADS, "custom", dataclasses.replace(WORKLOADS["custom"], values=2))
    found = {side: call() for _, side, call in accelerator.jobs(["custom"], [], {}, "cpu")}
    assert found["lanes"]["error"] == pytest.approx(found["alone"]["error"], abs=0.01)
    device = {"hardware": "a card", "versions": "some", "flops": 4 * found["lanes"]["flops"]}
    row = accelerator.table({"custom": found}, device).splitlines()[-1]
    assert row.startswith("| `custom` | generated |")
    assert "| 25% |" in row
