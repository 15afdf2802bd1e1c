"""Train networks on public images, and print their errors: `python -m benchmarks.networks [NAME...]`."""

import functools
import os
import sys
import time
from pathlib import Path

import jax
import numpy as np
import optax
from flax import nnx

import jaxclass as jc


def _test_error(classifier: jc.Classifier, dataset: jc.datasets.Dataset) -> str:
    return f"test error {np.mean(classifier.predict(dataset.X_test) != dataset.y_test):.2%}"


def mlp() -> None:
    mnist = jc.datasets.load("mnist")
    grid = jc.grid(jc.mlp, hidden=[64, 256], l2=[1e-4, 1e-5], epochs=range(1, 21))
    cv = jc.cross_validate(grid, mnist.X, mnist.y, folds=3)
    print(cv, _test_error(cv.refit(), mnist))


def overfitting() -> None:
    X, y, _, _ = jc.datasets.load("mnist")
    X, y, epochs = X[:2000], y[:2000].copy(), [1, 2, 5, 10, 20, 50, 100]
    y[::5] = np.random.default_rng(0).integers(0, 10, 400)
    cv = jc.cross_validate(jc.grid(jc.mlp, hidden=[8, 256], epochs=epochs), X, y)
    table = cv.table().assign(training_loss=np.mean(cv.info.objective, 1))
    print(table[["hidden", "epochs", "training_loss", "error", "chosen"]])


def lenet5() -> None:
    mnist = jc.datasets.load("mnist")
    model = jc.net(jc.nets.lenet5, learning_rate=2e-3, epochs=8, schedule=optax.cosine_decay_schedule(1, 8))
    print(_test_error(jc.fit(model, mnist.X, mnist.y), mnist))


def resnet20() -> None:
    cifar = jc.datasets.load("cifar10")
    model = jc.net(
        jc.nets.resnet20,
        optimizer=functools.partial(optax.sgd, momentum=0.9, nesterov=True),
        learning_rate=0.1,
        schedule=optax.warmup_cosine_decay_schedule(0, 1, 2, 20),
        l2=5e-4,
        epochs=20,
        batch=64,
        preprocess=functools.partial(jc.images.normalize, mean=0.47, std=0.25),
        augment=jc.images.shift_and_flip,
    )
    print(len(cifar.y), "training images,", _test_error(jc.fit(model, cifar.X, cifar.y), cifar))


def _imagenet() -> Path:
    return Path(os.environ["JAXCLASS_DATA"]).expanduser() / "imagenet"


def small_batch() -> None:
    X, y, _ = jc.read_images(_imagenet() / "images", 224)
    X, y = X[:8], np.asarray(y)[:8]
    scale = functools.partial(jc.images.normalize, mean=0.45, std=0.25)
    for module in (jc.nets.alexnet, jc.nets.googlenet, jc.nets.resnet18):
        fitted = jc.fit(jc.net(module, learning_rate=1e-4, epochs=80, preprocess=scale), X, y)
        print(module.__name__, f"errs on {np.sum(fitted.predict(X) != y)} of {len(y)} training images")


def sizes() -> None:
    for name in (
        "lenet5",
        "resnet20",
        "alexnet",
        "googlenet",
        *(f"resnet{n}" for n in (18, 34, 50, 101, 152)),
    ):
        module = getattr(jc.nets, name)(rngs=nnx.Rngs(0))
        module.eval()
        x = jax.random.normal(jax.random.key(0), (2, *module.input_shape))
        scores = nnx.jit(lambda module, x: module(x))(module, x)
        print(name, jc.nets.cost(module), x.shape, "->", scores.shape, "finite:", np.isfinite(scores).all())


def pretrained() -> None:
    synsets = [line.split()[0] for line in (_imagenet() / "LOC_synset_mapping.txt").read_text().splitlines()]
    for name in ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"):
        network = jc.nets.pretrained(name)
        X, y, _ = jc.read_images(_imagenet() / "images", **network.resizing)
        scores = np.concatenate([network(X[first : first + 20]) for first in range(0, len(X), 20)])
        y = np.searchsorted(synsets, np.asarray(y))
        print(name, f"top-1 {jc.metrics.error(scores, y):.1%}, top-5 {jc.metrics.top5_error(scores, y):.1%}")


RUNS = {run.__name__: run for run in (sizes, pretrained, overfitting, mlp, lenet5, small_batch, resnet20)}


def main(names: list[str]) -> None:
    if set(names) - set(RUNS):
        raise SystemExit(f"the names are {', '.join(RUNS)}")
    for name in names or RUNS:
        begun = time.perf_counter()
        RUNS[name]()
        print(f"{name} took {time.perf_counter() - begun:.0f} s", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
