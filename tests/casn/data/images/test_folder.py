import os
import random
import re
import shutil

import pytest
from PIL import Image

from casn.data.images import folder
from casn.data.open import open_dataset
from casn.data.options import DataOptions
from casn.data.problems import Findings
from casn.errors import InputError


def read_folder(root, **options):
    """Without the checks on sizes, so that a few images will do."""
    findings = Findings()
    data = folder.read_folder(root, DataOptions(**options), findings)
    findings.deliver()
    return data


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
    (image_root / "photo/ant").mkdir()
    Image.new("L", (4, 4)).save(image_root / "photo/ant/0.png")
    data = open_dataset(str(image_root))
    assert data.classes == ("ant", "cat", "dog")
    assert data.y.tolist() == [1, 1, 1, 2, 2, 2, 0, 1, 1, 1, 2, 2, 2]
    assert caplog.messages == [f"{image_root}: the domain art has no examples of ant."]


@pytest.mark.parametrize("spelling", ["Dog", "dog ", "d_og"])
def test_spellings_of_a_class_are_one_class(image_root, spelling):
    (image_root / "photo/dog").rename(image_root / "photo" / spelling)
    (image_root / "photo" / spelling / "0.png").unlink()
    data = open_dataset(str(image_root))
    assert data.counts() == {"art": {"cat": 3, "dog": 3}, "photo": {"cat": 3, "dog": 2}}
    assert repr(spelling) in data.notes[0]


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
        (["cat/0.png"], "If this is a domain, give its parent.\n  cat/0.png"),
        (["a/cat/0.png", "a/1.png"], "1 image in no class folder"),
        (["a/cat/0.png", "b/old/cat/0.png"], "out of it.\n  b/old/cat/0.png"),
        (["a/x/0.png", "b/train/x/0.png", "b/val/x/0.png", "b/x/0.png"], "\n  b/train/x/0.png"),
        (["PACS/a/cat/0.png", "VLCS/b/cat/0.png"], "several data sets, give one of them"),
        (["train/a/cat/0.png", "val/a/0.png"], "remove those.\n  val/a/0.png"),
        (["a/train/cat/0.png", "a/test/cat/0.png"], "test, train seem to be one domain's splits"),
        (["full/cat/0.png", "train/cat/0.png"], "full, train seem to be one domain's splits"),
        (["a/" * 9 + "0.png"], "0.png lies too deep"),
        (["art/cat/0.png", "art/dog/0.png"], "needs at least two domains, but has only art"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_folder_is_refused_by_name(write_images, tmp_path, paths, message):
    with pytest.raises(InputError, match=f"(?s){re.escape(str(tmp_path))}.*{re.escape(message)}"):
        open_dataset(str(write_images(tmp_path, paths)))


def test_domains_too_small_to_split_draw_a_warning(write_images, tmp_path, caplog):
    open_dataset(str(write_images(tmp_path, ["art/cat/0.png", "photo/dog/0.png"])))
    assert "the domain art has 1 example\n  the domain photo" in caplog.text


def test_a_file_that_is_no_image_is_named(image_root):
    (image_root / "photo/dog/1.png").write_text("<html>Not found</html>")
    with pytest.raises(InputError, match=r"photo/dog/1\.png \(unknown format\)"):
        read_folder(image_root)


def test_a_broken_link_is_named(image_root):
    (image_root / "art/cat/9.png").symlink_to(image_root / "gone.png")
    with pytest.raises(InputError, match=r"art/cat/9\.png \(broken link\)"):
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
    assert "6 images left out" in caplog.text


def test_the_released_fingerprint_is_kept(tmp_path):
    for i, path in enumerate(["b/x/1.pgm", "a/y/2.pgm", "a/x/10.pgm", "a/x/9.pgm"]):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(b"P5 1 1 255 " + bytes([i]))
    assert read_folder(tmp_path).fingerprint() == "3d296401ec590c3c5207"


@pytest.mark.parametrize("wrappers", ["PACS", "images", "pacs 2/images"])
def test_wrapping_folders_change_nothing(image_root, tmp_path, caplog, wrappers):
    inner = shutil.copytree(image_root, tmp_path / "outer" / wrappers)
    for path in [inner.parent / "splits/art_train.txt", tmp_path / "outer/__MACOSX/a/b/c/0.png"]:
        path.parent.mkdir(parents=True)
        path.touch()
    data = open_dataset(str(tmp_path / "outer"))
    assert data.fingerprint() == read_folder(image_root).fingerprint()
    assert (data.name, data.files[0], caplog.messages) == ("outer", inner / "art/cat/0.png", [])


@pytest.mark.parametrize(
    "splits",
    [
        {"train": [2], "crossval": [0], "test": [1], "full": [0, 2]},
        {"train": [2], "crossval": [0], "test": [1], "full": [0, 1, 2]},
        {"test": [1], "full": [0, 2]},
        {"Train": [0, 2], "val": [1]},
        {"images": [0, 1, 2]},
    ],
    ids=lambda splits: "+".join(splits),
)
def test_a_domains_splits_are_pooled_with_no_image_twice(image_root, tmp_path, splits):
    for source in image_root.glob("*/*/*"):
        for split in (name for name, numbers in splits.items() if int(source.stem) in numbers):
            target = tmp_path / "vlcs" / source.parts[-3] / split / source.parts[-2] / source.name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    assert read_folder(tmp_path / "vlcs").fingerprint() == read_folder(image_root).fingerprint()


def test_a_full_folder_that_is_no_plain_repeat_is_named(write_images, tmp_path, caplog):
    paths = ["a/train/x/0.png", "a/test/x/9.png", "a/full/x/0.png", "a/full/x/1.png", "b/x/0.png"]
    with pytest.raises(InputError, match="a repeat of train, but has 2 images against 1"):
        read_folder(write_images(tmp_path, paths))
    data = read_folder(write_images(tmp_path, ["a/crossval/x/1.png", "a/crossval/x/2.png"]))
    assert data.domain.tolist() == [0, 0, 0, 0, 1]
    assert "a repeat of crossval and train, but has 2 images against 3" in caplog.text


def test_a_class_may_be_named_train(write_images, tmp_path):
    data = read_folder(write_images(tmp_path, ["a/train/0.png", "b/train/0.png", "b/bus/0.png"]))
    assert (data.classes, data.y.tolist()) == (("bus", "train"), [1, 0, 1])


def test_domains_named_as_splits_draw_a_warning(write_images, tmp_path, caplog):
    data = read_folder(write_images(tmp_path, ["train/x/0.png", "test/x/0.png"]))
    assert data.domains == ("test", "train")
    assert "seem to be one domain's splits, but are read as domains" in caplog.text


@pytest.mark.parametrize(
    ("link", "target", "message"),
    [
        ("art/cat/up", "..", "art/cat/up (a link that loops back to"),
        ("all", "..", "all (a link that loops back to"),
        ("sketch", "/unmounted/sketch", "sketch (a broken link to /unmounted/sketch)"),
        ("art/self", "self", "art/self (a broken link to self)"),
        ("art/cat/9.png", "9.png", "art/cat/9.png (Too many levels"),
    ],
)
def test_a_link_that_leads_nowhere_is_named(image_root, link, target, message):
    (image_root / link).symlink_to(target)
    with pytest.raises(InputError, match=re.escape(message)):
        read_folder(image_root)


def test_a_broken_link_to_a_note_is_only_a_warning(image_root, caplog):
    (image_root / "README.md").symlink_to("gone.md")
    assert len(read_folder(image_root).files) == 12
    assert "README.md (a broken link to gone.md)" in caplog.text


def test_a_folder_name_in_another_encoding_is_named(image_root):
    (image_root / "art").rename(image_root / os.fsdecode(b"caf\xe9"))
    with pytest.raises(InputError, match=r"caf\\udce9' is not UTF-8"):
        read_folder(image_root)


@pytest.mark.parametrize("seed", range(5))
def test_no_mix_of_clutter_changes_the_data(image_root, seed):
    rng, before = random.Random(seed), read_folder(image_root).fingerprint()
    clutter = [".DS_Store", "Thumbs.db", "._0.png", "__MACOSX/0.png", "read me.txt", "empty/"]
    clutter += [".ipynb_checkpoints/0-checkpoint.png", "@eaDir/0.png/thumb.jpg", "notes/é.txt"]
    for place in [image_root, *image_root.glob("*"), *image_root.glob("*/*")]:
        for name in rng.sample(clutter, 4):
            (place / name).parent.mkdir(parents=True, exist_ok=True)
            (place / name).mkdir() if name.endswith("/") else (place / name).touch()
    assert open_dataset(str(image_root)).fingerprint() == before
