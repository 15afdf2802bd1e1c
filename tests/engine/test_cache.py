"""A program is compiled once, and an old, damaged or foreign one is never run."""

import importlib.metadata
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxclass as jc
from jaxclass.core import user_code
from jaxclass.engine import cache, cache_files
from jaxclass.engine.cache import HostProgram
from jaxclass.results.confidence import posteriors
from tests.support import blobs, compilations, newton

PACKAGE = Path(jc.__file__).parent
SCORES = np.array([[0.0, np.log(3)]], np.float32)


def as_a_new_process(monkeypatch):
    monkeypatch.setattr(cache, "_PROGRAMS", cache.Recent())
    monkeypatch.setattr(cache, "_FORMS", cache.Recent())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCLASS_CACHE", str(tmp_path / "cache"))
    as_a_new_process(monkeypatch)
    return tmp_path / "cache"


def compiles(call, monkeypatch):
    """How many programs a later process would compile for it."""
    as_a_new_process(monkeypatch)
    with compilations() as events:
        call()
    return sum(kind == "backend_compile_duration" for kind, _ in events)


def a_small_job():
    np.testing.assert_allclose(posteriors(SCORES), [[0.25, 0.75]], 1e-6)


def python(script, *arguments, **options):
    return subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True, **options
    ).stdout


COUNTING = """
import sys, jax
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **details: event.endswith("backend_compile_duration") and compiled.append(details)
)
"""


def test_a_later_process_compiles_nothing_for_other_data_of_about_that_size():
    """With three classes it runs a stored program that calls LAPACK, and one that sorts."""
    script = f"""{COUNTING}
import numpy as np, jaxclass as jc
n, d, values = map(int, sys.argv[1:])
X = np.random.default_rng(n).normal(size=(n, d))
y = np.digitize(X[:, 0] + np.random.default_rng(0).normal(size=n), [-1, 1])
cv = jc.cross_validate(jc.grid(jc.logistic, l2=np.logspace(0, -3, values)), X, y, metric="auc")
str(cv)
cv.refit().predict_proba(X[: n // 3])
print(len(compiled), cv.scores["auc"].mean())
"""
    first, later = (python(script, *sizes).split() for sizes in (("200", "5", "4"), ("230", "7", "9")))
    assert int(first[0]) > 0
    assert int(later[0]) == 0
    assert 0.7 < float(later[1]) < 0.95


def test_a_stored_program_is_not_even_traced(monkeypatch):
    X, y = blobs()
    grid = jc.grid(jc.logistic, l2=[1, 0.1, 0.01])
    before = jc.cross_validate(grid, X, y)
    cache._set_up_lapack()
    as_a_new_process(monkeypatch)
    with compilations() as events:
        assert jc.plan(grid, X, y).cached == 2
        after = jc.cross_validate(grid, X, y)
    assert events == []
    np.testing.assert_array_equal(after.scores["log_loss"], before.scores["log_loss"])


def test_the_plan_counts_what_it_had_to_compile():
    made = [jc.plan(jc.logistic(), *blobs()) for _ in range(2)]
    assert [(each.compiles, each.cached) for each in made] == [(2, 0), (2, 2)]


def test_a_change_of_our_source_gets_no_old_program(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "jaxclass", ignore=shutil.ignore_patterns("__pycache__"))
    script = "import numpy, jaxclass.results.confidence as c; print(c.posteriors(numpy.zeros((1, 2)))[0, 0])"
    assert float(python(script, cwd=tmp_path)) == 0.5
    source = tmp_path / "jaxclass" / "functional" / "predictions.py"
    source.write_text(source.read_text().replace("return jax.nn.softmax(", "return 0.5 * jax.nn.softmax("))
    assert float(python(script, cwd=tmp_path)) == 0.25


def test_nothing_is_stored_once_the_source_differs_from_what_was_imported(folder, monkeypatch):
    monkeypatch.setattr(cache_files, "_source_digest", lambda: "edited")
    a_small_job()
    assert not folder.exists()


@pytest.mark.parametrize("change", ["jax", "jaxlib", "processor", "flags"])
def test_another_environment_gets_no_old_program(change, monkeypatch):
    monkeypatch.setattr(cache_files, "_environment", cache_files._environment.__wrapped__)
    assert [compiles(a_small_job, monkeypatch) for _ in range(2)] == [1, 0]
    installed = importlib.metadata.version
    if change == "processor":
        monkeypatch.setattr(cache_files, "_processor", lambda: "another")
    elif change == "flags":
        monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false")
    else:
        monkeypatch.setattr(
            "importlib.metadata.version", lambda name: "9" if name == change else installed(name)
        )
    assert compiles(a_small_job, monkeypatch) == 1


@pytest.mark.parametrize("setting", [jax.enable_x64(True), jax.default_matmul_precision("bfloat16")])
def test_another_setting_gets_no_old_program(setting, monkeypatch):
    a_small_job()
    with setting:
        assert compiles(a_small_job, monkeypatch) == 1


def apply_to_ones(function):
    """Through a feature map, as the user's code would be called."""
    mapped = jc.chain(jc.feature_map(function), Sum())
    return float(jc.fit(mapped, np.ones((2, 3)), [0, 1]).scores(np.ones((1, 3)))[0, 1])


@jc.model
class Sum:
    def fit(self, data, key):
        return (), jc.Info()

    def apply(self, params, X):
        return jc.predictions.class_scores(X.sum(1))


def test_a_users_function_is_stored_by_what_it_computes(monkeypatch):
    def times(factor):
        return lambda z: z * factor

    assert apply_to_ones(times(2.0)) == 6
    assert compiles(lambda: apply_to_ones(times(2.0)), monkeypatch) == 0
    for function, total in ((times(2.0000005), 6.0000014), (times(3.0), 9), (lambda z: z + 3.0, 12)):
        as_a_new_process(monkeypatch)
        assert np.float32(apply_to_ones(function)) == np.float32(total)


def test_programs_that_differ_only_in_the_argument_that_they_read_are_told_apart():
    negated = HostProgram(lambda *values, pick: -pick(*values))
    assert [negated(1.0, 2.0, pick=pick) for pick in (lambda a, b: a, lambda a, b: b)] == [-1, -2]


def test_a_change_of_a_users_derivative_gets_no_old_program(monkeypatch):
    def with_slope(slope):
        function = jax.custom_jvp(lambda x: x)
        function.defjvp(lambda x, change: (x[0], slope * change[0]))
        return function

    derivative = HostProgram(lambda x, function: jax.grad(function)(x))
    for slope in (2.0, 3.0):
        as_a_new_process(monkeypatch)
        assert derivative(1.0, function=with_slope(slope)) == slope


def test_a_users_loss_is_found_by_its_own_trace_and_follows_its_edits(monkeypatch):
    X, y = blobs()
    settings = {"factor": 1.0}

    def loss(h, y):
        return settings["factor"] * jc.losses.logistic(h, y)

    def is_optimal():
        w = jc.fit(jc.linear(loss, l2=0.1), X, y).params.w
        return np.allclose(w, newton(X, y, 0.1 / settings["factor"])[0], atol=1e-2)

    assert is_optimal()
    as_a_new_process(monkeypatch)
    monkeypatch.setattr(user_code, "_HISTORIES", {})
    with monkeypatch.context() as patch:
        patch.setattr(cache.Request, "_trace", lambda *_: pytest.fail("the program was traced"))
        assert is_optimal()
    settings["factor"] = 5.0
    assert is_optimal()


def test_the_digest_of_a_loss_holds_its_rules_of_derivatives_and_its_fixed_settings():
    def digest(loss, **settings):
        return jc.Traits.of(jc.linear(loss, **settings)).digest()

    def with_curvature(curvature):
        slope = jax.custom_jvp(lambda h: h)
        slope.defjvp(lambda h, change: (h[0], curvature * change[0]))
        square = jax.custom_jvp(lambda h: h**2 / 2)
        square.defjvp(lambda h, change: (h[0] ** 2 / 2, slope(h[0]) * change[0]))
        return lambda h, y: square(h - y)

    def powered(h, y, even):
        return (h - y) ** (2 if even else 3)

    assert digest(with_curvature(1.0)) == digest(with_curvature(1.0)) != digest(with_curvature(2.0))
    assert digest(powered, even=True) != digest(powered, even=False)
    assert digest(lambda h, y: -jax.nn.log_softmax(h)[y]) is None


@pytest.mark.parametrize("inside_the_solver", [False, True])
def test_arrays_that_a_function_reads_stay_off_the_disk(inside_the_solver, folder, monkeypatch):
    X, y = blobs()
    secret = np.random.default_rng(1).uniform(1, 2, 300).astype(np.float32)

    def loss(h, y):
        return jc.losses.logistic(h, y) * jnp.asarray(secret)[(h > 1e9).astype(int)]

    for _ in range(2):
        as_a_new_process(monkeypatch)
        if inside_the_solver:
            w = jc.fit(jc.linear(loss, l2=0.1), X, y).params.w
            np.testing.assert_allclose(w, newton(X, y, 0.1 / secret[0])[0], atol=1e-2)
        else:
            assert apply_to_ones(lambda z: z[0] * secret) == pytest.approx(secret.sum())  # noqa: B023
        secret = secret * 3
    assert not any(folder.glob("*"))


def test_no_entry_holds_the_users_data(folder):
    X, y = blobs()
    labels = np.array(["a secret", "another"])[y]
    jc.cross_validate(jc.grid(jc.logistic, l2=[0.123456, 0.1]), X, labels).refit().predict(X)
    stored = b"".join(path.read_bytes() for path in folder.iterdir())
    assert len(stored) > 10_000
    for private in (X[0, :2].astype(np.float32).tobytes(), np.float32(0.123456).tobytes(), b"a secret"):
        assert private not in stored


@pytest.mark.parametrize(
    "damage", [lambda stored: b"", lambda stored: stored[:-9], lambda stored: stored[::-1]]
)
def test_a_damaged_entry_costs_one_compile(damage, folder, monkeypatch):
    a_small_job()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(a_small_job, monkeypatch) for _ in range(2)] == [1, 0]


def test_an_entry_under_anothers_name_is_not_run(folder, monkeypatch):
    a_small_job()
    (entry,) = folder.iterdir()
    jc.results.confidence.gaps(SCORES)
    (other,) = set(folder.iterdir()) - {entry}
    other.replace(entry)
    assert compiles(a_small_job, monkeypatch) == 1


def test_the_folder_is_private_and_is_not_used_otherwise(folder, monkeypatch):
    a_small_job()
    (entry,) = folder.iterdir()
    assert (folder.stat().st_mode & 0o777, entry.stat().st_mode & 0o777) == (0o700, 0o600)
    entry.chmod(0o620)
    assert [compiles(a_small_job, monkeypatch) for _ in range(2)] == [1, 0]
    folder.chmod(0o777)
    assert [compiles(a_small_job, monkeypatch) for _ in range(2)] == [1, 1]
    folder.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert compiles(a_small_job, monkeypatch) == 1


@pytest.mark.parametrize("trouble", ["none wanted", "a file", "full", "read-only"])
def test_a_folder_that_cannot_be_written_costs_only_compiles(trouble, folder, monkeypatch):
    def refuse(*_, **__):
        raise OSError(trouble)

    if trouble == "none wanted":
        monkeypatch.setenv("JAXCLASS_CACHE", "")
    elif trouble == "a file":
        folder.write_text("mine")
    else:
        monkeypatch.setattr("os.replace" if trouble == "full" else "tempfile.mkstemp", refuse)
    assert [compiles(a_small_job, monkeypatch) for _ in range(2)] == [1, 1]
    assert not folder.is_dir() or not any(folder.iterdir())


def test_the_least_recently_used_entries_go_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache_files, "MOST_BYTES", 3500)
    for age, name in enumerate("abc"):
        cache_files.write(name, bytes(1000))
        os.utime(next(folder.glob(f"{name}.*")), (age, age))
    (folder / "notes").write_bytes(bytes(5000))
    cache_files.read("a")
    cache_files.write("d", bytes(1000))
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c", "d", "notes"]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_evicted_programs_give_their_memory_maps_back(monkeypatch):
    monkeypatch.setattr(cache, "MOST_PROGRAMS", 4)
    program = HostProgram(lambda x: jnp.cumsum(jnp.sort(x)).max())
    counts = []
    for size in range(1, 31):
        assert program(np.ones(size, np.float32)) == size
        counts.append(Path("/proc/self/maps").read_text().count("\n"))
    assert counts[-1] - counts[9] < 100  # Twenty programs hold 300.


def test_threads_share_it():
    def job(classes):
        return posteriors(np.zeros((3, classes), np.float32))[0, 0] * classes

    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_allclose(list(pool.map(job, [2, 3, 4] * 8)), 1, 1e-6)


@pytest.mark.slow
def test_eight_processes_of_which_some_are_killed_leave_it_sound(folder):
    script = f"""{COUNTING}
import numpy as np
from jaxclass.engine import cache_files
from jaxclass.results.confidence import posteriors
for classes in np.random.default_rng(int(sys.argv[1])).permutation(np.arange(2, 14)):
    assert np.allclose(posteriors(np.zeros((1, classes), np.float32)), 1 / classes)
print(len(compiled), flush=True)
while sys.argv[2:]:
    cache_files.write("large", bytes([int(sys.argv[1])]) * 2**22)
"""
    arguments = [[str(seed), "until killed"][: 1 + seed % 2] for seed in range(8)]
    workers = [
        subprocess.Popen([sys.executable, "-c", script, *each], stdout=subprocess.PIPE) for each in arguments
    ]
    try:
        while len(list(folder.glob("*"))) < 3 and workers[0].poll() is None:
            time.sleep(0.01)
        workers[1].kill()  # Among its compiles. The others die among their writes.
        for worker in workers[3::2]:
            assert worker.stdout.readline()
            time.sleep(0.2)
            worker.kill()
        assert [worker.wait() for worker in workers] == [0, -signal.SIGKILL] * 4
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()
    assert cache_files.read("large") in [bytes([seed]) * 2**22 for seed in (3, 5, 7)]
    assert python(script, "9") == "0\n"


@pytest.mark.slow
def test_it_works_beside_the_cache_of_jax(folder, tmp_path):
    """A program that came from that cache would not be whole in ours."""
    script = "import jaxclass as jc; print(jc.fit(jc.logistic(), [[0], [1]], [0, 1]).predict([[2]])[0])"
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    python(script, env=os.environ | settings)
    shutil.rmtree(folder, ignore_errors=True)
    assert [int(python(script, env=os.environ | settings)) for _ in range(2)] == [1, 1]


@pytest.mark.slow
def test_the_command_compiles_nothing_the_second_time(tmp_path):
    X, y = blobs()
    np.savetxt(tmp_path / "t.csv", np.column_stack([X, y]), delimiter=",", header="a,b,c,d,y", comments="")
    script = f"{COUNTING}\nfrom jaxclass.cli.main import main\nmain(sys.argv[1:])\nprint(len(compiled))"
    for arguments in ([], ["t.csv", "--target", "y", "--save", "m"], ["t.csv", "--load", "m"]):
        python(script, *arguments, cwd=tmp_path)
        assert python(script, *arguments, cwd=tmp_path).split()[-1] == "0"


@pytest.mark.parametrize("permutations, is_vectorized", [(19, False), (99, True)])
def test_labelings_and_inner_folds_count_as_fits_that_are_worth_a_slower_compiler(
    permutations, is_vectorized, monkeypatch
):
    class Requested(Exception):
        pass

    def stop(request):
        raise Requested(request.function.__name__, request.vectorized)

    monkeypatch.setattr(cache.Request, "compile", stop)
    nested = jc.tuned(jc.grid(jc.logistic, l2=[1.0, 0.1]))
    with pytest.raises(Requested) as requested:
        jc.permutation_test(nested, *blobs(), permutations)
    assert requested.value.args == ("fit_tile", is_vectorized)
