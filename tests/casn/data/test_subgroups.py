import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from casn.data.open import open_dataset
from casn.data.options import DataOptions
from casn.errors import InputError
from tune.train import train_once

ROWS = np.arange(130)
PLACES = np.where(ROWS < 10, "air", np.where(ROWS % 4 < 2, "water", "land"))
"""Only the small domain a has air."""


@pytest.fixture
def birds(tmp_path):
    def save(name="birds.csv", **columns):
        frame = pd.DataFrame(
            {
                "size": ROWS**2 / 7,
                "label": np.array(["duck", "wren"])[ROWS % 2],
                "domain": np.repeat(["a", "b", "c"], [10, 60, 60]),
                "Place": PLACES,
            }
            | columns
        )
        path = tmp_path / name
        if path.suffix == ".npz":
            arrays = {key: np.array(frame[key].tolist()) for key in frame}
            np.savez(path, x=frame[["size"]].to_numpy(), y=arrays.pop("label"), **arrays)
        else:
            (frame.to_csv if path.suffix == ".csv" else frame.to_parquet)(path, index=False)
        return str(path)

    return save


def read(path, **options):
    return open_dataset(path, DataOptions(**{"subgroup_column": "Place"} | options))


def places(data):
    return [data.subgroups[number] for number in data.subgroup]


@pytest.mark.parametrize("name", ["birds.csv", "birds.parquet", "birds.npz"])
def test_the_column_is_no_feature_and_follows_its_rows(birds, name):
    data = read(birds(name))
    assert (places(data), data.x.shape) == (PLACES.tolist(), (130, 1))
    data = read(birds(name), min_domain_size=11, positive=("duck",))
    assert (places(data), data.subgroups) == (PLACES[10:].tolist(), ("land", "water"))
    assert data.names(np.array([0, 119])).tolist() == [11, 130]


def test_texts_and_images_keep_it_when_they_are_embedded(birds, tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "bird.png")
    path = birds(file=["lost.png"] + ["bird.png"] * 129)
    texts = read(path, text_column="file").with_features(np.zeros((130, 2)))
    images = read(path, image_column="file", skip_damaged=True).with_features(np.zeros((129, 2)))
    assert (places(texts), places(images)) == (PLACES.tolist(), PLACES[1:].tolist())


def test_it_is_part_of_the_fingerprint_only_when_it_is_set(birds):
    def both(values):
        path = birds(Place=values)
        ignored = read(path, subgroup_column=None, ignore_columns=("place",))
        return read(path).fingerprint(), ignored.fingerprint()

    (one, one_ignored), (other, other_ignored) = both(PLACES), both(PLACES[::-1])
    assert one != other != one_ignored == other_ignored


def test_gaps_are_one_subgroup_and_so_are_spellings(birds, caplog):
    data = read(birds(Place=["", "NA", "?", "land", " LAND", *PLACES[5:]]), missing=("?",))
    assert places(data)[:5] == ["(missing)"] * 3 + ["land"] * 2
    assert "3 rows without a Place" in caplog.text
    assert "(missing) has 1 example of wren in a" in caplog.text
    assert "in b" not in caplog.text


@pytest.mark.parametrize(
    ("name", "values", "options", "message"),
    [
        ("t.csv", PLACES, {"subgroup_column": "plaec"}, "Did you mean Place.*subgroup_column"),
        ("t.csv", PLACES, {"subgroup_column": "label"}, "label_column` and `data.subgroup_column"),
        ("t.csv", PLACES, {"subgroup_column": "domain"}, "must name different columns"),
        ("t.csv", PLACES, {"group_column": "place"}, "must name different columns"),
        ("t.csv", ROWS / 3, {}, "130 subgroups .* for 130 examples"),
        ("t.csv", "land", {}, r"1 subgroup \(land\)"),
        ("t.npz", PLACES, {"subgroup_column": "plaec"}, "no array plaec.* has x, y, .*Place"),
        ("t.npz", PLACES, {"subgroup_column": "y"}, "beside x, y and domain"),
    ],
)
def test_a_column_that_cannot_divide_the_classes_is_refused(birds, name, values, options, message):
    with pytest.raises(InputError, match=message):
        read(birds(name, Place=values), **options)


def test_the_check_counts_each_subgroup(birds, cli):
    command = "data", "check", birds(), "--subgroup-column", "place"
    text = " ".join(cli(*command).out.split())
    assert "By subgroup: class air land water total duck 5 30 30 65" in text
    assert "Place subgroup" in text
    assert json.loads(cli(*command, "--json").out)["subgroups"]["air"] == {"duck": 5, "wren": 5}


def test_a_model_predicts_without_the_column(birds, cli, small, tmp_path):
    spec = small(dataset=birds(), data={"subgroup_column": "place"}, metric="worst_group")
    train_once(spec, ["c"], "erm", 0, tmp_path / "m.pt")
    (tmp_path / "new.csv").write_text("size\n1.5\n900\n")
    result = cli("predict", tmp_path / "m.pt", tmp_path / "new.csv")
    assert (result.status, len(result.out.splitlines())) == (0, 3)
