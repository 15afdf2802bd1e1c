"""Pretrained ResNets, from safetensors files as timm and torchvision name their layers."""

import json
import os
import re
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float
from safetensors import SafetensorError
from safetensors.flax import load_file

from jaxclass.functional import images
from jaxclass.nets.layers import dense
from jaxclass.nets.resnets import DEPTHS, ResNet
from jaxclass.nets.skeleton import arrays, skeleton

_THEIR_NAMES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
_USUAL = {
    "input_size": (3, 224, 224),
    "crop_pct": 0.875,
    "interpolation": "bilinear",
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}
# timm's settings that change a network's output but not its weights' shapes, with the values that ours have.
_OURS = {
    "global_pool": "avg",
    "crop_mode": "center",
    "output_stride": 32,
    "act_layer": "relu",
    "norm_layer": "batchnorm",
    "aa_layer": None,
    "avg_down": False,
    "replace_stem_pool": False,
    "block_args": None,
    "stem_type": "",
    "in_chans": 3,
}
# These act only in training, or show in the shapes of the weights.
_IMMATERIAL = {"num_classes", "drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last", "layers"}


class Pretrained(nnx.Module):
    """A network together with its preprocessing, so that it takes RGB pixels from 0 to 255.

    Attributes:
        network: The ResNet itself, which takes normalized images.
        mean, std: Of each channel, on the scale of 0 to 1.
    """

    def __init__(self, network: ResNet, settings: dict[str, Any]) -> None:
        self.network = network
        self.input_shape = (*settings["input_size"][1:], 3)
        self.mean = tuple(settings["mean"])
        self.std = tuple(settings["std"])
        self._crop = settings["crop_pct"]
        self._interpolation = settings["interpolation"]

    @property
    def resizing(self) -> dict[str, Any]:
        """The keywords with which `read_images` gives what the network was tested on."""
        return {"size": self.input_shape[:2], "crop": self._crop, "interpolation": self._interpolation}

    @property
    def _recipe(self) -> dict[str, Any]:
        values = (3, *self.input_shape[:2]), self._crop, self._interpolation, self.mean, self.std
        return self.network._recipe | {"preprocessing": dict(zip(_USUAL, values, strict=True))}

    def features(self, pixels: Any) -> Float[Array, "n features"]:
        return self.network.features(images.normalize(self.network.images(pixels), self.mean, self.std))

    def __call__(self, pixels: Any) -> Float[Array, "n classes"]:
        return self.network.fc(self.features(pixels))


def pretrained(source: str | os.PathLike[str], n_classes: int | None = None, *, seed: int = 0) -> Pretrained:
    """ResNet-18, 34, 50, 101 or 152 with published weights, in evaluation mode.

    Args:
        source: A name on the Hugging Face hub, such as "timm/resnet18.a1_in1k"; a safetensors file; or a
            folder that holds model.safetensors. A config.json beside the weights sets the preprocessing.
        n_classes: Replace the last layer by a new one, drawn from `seed`, for fine-tuning.
    """
    file, config = _files(source)
    preprocessing = config.get("pretrained_cfg", config)  # Older configs have it at the top.
    _require_plain(config, preprocessing, source)
    try:
        weights = {name: array for name, array in load_file(file).items() if "num_batches" not in name}
    except SafetensorError as problem:
        raise ValueError(f"{file} is not a whole safetensors file: {problem}") from None
    network = _resnet(weights, source)
    if n_classes is not None:
        network.fc = dense(network.fc.in_features, n_classes, nnx.Rngs(seed), last=True)
    return Pretrained(network, _USUAL | preprocessing)


def _require_plain(config: dict[str, Any], preprocessing: dict[str, Any], source: Any) -> None:
    architecture = config.get("architecture", "")
    if not re.fullmatch(r"(resnet\d+)?", architecture):
        raise ValueError(f"{source} is a {architecture}; only the plain ResNets can be loaded")
    settings = [(name, value) for name, value in (config | preprocessing).items() if name in _OURS]
    settings += (config.get("model_args") or {}).items()
    for name, value in settings:
        if name not in _IMMATERIAL and (name not in _OURS or value not in (_OURS[name], None)):
            place = "model_args" if name in (config.get("model_args") or {}) else "config.json"
            raise ValueError(
                f"{source} has {name}={value!r} in its {place}, which jaxclass lacks; only the plain ResNets "
                "can be loaded, with average pooling and a centre crop"
            )


def _files(source: str | os.PathLike[str]) -> tuple[Path, dict[str, Any]]:
    path = Path(source).expanduser()
    if isinstance(source, str) and not path.exists() and path.suffix.lower() not in (".safetensors", ".pth"):
        path = _download(source)
    file = path / "model.safetensors" if path.is_dir() else path
    if not file.is_file():
        raise FileNotFoundError(f"there is no file {file}")
    config = file.with_name("config.json")
    try:
        return file, json.loads(config.read_bytes()) if config.exists() else {}
    except ValueError as problem:
        raise ValueError(f"{config} is not JSON: {problem}") from None


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(name, "config.json")
        return Path(hf_hub_download(name, "model.safetensors"))
    except (OSError, ValueError) as problem:
        raise FileNotFoundError(
            f"{name!r} is no file here, and the Hugging Face hub did not give it: {problem}"
        ) from problem


def _resnet(weights: dict[str, Any], source: Any) -> ResNet:
    blocks = {match.groups() for name in weights if (match := re.match(r"layer(\d)\.(\d+)\.", name))}
    plan = (
        tuple(sum(stage == digit for stage, _ in blocks) for digit in "1234"),
        "layer1.0.conv3.weight" in weights,
    )
    depth = next((depth for depth, known in DEPTHS.items() if known == plan), None)
    refusal = f"{source} is not ResNet-18, 34, 50, 101 or 152 in the layout of timm or torchvision"
    if depth is None or "fc.bias" not in weights:
        raise ValueError(f"{refusal}: its layers begin {', '.join(sorted(weights)[:3])}")
    empty = nnx.eval_shape(lambda: ResNet(depth, len(weights["fc.bias"]), 3, nnx.Rngs(0)))
    values = {}
    learned, statistics = arrays(empty)
    for path, wanted in (learned | statistics).items():
        layer, _, kind = path.rpartition(".")
        name = f"{layer}.{_THEIR_NAMES.get(kind, kind)}"
        if name not in weights:
            raise ValueError(f"{refusal}: it lacks {name}")
        theirs = np.asarray(weights.pop(name), np.float32)
        ours = theirs.transpose(2, 3, 1, 0) if theirs.ndim == 4 else theirs.T
        if ours.shape != wanted.shape:
            raise ValueError(f"{refusal}: its {name} has the shape {theirs.shape}")
        values[path] = jnp.asarray(ours)
    if weights:
        raise ValueError(f"{refusal}: it also has {min(weights)}")
    return skeleton(empty).module(values)
