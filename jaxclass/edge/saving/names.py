"""Every class and function that a file may name. Saved files rely on these names and their fields."""

import importlib
import sys
from typing import Any

_CLASSES = {
    "core.chain": "Chain",
    "core.data": "Timeline",
    "core.folds": "Folds",
    "core.model": "Info",
    "core.sparse": "Chunks Sparse",
    "core.targets": "EachTarget",
    "core.views": "Affine",
    "edge.columns": "Column",
    "edge.features": "Features",
    "features.fixed_maps": "FeatureMap Polynomial",
    "features.impute": "Impute Means",
    "features.kernel_maps": "Fourier Landmarks Nystroem Waves",
    "features.pca": "Components Pca",
    "features.select_best": "SelectBest Selection",
    "features.standardize": "Moments Standardize",
    "features.tfidf": "Rarity Tfidf",
    "functional.kernels": "Kernel",
    "models.adaboost": "AdaBoost Votes",
    "models.averaging": "Averaged Members",
    "models.calibrated": "Calibrated Calibration",
    "models.feature_penalties": "FeaturePenalties",
    "models.forest": "Forest Trees",
    "models.hyperplanes": "Hyperplanes",
    "models.kernel_svm": "KernelSvm SupportRows",
    "models.linear": "Linear",
    "models.logistic": "Logistic",
    "models.one_vs_rest": "OneVsRest",
    "models.svm": "HardMarginSvm Margins Svm",
    "models.tree": "Tree",
    "models.trees.nodes": "Nodes",
    "nets.modules": "Builder Frozen Net Weights",
    "nets.perceptron": "Layer MLP",
    "selection.choice": "Simplicity",
    "selection.directions": "Directed",
    "selection.grid": "Candidate Grid",
    "selection.tuned": "Choice Stack Tuned _Aside",
}
_FUNCTIONS = {
    "jaxclass.features.tfidf": "_damped",
    "jaxclass.functional.images": "center_crop normalize random_crop random_flip random_shift shift_and_flip",
    "jaxclass.functional.kernels": "linear polynomial rbf",
    "jaxclass.functional.losses": "exponential logistic squared_hinge",
    "jaxclass.functional.metrics": "auc average_precision balanced_error brier error f1 log_loss macro_f1 "
    "micro_f1 top5_error top_k_error",
    "jaxclass.nets.classics": "alexnet googlenet lenet5",
    "jaxclass.nets.resnets": "resnet18 resnet20 resnet34 resnet50 resnet101 resnet152",
    "jax.nn": "elu gelu leaky_relu relu selu sigmoid silu softplus tanh",
    "optax": "adagrad adam adamw lion nadam rmsprop sgd",
}
PLACES = {
    name: (f"jaxclass.{module}", name) for module, names in _CLASSES.items() for name in names.split()
} | {
    f"{module.rpartition('.')[2]}.{name}": (module, name)
    for module, names in _FUNCTIONS.items()
    for name in names.split()
}


def by_identity() -> dict[int, str]:
    """The names of those that are imported, as any in use must be."""
    return {
        id(getattr(sys.modules[module], attribute)): name
        for name, (module, attribute) in PLACES.items()
        if module in sys.modules
    }


def find(name: str) -> Any:
    if name not in PLACES:
        raise ValueError(f"it names {name!r}, which this jaxclass does not have; a newer one may")
    module, attribute = PLACES[name]
    return getattr(importlib.import_module(module), attribute)
