import pytest

from casn.data.open import open_dataset
from casn.data.options import DataOptions
from casn.errors import InputError

GIVEN = DataOptions(splits="given")
CLASSES = [(domain, label) for domain in "ab" for label in ("cat", "dog")]


def test_subfolders_of_a_class_are_read_in_torchvisions_order(write_images, tmp_path, caplog):
    names = ["0.png", "z.png", "a/1.png", "a-b/0.png", "a/b/0.png"]
    paths = [f"{domain}/{label}/{name}" for domain, label in CLASSES for name in names]
    data = open_dataset(str(write_images(tmp_path, paths)))
    assert (list(data.places), data.classes, caplog.messages) == (paths, ("cat", "dog"), [])
    assert data.y.tolist() == ([0] * 5 + [1] * 5) * 2


def test_classes_of_only_subfolders_are_read_and_the_reading_is_stated(
    write_images, tmp_path, caplog
):
    paths = [f"{domain}/{label}/clip{i}/0.png" for domain, label in CLASSES for i in range(3)]
    assert open_dataset(str(write_images(tmp_path, paths))).y.tolist() == [0, 0, 0, 1, 1, 1] * 2
    assert "with the domains a, b and the classes cat, dog" in caplog.text


@pytest.mark.parametrize("layout", ["{d}/{s}/{c}", "{s}/{d}/{c}", "{d}/{c}/{s}", "x/{s}/{d}/{c}/y"])
def test_split_folders_are_kept_unless_random_ones_are_asked_for(
    write_images, tmp_path, caplog, layout
):
    splits = {"Train": 0, "crossval": 1, "test": 2}
    paths = [f"{layout.format(d=d, c=c, s=s)}/{splits[s]}.png" for d, c in CLASSES for s in splits]
    root = str(write_images(tmp_path, paths))
    given = open_dataset(root)
    assert (list(given.places), given.split.tolist()) == (paths, [0, 1, 2] * 4)
    assert (given.domains, given.classes) == (("a", "b"), ("cat", "dog"))
    assert (given.notes, caplog.messages) == ((), [])
    pooled = open_dataset(root, DataOptions(splits="random"))
    assert (pooled.split, pooled.files) == (None, given.files)
    assert "data.splits" in pooled.notes[0]


def test_full_is_train_only_without_the_folders_that_it_repeats(write_images, tmp_path):
    paths = ["a/train/x/0.png", "a/crossval/y/1.png", "a/full/x/0.png", "a/full/y/1.png"]
    paths += ["b/full/x/0.png", "b/test/y/1.png", "c/x/0.png"]
    data = open_dataset(str(write_images(tmp_path, paths)), GIVEN)
    assert data.split.tolist() == [0, 1, 0, 2, 0]
    assert "splits for c" in data.notes[0]


def test_given_splits_need_some(image_root):
    assert open_dataset(str(image_root)).notes == ()
    with pytest.raises(InputError, match="has no train, val and test folders or lists"):
        open_dataset(str(image_root), GIVEN)
