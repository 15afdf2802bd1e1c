import bz2
import gzip
import struct

import numpy as np
import pytest

import jaxclass as jc
from tests.support import real

IDX = b"\0\0\x0b\x02" + struct.pack(">2I6h", 2, 3, 1, -2, 3, 400, 5, 6)


def write(folder, name, content):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content)
    return folder / name


@pytest.mark.parametrize(
    ("name", "content"), [("a", IDX), ("a.GZ", gzip.compress(IDX))], ids=["plain", "gzip"]
)
def test_idx(tmp_path, name, content):
    assert jc.read_idx(write(tmp_path, name, content)).tolist() == [[1, -2, 3], [400, 5, 6]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a", IDX[:-1], "calls for 24"),
        ("a", b"", "not an IDX file"),
        ("a", b"<html>", "not an IDX file"),
        ("a.gz", gzip.compress(IDX)[:-9], "not a whole gzip file"),
        ("a.gz", gzip.compress(IDX)[:10] + b"\xff" * 20, "not a whole gzip file"),
    ],
    ids=range(5),
)
def test_broken_idx(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=message):
        jc.read_idx(write(tmp_path, name, content))


def test_libsvm_columns_line_up_across_files(tmp_path):
    wide = write(tmp_path, "wide.bz2", bz2.compress(b"+1 1:0.5 4:2\n-1 2:1\n"))
    narrow = write(tmp_path, "narrow", b"# note\r\n-1   2:7 3:8 \r\n\r\n+1")
    X, y, X_test, y_test = jc.read_libsvm(wide, narrow)
    assert X.toarray().tolist() == [[0.5, 0, 0, 2], [0, 1, 0, 0]]
    assert X_test.toarray().tolist() == [[0, 7, 8, 0], [0, 0, 0, 0]]
    assert (y.tolist(), y_test.tolist()) == ([1, -1], [-1, 1])
    assert jc.read_libsvm(narrow, n_features=4)[0].toarray().tolist() == X_test.toarray().tolist()


def test_libsvm_indices_past_the_width_are_ignored(tmp_path):
    path = write(tmp_path, "a", b"1 1:2 3:1\n0 2:5 7:1\n")
    assert jc.read_libsvm(path, n_features=2)[0].toarray().tolist() == [[2, 0], [0, 5]]


@pytest.mark.parametrize("index", [2**31, 2**40, 2**70])
def test_a_huge_libsvm_index_is_named(tmp_path, index):
    path = write(tmp_path, "hashed.gz", gzip.compress(f"1 1:1\n0 2:1 {index}:1\n".encode()))
    with pytest.raises(ValueError, match=f"hashed.gz has the index {index} in line 2"):
        jc.read_libsvm(path)


def test_the_index_base_is_never_guessed(tmp_path):
    path = write(tmp_path, "a", b"1 0:3 1:4\n")
    with pytest.raises(ValueError, match="zero_based=True"):
        jc.read_libsvm(path)
    assert jc.read_libsvm(path, zero_based=True)[0].toarray().tolist() == [[3, 4]]


@pytest.mark.parametrize("content", [b"", b"label,a\n1,2\n", b"1 2:1 1:1\n", b"1 1:0,5\n"])
def test_a_broken_libsvm_file_is_named(tmp_path, content):
    with pytest.raises(ValueError, match="broken"):
        jc.read_libsvm(write(tmp_path, "broken", content))


def test_the_data_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("JAXCLASS_DATA", raising=False)
    with pytest.raises(FileNotFoundError, match="JAXCLASS_DATA"):
        jc.datasets.load("w8a")
    monkeypatch.setenv("JAXCLASS_DATA", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"w8a.*docs/data\.md"):
        jc.datasets.load("w8a")
    write(tmp_path, "libsvm/w8a", b"1 2:5\n")
    assert jc.datasets.load("w8a").X.toarray().tolist() == [[0, 5]]


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "shape", "test_rows", "rarest"),
    [
        ("mnist", (60_000, 784), 10_000, 5421),
        ("a9a", (32_561, 123), 16_281, 7841),
        ("w8a", (49_749, 300), None, 1479),
        ("spambase", (4601, 57), None, 1813),
        ("golub", (38, 7129), 34, 11),
    ],
)
def test_public_sets(name, shape, test_rows, rarest):
    X, y, X_test, _ = real(name)
    assert X.shape == shape
    assert X_test is None if test_rows is None else X_test.shape == (test_rows, shape[1])
    assert np.unique(y, return_counts=True)[1].min() == rarest


def test_several_labels_a_row(tmp_path):
    paths = write(tmp_path, "a", b"0,3 1:1\n 2:1\n"), write(tmp_path, "b", b"1 1:1\n")
    _, y, _, y_test = jc.read_libsvm(*paths, multilabel=True)
    assert (y.tolist(), y_test.tolist()) == ([[1, 0, 0, 1], [0, 0, 0, 0]], [[0, 1, 0, 0]])
    with pytest.raises(ValueError, match="multilabel=True"):
        jc.read_libsvm(paths[0])
    with pytest.raises(ValueError, match="one is -1"):
        jc.read_libsvm(write(tmp_path, "c", b"-1,2 1:1\n"), multilabel=True)


@pytest.mark.parametrize(
    ("n_classes", "head", "label"), [(10, b"\7", 7), (20, b"\4\x50", 4), (100, b"\4\x50", 80)]
)
def test_cifar(tmp_path, n_classes, head, label):
    planes = np.random.default_rng(0).integers(0, 256, (3, 32, 32), np.uint8)
    path = write(tmp_path, "a.bin", head + planes.tobytes())
    X, y = jc.read_cifar(path, path, n_classes=n_classes)
    assert (X.shape, y.tolist()) == ((2, 32, 32, 3), [label] * 2)
    assert X[1, 2, 5].tolist() == planes[:, 2, 5].tolist()
    with pytest.raises(ValueError, match=f"needs n_classes={10 if n_classes == 10 else 100}"):
        jc.read_cifar(path, n_classes=100 if n_classes == 10 else 10)
