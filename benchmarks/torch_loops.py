"""One fold's fits in PyTorch, one after another. Each gives its seconds and its held-out errors."""

import importlib
import itertools
import time
from typing import Any

import numpy as np

from benchmarks.peers import Task
from benchmarks.workloads import BATCH, EPOCHS, HIDDEN


def _ready(device: str, threads: int) -> Any:
    torch: Any = importlib.import_module("torch")
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    torch.optim.Adam(
        [torch.zeros(1, requires_grad=True, device=device)]
    )  # Its first call imports for a while.
    return torch


def perceptrons(task: Task, fold: int, device: str = "cpu", threads: int = 1) -> tuple[float, Any]:
    """A loop with no data loader, with the fused Adam, and with denormal numbers flushed to zero."""
    torch = _ready(device, threads)
    torch.manual_seed(fold)
    begun = time.perf_counter()
    (X, y, held_out), errors = (torch.from_numpy(part).to(device) for part in task.split(fold)), []
    for rate, l2 in itertools.product(task.workload.axes["learning_rate"], task.workload.strengths):
        first = torch.nn.Linear(X.shape[1], HIDDEN, device=device)
        last = torch.nn.Linear(HIDDEN, int(y.max()) + 1, device=device)
        groups = [
            {"params": [first.weight, last.weight], "weight_decay": l2},
            {"params": [first.bias, last.bias]},
        ]
        optimizer = torch.optim.Adam(groups, rate, fused=True)
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(y), device=device).split(BATCH):
                optimizer.zero_grad()
                scores = last(first(X.index_select(0, rows)).relu_())
                torch.nn.functional.cross_entropy(scores, y[rows].long()).backward()
                optimizer.step()
        with torch.no_grad():
            guesses = last(first(held_out).relu_()).argmax(1).cpu().numpy()
        errors.append(np.mean(guesses != task.y[task.ids == fold]))
    return time.perf_counter() - begun, errors


def logistic(task: Task, fold: int, device: str = "cpu", threads: int = 1) -> tuple[float, Any]:
    """L-BFGS, warm-started down the path, until the gradient is under 1e-4 or the loss stops falling."""
    torch = _ready(device, threads)
    begun, outputs = time.perf_counter(), 1 if task.y.max() == 1 else int(task.y.max()) + 1
    (X, y, held_out), errors = (torch.from_numpy(part).to(device) for part in task.split(fold)), []
    w, b = (
        torch.zeros(shape, device=device, requires_grad=True) for shape in ((outputs, X.shape[1]), outputs)
    )

    def scores(rows: Any) -> Any:
        h = (w @ rows.T).T - b
        return torch.nn.functional.pad(h, (1, 0)) if outputs == 1 else h

    for l2 in task.workload.strengths:
        optimizer = torch.optim.LBFGS(
            [w, b], max_iter=1000, tolerance_grad=1e-4, history_size=30, line_search_fn="strong_wolfe"
        )

        def objective(optimizer: Any = optimizer, l2: float = float(l2)) -> Any:
            optimizer.zero_grad()
            value = torch.nn.functional.cross_entropy(scores(X), y.long()) + l2 / 2 * w.square().sum()
            value.backward()
            return value

        optimizer.step(objective)
        errors.append(np.mean(scores(held_out).argmax(1).cpu().numpy() != task.y[task.ids == fold]))
    return time.perf_counter() - begun, errors
