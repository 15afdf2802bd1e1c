import struct
import zlib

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


RAMP = np.arange(256).reshape(16, 16)


@pytest.mark.parametrize("most", [1023, 4095, 65535])
def test_a_pgm_has_the_range_that_it_declares(tmp_path, most):
    pixels = (RAMP * most / 255).round().astype(">u2")
    (tmp_path / "a.pgm").write_bytes(f"P5 16 16 {most}\n".encode() + pixels.tobytes())
    np.testing.assert_allclose(jc.read_image(tmp_path / "a.pgm", grey=True)[..., 0], RAMP, atol=1)


def test_a_tiff_of_12_bits_has_the_range_that_it_declares(tmp_path):
    # The width, height, bits, photometric interpretation, and the strip's offset and length.
    tags = {256: 2, 257: 1, 258: 12, 262: 1, 273: 86, 279: 3}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    (tmp_path / "a.tif").write_bytes(b"II*\0\x08\0\0\0\x06\0" + entries + bytes(4) + b"\x80\x0f\xff")
    assert jc.read_image(tmp_path / "a.tif", grey=True).ravel().tolist() == [128, 255]


@pytest.mark.parametrize(
    ("name", "dtype", "levels"),
    [
        ("a.png", np.uint16, (0, 255)),
        ("a.png", np.uint16, (0, 4095)),
        ("a.tif", np.uint16, (30_000, 32_000)),
        ("a.tif", np.int32, (-1000, 3000)),
        ("a.tif", np.float32, (0, 1)),
    ],
)
def test_deep_pixels_of_an_unknown_range_need_their_levels(tmp_path, name, dtype, levels):
    path = save(tmp_path / name, Image.fromarray(np.interp(RAMP, (0, 255), levels).astype(dtype)))
    with pytest.raises(ValueError, match=f"{name}.*levels="):
        jc.read_image(path)
    np.testing.assert_allclose(jc.read_images(tmp_path, grey=True, levels=levels).X[0, ..., 0], RAMP, atol=1)


def test_dim_16_bit_colours_are_refused(tmp_path):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    def png(*colour):
        head = chunk(b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0))
        pixels = chunk(b"IDAT" + zlib.compress(struct.pack(">B3H", 0, *colour)))
        (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + head + pixels + chunk(b"IEND"))
        return tmp_path / "a.png"

    assert jc.read_image(png(65535, 32768, 0)).ravel().tolist() == [255, 128, 0]
    with pytest.raises(ValueError, match="16-bit colours"):
        jc.read_image(png(4095, 2048, 0))
    assert jc.read_image(png(4095, 2048, 0), levels=(0, 65535)).ravel().tolist() == [15, 8, 0]


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png"])
def test_several_pages_are_refused(tmp_path, name):
    path = save(tmp_path / name, save_all=True, append_images=[Image.new("RGB", (6, 4), "blue")])
    with pytest.raises(ValueError, match=f"{name}.*2 pages"):
        jc.read_image(path)


def test_a_camera_s_preview_is_no_page(tmp_path):
    path = save(tmp_path / "a.mpo", save_all=True, append_images=[Image.new("RGB", (3, 2))])
    assert jc.read_image(path).shape == (4, 6, 3)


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
