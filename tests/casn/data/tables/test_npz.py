import re

import numpy as np
import pytest

from casn.data.open import open_dataset
from casn.errors import InputError

X = np.arange(24.0).reshape(12, 2)
Y = np.array(["dog", "cat", "cat"] * 4)
DOMAIN = np.array(["sketch", "art"] * 6)


@pytest.fixture
def read(tmp_path):
    """Saves and opens a table in which some arrays are replaced, or left out by None."""

    def save_and_open(name="table.npz", save=np.savez, **changes):
        arrays = {"x": X, "y": Y, "domain": DOMAIN} | changes
        save(tmp_path / name, **{k: v for k, v in arrays.items() if v is not None})
        return open_dataset(str(tmp_path / name))

    return save_and_open


def with_entry(array, index, value):
    array = array.astype(float)
    array[index] = value
    return array


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.uint8])
def test_a_table_keeps_its_order_and_sorts_its_names(read, dtype):
    data = read(x=X.astype(dtype))
    assert (data.name, data.domains, data.classes) == ("table", ("art", "sketch"), ("cat", "dog"))
    assert (data.x.dtype, data.y.dtype) == (np.float32, np.int64)
    assert data.x.tolist() == X.tolist()
    assert data.y.tolist() == [1, 0, 0] * 4
    assert data.domain.tolist() == [1, 0] * 6


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        ([10, 2, 2] * 4, ("2", "10")),
        ([1.0, -1.0, -1.0] * 4, ("-1", "1")),
        ([[7], [3], [3]] * 4, ("3", "7")),
        ([True, False, False] * 4, ("False", "True")),
        (["élan".encode(), b"cat", b"cat"] * 4, ("cat", "élan")),
    ],
    ids=["integers", "floats", "column", "booleans", "bytes"],
)
def test_labels_of_any_kind(read, y, classes):
    data = read(y=y)
    assert (data.classes, data.y.tolist()) == (classes, [1, 0, 0] * 4)


def test_numbered_domains_are_sorted_by_name_as_folders_are(read):
    data = read(domain=[5, 15] * 6)
    assert (data.domains, data.domain.tolist()) == (("15", "5"), [1, 0] * 6)


def test_a_domain_that_lacks_a_class_shifts_no_other_and_is_reported(read, caplog):
    data = read(y=["ant", "bee", "cat", "cat"] * 3)
    assert data.y.tolist() == [0, 1, 2, 2] * 3
    assert "the domain art has no examples of ant." in caplog.text
    assert "the domain sketch has no examples of bee." in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": None, "label": Y}, "has no array y. "),
        ({"x": X[:, 0]}, "x must hold numbers in the shape (examples, features)"),
        ({"x": X[:0]}, "0 rows"),
        ({"x": X[:, :0]}, "holds float64 in the shape (12, 0)"),
        ({"x": X.astype("U4")}, "but holds <U4"),
        ({"x": X * 1j}, "but holds complex128"),
        ({"x": with_entry(X, (3, 1), np.nan)}, "x[3, 1]"),
        ({"x": with_entry(X, (5, 0), 1e39)}, "x[5, 0]"),
        ({"y": Y[:11]}, "y must have one entry for each of x's 12 rows, but has the shape (11,)"),
        ({"y": np.eye(12, 3)}, "but has the shape (12, 3)"),
        ({"y": with_entry(X[:, 0], 2, 0.5)}, "y[2] is 0.5. Use names or whole numbers."),
        ({"domain": with_entry(X[:, 0], 4, np.inf)}, "domain[4] is inf"),
        ({"y": Y.astype(object)}, "Python objects are never unpickled"),
        ({"y": ["cat"] * 12}, "needs at least two classes, but has only cat"),
        ({"domain": ["art"] * 12}, "needs at least two domains, but has only art"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_table_is_refused_by_name(read, changes, message):
    with pytest.raises(InputError, match=rf"(?s)table\.npz.*{re.escape(message)}"):
        read(**changes)


def test_five_examples_are_enough_for_a_domain(read):
    assert np.bincount(read(domain=["a"] * 7 + ["b"] * 5).domain).tolist() == [7, 5]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-30], "is not a whole .npz file"),
        (lambda content: content.replace(X.tobytes(), bytes(X.nbytes)), "x cannot be read"),
    ],
    ids=["truncated", "overwritten"],
)
def test_a_damaged_file_is_refused(read, tmp_path, damage, message):
    read()
    path = tmp_path / "table.npz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        open_dataset(str(path))


def test_the_fingerprint_follows_the_content_and_not_the_file(read):
    original = read().fingerprint()
    moved = read("other.npz", np.savez_compressed, x=np.asfortranarray(X, np.float16), extra=X)
    assert moved.fingerprint() == original
    changed = [
        read(x=with_entry(X, (11, 1), 0)),
        read(y=Y[::-1]),
        read(y=np.strings.upper(Y)),
        read(domain=DOMAIN[::-1]),
        read(domain=np.strings.upper(DOMAIN)),
    ]
    assert len({original, *(data.fingerprint() for data in changed)}) == 6
