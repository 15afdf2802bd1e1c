"""Every class and function that a file may name. Saved files rely on these names and their fields."""

import importlib
import sys
from typing import Any

_CLASSES = {
    "core.chain": "Chain",
    "core.data": "Timeline",
    "core.folds": "Folds",
    "core.joined": "Joined",
    "core.model": "Info",
    "core.sparse": "Chunks Sparse",
    "core.stages": "Stages",
    "core.views": "Affine",
    "engine.grid": "Candidate Grid",
    "features.columns": "ColumnFits Columns Layout OneHot",
    "features.encoding": "Keep Silence Slot Unchanged",
    "features.fixed_maps": "FeatureMap Polynomial",
    "features.impute": "Flagged Impute Means Seen",
    "features.kernel_maps": "Fourier Landmarks Nystroem Waves",
    "features.parallel": "Branches Parallel Widths",
    "features.pca": "Components Pca",
    "features.select_best": "SelectBest Selection",
    "features.standardize": "Moments Standardize",
    "features.target_encode": "Shares TargetEncode",
    "features.tfidf": "Rarity Section Tfidf",
    "functional.kernels": "Kernel",
    "functional.penalties": "Penalty",
    "inputs.columns": "Column",
    "inputs.features": "Features",
    "models.kernel.svm": "KernelSvm SupportRows",
    "models.linear.any_loss": "Linear",
    "models.linear.feature_penalties": "FeaturePenalties",
    "models.linear.hyperplanes": "Hyperplanes",
    "models.linear.logistic": "Logistic",
    "models.linear.per_feature": "ByName",
    "models.linear.svm": "HardMarginSvm Margins Svm",
    "models.trees.adaboost": "AdaBoost Votes",
    "models.trees.forest": "Forest Trees",
    "models.trees.gradient_boosting": "GradientBoosting Room Steps",
    "models.trees.nodes": "Nodes",
    "models.trees.tree": "Tree",
    "models.wrappers.averaging": "Averaged Members",
    "models.wrappers.calibrated": "Calibrated Calibration",
    "models.wrappers.class_weighted": "ClassWeighted",
    "models.wrappers.each_target": "EachTarget",
    "models.wrappers.mixture": "Mixture",
    "models.wrappers.one_vs_rest": "OneVsRest",
    "nets.loss": "UserLoss",
    "nets.modules": "Builder Frozen Net Weights",
    "nets.perceptron": "Layer MLP",
    "selection.choice": "Simplicity",
    "selection.directions": "Directed",
    "selection.tuned": "Choice Stack Tuned",
}
# By the prefix of their saved names, which stays as it is wherever they move.
_FUNCTIONS = {
    "tfidf": ("jaxclass.features.tfidf", "_damped"),
    "images": (
        "jaxclass.functional.images",
        "center_crop normalize random_crop random_flip random_shift shift_and_flip",
    ),
    "kernels": ("jaxclass.functional.kernels", "linear polynomial rbf"),
    "losses": ("jaxclass.functional.losses", "exponential logistic softmax squared_hinge"),
    "metrics": (
        "jaxclass.functional.metrics",
        "auc average_precision balanced_error brier error f1 log_loss macro_f1 mcc micro_f1 precision recall "
        "specificity top5_error top_k_error",
    ),
    "classics": ("jaxclass.nets.classics", "alexnet googlenet lenet5"),
    "resnets": ("jaxclass.nets.resnets", "resnet18 resnet20 resnet34 resnet50 resnet101 resnet152"),
    "nn": ("jax.nn", "elu gelu leaky_relu relu selu sigmoid silu softplus tanh"),
    "optax": ("optax", "adagrad adam adamw lion nadam rmsprop sgd"),
}
PLACES = {
    **{name: (f"jaxclass.{module}", name) for module, names in _CLASSES.items() for name in names.split()},
    **{
        f"{prefix}.{name}": (module, name)
        for prefix, (module, names) in _FUNCTIONS.items()
        for name in names.split()
    },
    "_Aside": ("jaxclass.selection.tuned", "UncomparedGrid"),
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
