"""Figures as JSON, and as the tables in docs/benchmarks.md."""

import json
import platform
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from benchmarks.tuning import CORES

ROOT = Path(__file__).parent.parent
STATES = ("first", "later", "warm")


def machine() -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    hardware = f"{named[1] if named else platform.machine()}, {CORES} cores"
    if jax.default_backend() != "cpu":
        hardware = f"{jax.devices()[0].device_kind}; host {hardware}"
    packages = ", ".join(f"{name} {version(name)}" for name in ("jax", "optax", "scikit-learn", "numpy"))
    return {"hardware": hardware, "versions": f"Python {platform.python_version()}, {packages}"}


def record(name: str, result: dict[str, Any], root: Path = ROOT) -> str:
    """Add one workload to this backend's JSON file, and rewrite the tables from all such files."""
    folder = root / "benchmarks" / "results"
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{jax.default_backend()}.json"
    results = (json.loads(file.read_text()) if file.exists() else {}) | {name: result | machine()}
    file.write_text(json.dumps(results, indent=2) + "\n")
    text = "\n".join(tables(json.loads(each.read_text())) for each in sorted(folder.glob("*.json")))
    page = root / "docs" / "benchmarks.md"
    before, _, after = page.read_text().split("<!-- results -->")
    page.write_text(f"{before}<!-- results -->\n{text}<!-- results -->{after}")
    return tables(results)


def _peer(peer: dict[str, Any]) -> str:
    if "error" in peer:
        errors = f"error {peer['error']:.2%} against our {peer['our_error']:.2%}"
        if peer.get("metric") == "log_loss":
            errors = f"log-loss {peer['error']:.4f} against our {peer['our_error']:.4f}"
        return f"{peer['peer']} ({errors}): {peer['seconds']:.3g} s"
    if peer["gap"] is None:
        return f"{peer['peer']}: stopped as slower"
    mode = f"{peer['processes']} processes" if peer["processes"] > 1 else "one process"
    verdict = "" if peer["passed"] else ", not accurate enough"
    return f"{peer['peer']} (tolerance {peer['tolerance']:.0e}, {mode}): {peer['seconds']:.3g} s{verdict}"


def fastest(result: dict[str, Any]) -> float:
    """The seconds of the quickest peer that was accurate enough."""
    return min((peer["seconds"] for peer in result["peers"] if peer["passed"]), default=float("nan"))


def _speed(name: str, r: dict[str, Any]) -> list[str]:
    times = [f"{r[state]:.3g} s" if state in r else "-" for state in STATES] + [f"{fastest(r):.3g} s"]
    ratios = [f"{fastest(r) / r[state]:.3g}x" if state in r else "-" for state in STATES]
    memory = f"{r['peak_bytes'] / 1e9:.2f} ({r['bound_bytes'] / 1e9:.2f}) GB"
    return [f"`{name}`", *times, *ratios, "-" if r["gap"] is None else f"{r['gap']:.0e}", memory]


def _others(name: str, r: dict[str, Any]) -> list[str]:
    plain = "{seconds:.3g} s, gap {gap:.0e}".format(**r["everyday"]) if r["everyday"] else "-"
    return [f"`{name}`", "; ".join(map(_peer, r["peers"])), plain]


def table(header: str, rows: list[list[str]]) -> list[str]:
    names = header.split("|")
    return [f"| {' | '.join(row)} |" for row in (names, ["---"] * len(names), *rows)]


def tables(results: dict[str, Any]) -> str:
    speed = table(
        "Workload|First|Later|Warm|Fastest peer|Speed-up: first|later|warm|Worst gap|Peak memory (bound)",
        [_speed(*item) for item in results.items()],
    )
    others = table(
        "Workload|Tuned peers|`GridSearchCV` at its defaults", [_others(*item) for item in results.items()]
    )
    places: dict[str, list[str]] = {}
    for name, r in results.items():
        places.setdefault(f"{r['hardware']}; {r['versions']}", []).append(f"`{name}`")
    machines = [
        f"Measured on {place}{': ' + ', '.join(names) if len(places) > 1 else ''}."
        for place, names in places.items()
    ]
    tested = [
        f"`{name}` chooses `{r['setting']}` = {r['best']:.3g}; its test error is {r['test_error']:.2%}."
        for name, r in results.items()
        if r["test_error"] is not None
    ]
    return "\n\n".join("\n".join(block) for block in (machines, speed, others, tested) if block) + "\n"
