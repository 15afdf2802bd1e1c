import numpy as np
import pytest
from PIL import Image

import jaxclass as jc


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.new("RGB", (6, 4), "red")).save(path, **options)
    return path


@pytest.mark.parametrize(
    ("name", "mode", "stored", "seen"),
    [
        ("a.png", "L", 90, [90, 90, 90]),
        ("a.png", "1", 1, [255, 255, 255]),
        ("a.png", "I;16", 0x8000, [128, 128, 128]),
        ("a.jpg", "CMYK", (0, 255, 255, 0), [255, 0, 0]),
        ("a.png", "RGBA", (0, 0, 200, 0), [255, 255, 255]),
        ("a.png", "LA", (0, 128), [127, 127, 127]),
        ("a.gif", "P", (10, 20, 30), [10, 20, 30]),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, name, mode, stored, seen):
    image = jc.read_image(save(tmp_path / name, Image.new(mode, (6, 4), stored)))
    assert (image.shape, image.dtype) == ((4, 6, 3), np.uint8)
    np.testing.assert_allclose(image[2, 2], seen, atol=1)


def test_a_photograph_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert jc.read_image(save(tmp_path / "a.jpg", exif=exif), grey=True).shape == (6, 4, 1)


def test_resizing_keeps_proportions_and_the_middle(tmp_path):
    pixels = np.zeros((40, 80), np.uint8)
    pixels[10:30, 30:50] = 255
    path = save(tmp_path / "a.png", Image.fromarray(pixels))
    small = jc.read_image(path, 4, interpolation="nearest", grey=True)[..., 0]
    np.testing.assert_array_equal(small, np.pad(np.full((2, 2), 255), 1))
    assert jc.read_image(path, 4, crop=0.5, interpolation="nearest").min() == 255


def test_a_folder_as_users_keep_it(tmp_path):
    for name in ("dog/2.PNG", "cat/old/1.jpeg", "cat/0.bmp"):
        save(tmp_path / name)
    for name in ("README.txt", "cat/.DS_Store", "dog/Thumbs.db"):
        (tmp_path / name).write_text("no image")
    X, y, paths = jc.read_images(tmp_path, out=tmp_path / "X.npy")
    assert (y.tolist(), [path.stem for path in paths]) == (["cat", "cat", "dog"], ["0", "1", "2"])
    assert isinstance(X, np.memmap)
    np.testing.assert_array_equal(X, jc.read_images(tmp_path).X)
    assert jc.read_images(tmp_path / "dog").y is None


@pytest.mark.parametrize("length", [0, 60])
def test_a_broken_image_is_named_and_the_earlier_output_is_kept(tmp_path, length):
    _, path = save(tmp_path / "cat/a.png"), save(tmp_path / "cat/b.png", Image.effect_noise((6, 4), 50))
    before = np.array(jc.read_images(tmp_path, out=tmp_path / "X.npy").X)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"b\.png cannot be read"):
        jc.read_images(tmp_path, out=tmp_path / "X.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "X.npy"), before)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["X.npy", "cat"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "holds no images"),
        (["cat/a.png", "b.png"], "b.png is in no class"),
        (["train/cat/a.png", "Test/cat/a.png"], "splits, not classes"),
        (["cat/a.png", "cat/longer.png"], "longer.png has the shape .* pass a size"),
    ],
)
def test_unclear_folders_are_refused(tmp_path, names, message):
    for name in names:
        save(tmp_path / name, Image.new("L", (len(name), 4)))
    with pytest.raises(ValueError, match=message):
        jc.read_images(tmp_path)
