"""Pretrained networks against a forward pass written from the layout of the weights alone."""

import json
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from flax import nnx
from huggingface_hub import hf_hub_download
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file, save_file

import jaxclass as jc
from tests.support import real_folder


def patches(x, size, stride, padding):
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2)
    return sliding_window_view(x, (size, size), (2, 3))[:, :, ::stride, ::stride]


def batch_norm(x, mean, var, weight, bias):
    return ((x.swapaxes(1, 3) - mean) / np.sqrt(var + 1e-5) * weight + bias).swapaxes(1, 3)


IN_NUMPY = SimpleNamespace(
    conv2d=lambda x, w, stride, padding: np.einsum(
        "ncyxij,ocij->noyx", patches(x, w.shape[2], stride, padding), w, optimize=True
    ),
    max_pool2d=lambda x, *settings: patches(x, *settings).max((4, 5)),
    batch_norm=batch_norm,
    relu=lambda x: np.maximum(x, 0),
)


def forward(F, weights, x):
    """F is torch.nn.functional, or IN_NUMPY."""

    def layer(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[2] // 2)
        return F.batch_norm(
            x, *(weights[f"{norm}.{k}"] for k in ("running_mean", "running_var", "weight", "bias"))
        )

    x = F.max_pool2d(F.relu(layer(x, "conv1", "bn1", 2)), 3, 2, 1)
    for block in sorted({name[:8] for name in weights if name.startswith("layer")}):
        stride, depth = (
            1 + (block[-1] == "0" and block != "layer1.0"),
            2 + (f"{block}.conv3.weight" in weights),
        )
        z = x
        for k in range(1, depth + 1):
            z = layer(
                F.relu(z) if k > 1 else z,
                f"{block}.conv{k}",
                f"{block}.bn{k}",
                stride if k == depth - 1 else 1,
            )
        if f"{block}.downsample.0.weight" in weights:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = F.relu(x + z)
    return x.mean((2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]


@pytest.fixture(scope="module")
def weights():
    """A random ResNet-18 of four classes, as PyTorch would save it."""
    random, layers = np.random.default_rng(0), [("conv1", "bn1", (64, 3, 7, 7))]
    for stage, (inputs, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        for block, k in np.ndindex(2, 2):
            name = f"layer{stage}.{block}.{{}}{k + 1}"
            layers.append(
                (name.format("conv"), name.format("bn"), (width, width if block or k else inputs, 3, 3))
            )
        if stage > 1:
            layers.append(
                (f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", (width, inputs, 1, 1))
            )
    found = {"fc.weight": random.normal(0, 0.05, (4, 512)), "fc.bias": random.normal(size=4)}
    for conv, norm, shape in layers:
        found[f"{conv}.weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        found |= {f"{norm}.{k}": random.uniform(0.5, 1.5, shape[0]) for k in ("running_var", "weight")}
        found |= {f"{norm}.{k}": random.normal(0, 0.2, shape[0]) for k in ("running_mean", "bias")}
    return {name: array.astype(np.float32) for name, array in found.items()}


def test_a_local_file_with_its_preprocessing(tmp_path, weights):
    save_file(weights, tmp_path / "model.safetensors")
    settings = {"mean": [0.1, 0.2, 0.3], "std": [0.5, 1, 2], "input_size": [3, 40, 48], "crop_pct": 0.9}
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": settings}))
    network = jc.nets.pretrained(tmp_path)
    assert network.resizing == {"size": (40, 48), "crop": 0.9, "interpolation": "bilinear"}
    pixels = np.random.default_rng(0).integers(0, 256, (2, 40, 48, 3), np.uint8)
    x = ((pixels / 255 - settings["mean"]) / settings["std"]).transpose(0, 3, 1, 2)
    scores = nnx.jit(lambda network: network(pixels))(network)
    np.testing.assert_allclose(scores, forward(IN_NUMPY, weights, x), atol=1e-3)

    retargeted = jc.nets.pretrained(tmp_path / "model.safetensors", n_classes=9)
    assert jax.eval_shape(lambda: retargeted(pixels)).shape == (2, 9)
    np.testing.assert_array_equal(retargeted.network.conv1.kernel[...], network.network.conv1.kernel[...])


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"global_pool": "max"}, "global_pool='max'"),
        ({"model_args": {"output_stride": 8}}, "output_stride=8 in its model_args"),
        ({"model_args": {"act_layer": "silu"}}, "act_layer='silu'"),
        ({"model_args": {"novelty": 1}}, "novelty=1"),
        ({"pretrained_cfg": {"crop_mode": "squash"}}, "crop_mode='squash'"),
        ({"crop_mode": "border"}, "crop_mode='border'"),
    ],
)
def test_settings_that_we_lack_are_refused(tmp_path, config, named):
    (tmp_path / "model.safetensors").touch()
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet18"} | config))
    with pytest.raises(ValueError, match=named):
        jc.nets.pretrained(tmp_path)


def test_an_older_config_and_settings_that_change_nothing(tmp_path, weights):
    save_file(weights, tmp_path / "model.safetensors")
    config = {"crop_pct": 0.95, "crop_mode": "center", "model_args": {"drop_rate": 0.1, "global_pool": "avg"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert jc.nets.pretrained(tmp_path).resizing["crop"] == 0.95


def test_other_files_are_refused_by_name(tmp_path, weights):
    file = tmp_path / "model.safetensors"
    with pytest.raises(FileNotFoundError, match="no file"):
        jc.nets.pretrained(str(file))
    for changed, message in [
        ({"encoder.weight": np.ones(2)}, "layers begin encoder.weight"),
        ({k: v for k, v in weights.items() if k != "bn1.bias"}, "lacks bn1.bias"),
        (weights | {"layer1.0.se.weight": np.ones(2)}, "also has layer1.0.se.weight"),
    ]:
        save_file(changed, file)
        with pytest.raises(ValueError, match=message):
            jc.nets.pretrained(file)
    file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(ValueError, match="not a whole safetensors file"):
        jc.nets.pretrained(file)


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_logits_agree_with_pytorch(name):
    files, torch = sorted(real_folder("imagenet/images").glob("*/*"))[:4], pytest.importorskip("torch")
    network = jc.nets.pretrained(name)
    pixels = np.stack([jc.read_image(file, **network.resizing) for file in files])
    x = (
        torch.tensor((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
        .float()
        .permute(0, 3, 1, 2)
    )
    theirs = {k: torch.tensor(v) for k, v in load_file(hf_hub_download(name, "model.safetensors")).items()}
    ours = nnx.jit(lambda network: network(pixels))(network)
    np.testing.assert_allclose(ours, forward(torch.nn.functional, theirs, x).numpy(), atol=1e-3)


@pytest.mark.real_data
def test_resnet18_on_imagenet():
    folder = real_folder("imagenet")
    network = jc.nets.pretrained("timm/resnet18.a1_in1k")
    X, y, _ = jc.read_images(folder / "images", **network.resizing)
    synsets = [line[:9] for line in (folder / "LOC_synset_mapping.txt").read_text().splitlines()]
    scores = network.network.fc(jc.nets.frozen(network).apply((), X))
    assert jc.metrics.top5_error(scores, np.searchsorted(synsets, y)) <= 0.12


@pytest.mark.real_data
def test_fine_tuning_beats_chance_on_new_images_after_a_few_steps():
    X, y, X_test, y_test = jc.datasets.load("cifar10", real_folder("cifar10").parent)
    rows, new = np.flatnonzero(y < 2)[:256], y_test < 2
    model = jc.net(jc.nets.pretrained("timm/resnet18.a1_in1k", n_classes=2), epochs=3, batch=32)
    assert np.mean(jc.fit(model, X[rows], y[rows]).predict(X_test[new]) == y_test[new]) > 0.75
