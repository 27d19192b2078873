import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from casn.data.open import open_dataset
from casn.data.options import DataOptions
from casn.errors import InputError

COLUMNS = {"f": [i / 2 for i in range(12)], "label": [1, 0] * 6, "domain": ["b"] * 6 + ["a"] * 6}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("CASN_CACHE", str(tmp_path / "cache"))

    def save_and_open(columns, classes=None, **options):
        features = {"label": {"names": classes, "_type": "ClassLabel"}}
        metadata = classes and {"huggingface": json.dumps({"info": {"features": features}})}
        table = pa.table(columns, metadata=metadata)
        pq.write_table(table, tmp_path / "t.parquet", row_group_size=5)
        return open_dataset(str(tmp_path / "t.parquet"), DataOptions(**options))

    return save_and_open


def test_features_of_every_kind_keep_their_order(read):
    kinds = {
        "small.int": pa.array([3] * 12, pa.int8()),
        "flag": [True] * 12,
        "text": ["1e-1"] * 12,
        "embedding": [[i, -i] for i in range(12)],
        "grid": pa.array([[[1, 2], [3, 4]]] * 12, pa.list_(pa.list_(pa.float32(), 2))),
    }
    data = read(COLUMNS | kinds)
    assert data.x[3].tolist() == pytest.approx([1.5, 3, 1, 0.1, 3, -3, 1, 2, 3, 4])
    assert (data.y.tolist(), data.domain.tolist()) == ([1, 0] * 6, [1] * 6 + [0] * 6)


@pytest.mark.parametrize("index", [None, "sample", "domain"])
def test_pandas_index_is_no_feature(tmp_path, index):
    frame = pd.DataFrame(COLUMNS, index=np.arange(12) ** 2).astype({"domain": "category"})
    frame = frame.set_index("domain") if index == "domain" else frame.rename_axis(index)
    frame.astype({"label": float}).to_parquet(tmp_path / "t.parquet")
    data = open_dataset(str(tmp_path / "t.parquet"))
    assert (data.x.shape, data.classes, data.domains) == ((12, 1), ("0", "1"), ("a", "b"))


def test_hugging_faces_class_names_are_used_and_sorted(read):
    data = read(COLUMNS, classes=["zebra", "ant"])
    assert (data.classes, data.y.tolist()) == (("ant", "zebra"), [0, 1] * 6)


def test_hugging_faces_mark_of_an_unlabelled_row_is_no_class(read):
    with pytest.raises(InputError, match=r"in the column label.*\n  row 12: -1$"):
        read(COLUMNS | {"label": [1, 0] * 5 + [1, -1]}, classes=["zebra", "ant"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"f": [1.0] * 11 + [np.inf]}, "row 12, column f: inf"),
        ({"f": [[1, 2]] * 11 + [[1]]}, "row 12, column f: a list of length 1"),
        ({"f": [None] + [[1, 2]] * 11}, "row 1, column f: nothing"),
        ({"f": [[1, None]] + [[1, 2]] * 11}, "row 1, column f: a list of length 2, [1, None]"),
        ({"label": [None] + [0.0, 1.0] * 5 + [1.0]}, "row 1: nothing"),
        ({"label": [[0, 1]] * 12}, "label holds lists"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_cell_is_named_with_its_row(read, changes, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(COLUMNS | changes)


def test_a_duplicate_column_is_named(tmp_path):
    table = pa.table([COLUMNS["f"], *COLUMNS.values()], ["f", *COLUMNS])
    pq.write_table(table, tmp_path / "t.parquet")
    with pytest.raises(InputError, match="column f is a duplicate"):
        open_dataset(str(tmp_path / "t.parquet"))


def test_half_a_file_is_refused(read, tmp_path):
    read(COLUMNS)
    path = tmp_path / "t.parquet"
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="is not a whole Parquet file"):
        open_dataset(str(path))


def image_columns(root, cell):
    files = sorted(root.glob("*/*/*"))
    return {
        "image": [cell(file) for file in files],
        "label": [file.parts[-2] for file in files],
        "domain": [file.parts[-3] for file in files],
    }


@pytest.mark.parametrize(
    "cell",
    [
        lambda file: file.read_bytes(),
        lambda file: {"bytes": file.read_bytes(), "path": file.name},
        lambda file: {"bytes": None, "path": "/".join(file.parts[-4:])},
        str,
    ],
    ids=["bytes", "struct", "struct with a path", "absolute path"],
)
def test_a_table_of_images_is_the_same_data_as_their_folder(read, image_root, cell):
    data, folder = read(image_columns(image_root, cell)), open_dataset(str(image_root))
    assert data.fingerprint() == folder.fingerprint()
    assert [f.read_bytes() for f in data.files] == [f.read_bytes() for f in folder.files]


def test_an_unpacked_image_that_was_damaged_is_written_again(read, image_root):
    columns = image_columns(image_root, lambda file: file.read_bytes())
    first = read(columns)
    first.files[0].write_bytes(b"torn")
    assert read(columns).fingerprint() == first.fingerprint()


def test_damaged_bytes_are_named_by_their_row(read, image_root):
    columns = image_columns(image_root, lambda f: {"bytes": f.read_bytes(), "path": f.name})
    columns["image"][1]["bytes"], columns["image"][7] = b"lost", None
    assert read(columns, skip_damaged=True).skipped == ("row 2: 1.png", "row 8")


def test_unpacking_into_an_unwritable_cache_names_the_fix(read, image_root, tmp_path):
    (tmp_path / "cache").write_text("a file in the folder's place")
    with pytest.raises(InputError, match="Set CASN_CACHE"):
        read(image_columns(image_root, lambda file: file.read_bytes()))


def test_a_column_of_numbers_is_no_image_column(read):
    with pytest.raises(InputError, match="row 1: the column f holds neither a path nor"):
        read(COLUMNS, image_column="f")
