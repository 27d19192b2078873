import re
import shutil

import pytest

from casn.data.folder import read_folder
from casn.data.sources import open_dataset
from casn.errors import InputError


def test_images_are_ordered_by_domain_then_class_then_file_name(write_images, tmp_path):
    paths = [
        "Sketch/dog/1.bmp",
        "art/cat/10.png",
        "art/cat/2.JPG",
        "art/cat-like/1.png",
        "art/dog/1.png",
        "art 2/cat/1.webp",
    ]
    root = write_images(tmp_path / "pets", reversed(paths))
    data = read_folder(root)
    assert data.files == tuple(root / path for path in paths)
    assert (data.name, data.domains) == ("pets", ("Sketch", "art", "art 2"))
    assert data.classes == ("cat", "cat-like", "dog")
    assert data.domain.tolist() == [0, 1, 1, 1, 1, 2]
    assert data.y.tolist() == [2, 0, 0, 1, 2, 0]


def test_a_domain_that_lacks_a_class_shifts_no_other(write_images, image_root, caplog):
    write_images(image_root, ["photo/ant/0.png"])
    data = open_dataset(str(image_root))
    assert data.classes == ("ant", "cat", "dog")
    assert data.y.tolist() == [1, 1, 1, 2, 2, 2, 0, 1, 1, 1, 2, 2, 2]
    assert caplog.messages == [f"{image_root}: the domain art has no examples of ant."]


def test_clutter_is_ignored(image_root):
    before = read_folder(image_root).files
    for path in [
        "overview.png",
        "art/notes.txt",
        "art/cat/._0.png",
        "art/cat/Thumbs.db",
        "art/.ipynb_checkpoints/0.png",
        "__MACOSX/art/cat/0.png",
        "splits/art_train.txt",
    ]:
        (image_root / path).parent.mkdir(parents=True, exist_ok=True)
        (image_root / path).touch()
    assert read_folder(image_root).files == before


def test_a_linked_domain_has_the_links_name(image_root):
    (image_root / "sketch").symlink_to(image_root / "art")
    data = read_folder(image_root)
    assert (data.domains, len(data.files)) == (("art", "photo", "sketch"), 18)


def test_composed_and_decomposed_accents_are_one_name(write_images, tmp_path):
    write_images(tmp_path, ["cafe\u0301/e\u0301lan/0.png", "photo/\xe9lan/0.png"])
    data = read_folder(tmp_path)
    assert (data.domains, data.classes) == (("caf\xe9", "photo"), ("\xe9lan",))


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ([], "holds no images in class folders"),
        (["0.png"], "holds no images in class folders"),
        (["cat/0.png"], "cat/0.png is in no class folder"),
        (["art/train/cat/0.png"], "art/train/cat/0.png lies too deep"),
        (["art/Cat/0.png", "photo/cat/0.png"], "has the classes 'Cat' and 'cat'"),
        (["a/hot dog/0.png", "b/hot_dog/0.png"], "has the classes 'hot dog' and 'hot_dog'"),
        (["art/cat/0.png", "art/dog/0.png"], "needs at least two domains, but has only art"),
        (["art/cat/0.png", "photo/dog/0.png"], "too few to split"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_folder_is_refused_by_name(write_images, tmp_path, paths, message):
    with pytest.raises(InputError, match=f"{re.escape(str(tmp_path))}.*{re.escape(message)}"):
        open_dataset(str(write_images(tmp_path, paths)))


def test_a_file_that_is_no_image_is_named(image_root):
    (image_root / "photo/dog/1.png").write_text("<html>Not found</html>")
    with pytest.raises(InputError, match=r"photo/dog/1\.png cannot be read .*\(unknown format\)"):
        read_folder(image_root)


def test_a_broken_link_is_named(image_root):
    (image_root / "art/cat/9.png").symlink_to(image_root / "gone.png")
    with pytest.raises(InputError, match=r"art/cat/9\.png cannot be read"):
        read_folder(image_root)


def test_a_copy_elsewhere_has_the_same_fingerprint(image_root, tmp_path):
    copy = shutil.copytree(image_root, tmp_path / "elsewhere", copy_function=shutil.copyfile)
    (copy / "art/cat/2.png").rename(copy / "art/cat/last.png")
    assert read_folder(copy).fingerprint() == read_folder(image_root).fingerprint()


@pytest.mark.parametrize(
    ("change", "source", "target"),
    [
        (shutil.copyfile, "art/cat/0.png", "art/cat/1.png"),
        (shutil.move, "art/cat/0.png", "art/cat/9.png"),
        (shutil.move, "art/cat/2.png", "art/dog/-1.png"),
        (shutil.move, "photo", "sketch"),
    ],
    ids=["content", "order", "label", "domain name"],
)
def test_the_fingerprint_follows(image_root, change, source, target):
    before = read_folder(image_root).fingerprint()
    change(image_root / source, image_root / target)
    assert read_folder(image_root).fingerprint() != before


def test_a_domain_folder_without_readable_images_is_reported(write_images, image_root, caplog):
    write_images(image_root, [f"cartoon/{c}/{i}.gif" for c in ("cat", "dog") for i in range(3)])
    data = open_dataset(str(image_root))
    assert data.domains == ("art", "photo")
    assert "cartoon is no domain" in caplog.text
