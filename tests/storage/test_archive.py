"""What is at a path stays what it is when a file is saved there."""

import io
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import jaxclass as jc
from jaxclass.storage.archive import replacing


def write(path, content=b"new"):
    with replacing(path) as file:
        file.write(content)


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").write_bytes(b"old and longer")
    return tmp_path / "old"


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_keeps_its_mode_and_its_draft_is_private(old, mode):
    old.chmod(mode)
    with replacing(old) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == 0o600
        file.write(b"new")
    assert (stat.S_IMODE(old.stat().st_mode), old.read_bytes()) == (mode, b"new")


def test_a_new_file_has_the_usual_mode(old):
    write(old.with_name("new"))
    assert old.with_name("new").stat().st_mode == old.stat().st_mode


@pytest.mark.parametrize("make_link", [os.symlink, os.link])
def test_a_link_is_written_through_and_only_once_the_content_is_whole(old, make_link):
    link = old.with_name("link")
    make_link(old, link)
    with pytest.raises(KeyboardInterrupt), replacing(link) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert old.read_bytes() == b"old and longer"
    write(link)
    assert link.samefile(old)
    assert old.read_bytes() == b"new"


def test_an_open_descriptor_is_added_to(old):
    with old.open("ab") as file:
        write(f"/dev/fd/{file.fileno()}")
    assert old.read_bytes() == b"old and longernew"


def test_a_terminal_is_written_to():
    reader, device = os.openpty()
    write(os.ttyname(device))
    assert os.read(reader, 9) == b"new"
    os.close(reader)
    os.close(device)


def test_images_go_to_a_private_file_or_a_pipe(old, tmp_path):
    (tmp_path / "images").mkdir()
    Image.new("L", (2, 2), 7).save(tmp_path / "images/a.png")
    old.chmod(0o600)
    assert (jc.read_images(tmp_path / "images", out=old).X == 7).all()
    assert stat.S_IMODE(old.stat().st_mode) == 0o600

    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit((tmp_path / "pipe").read_bytes)
        X = jc.read_images(tmp_path / "images", out=tmp_path / "pipe").X
    np.testing.assert_array_equal(np.load(io.BytesIO(received.result())), X)
    assert (X == 7).all()
    assert (tmp_path / "pipe").is_fifo()
