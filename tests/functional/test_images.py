import jax
import numpy as np
import pytest

import jaxclass as jc
from tests.support import KEY

IMAGE = np.arange(1, 41, dtype=np.uint8).reshape(4, 5, 2)


def outcomes(function):
    images = jax.vmap(lambda key: function(key, IMAGE))(jax.random.split(KEY, 300))
    return {image.tobytes() for image in np.asarray(images)}


def test_crops_come_from_every_place():
    expected = {IMAGE[top : top + 2, left : left + 3].tobytes() for top, left in np.ndindex(3, 3)}
    assert outcomes(lambda key, image: jc.images.random_crop(key, image, (2, 3))) == expected
    np.testing.assert_array_equal(jc.images.center_crop(IMAGE, (2, 3)), IMAGE[1:3, 1:4])


def test_shifts_and_flips():
    padded = np.pad(IMAGE, [(1, 1), (1, 1), (0, 0)])
    shifted = [padded[top : top + 4, left : left + 5] for top, left in np.ndindex(3, 3)]
    expected = {image[:, ::way].tobytes() for image in shifted for way in (1, -1)}
    assert outcomes(lambda key, image: jc.images.shift_and_flip(key, image, 1)) == expected


def test_flat_rows_and_large_crops_are_refused():
    with pytest.raises(ValueError, match="an image is"):
        jc.images.random_flip(KEY, np.zeros(784))
    with pytest.raises(ValueError, match="does not fit"):
        jc.images.center_crop(IMAGE, 5)
