import re
import shutil

import pytest

from casn.data.images.folder import read_list
from casn.data.open import open_dataset
from casn.data.options import DataOptions
from casn.data.problems import Findings
from casn.errors import InputError

GIVEN = DataOptions(splits="given")


def write_lists(root, lists):
    for name, lines in lists.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("".join(f"{line}\n" for line in lines))


@pytest.fixture
def clef(write_images, tmp_path):
    """Flat domain folders, whose labels are only in lists."""
    root = write_images(tmp_path / "clef", [f"{d}/{n}.png" for d in "cip" for n in range(6)])
    lists = {f"list/{d}List.txt": [f"{d}/{n}.png {n % 2}" for n in range(6)] for d in "cip"}
    write_lists(root, lists | {"README.txt": ["Three domains.", "See c/0.png", "and cite us."]})
    return root


def pet_lines(domain, numbers):
    return [f"{domain}/{c}/{n}.png {y}" for y, c in enumerate(("cat", "dog")) for n in numbers]


def test_flat_folders_get_their_labels_from_lists(clef, caplog):
    data = open_dataset(str(clef))
    assert (data.domains, data.classes, caplog.messages) == (("c", "i", "p"), ("0", "1"), [])
    assert data.files == tuple(clef / f"{d}/{n}.png" for d in "cip" for n in (0, 2, 4, 1, 3, 5))
    assert data.y.tolist() == [0, 0, 0, 1, 1, 1] * 3
    assert open_dataset(str(clef / "list")).fingerprint() == data.fingerprint()


def test_a_list_brings_its_neighbours_only_if_it_has_one_domain(clef):
    findings = Findings()
    assert len(read_list(clef / "list/pList.txt", DataOptions(), findings).y) == 18
    assert findings.warnings[0].cases == ["cList.txt", "iList.txt", "pList.txt"]
    write_lists(clef, {"list/two.txt": ["c/0.png a", "c/1.png b", "p/0.png a"]})
    data = read_list(clef / "list/two.txt", DataOptions(), Findings())
    assert (data.name, data.domains, data.y.tolist()) == ("two", ("c", "p"), [0, 1, 0])


@pytest.mark.parametrize(
    ("images", "lists"),
    [
        ("images/{d}{n}.png", ("{d}.txt", "images/{d}{n}.png")),
        ("images/{d}/{n}.png", ("splits/{d}.txt", "{d}/{n}.png")),
        ("{d}/{n}.png", ("{d}/image_list.txt", "{n}.png")),
        ("{d}/{n}.png", ("lists/{d}.txt", "{n}.png")),
        ("{d}/images/{n}.png", ("all.txt", "./{d}/images/{n}.png")),
        ("{d}/{n}.png", ("lists/all.txt", "{root}/{d}/{n}.png")),
    ],
)
def test_the_domain_is_the_folder_or_else_the_lists_name(write_images, tmp_path, images, lists):
    keys = [{"d": d, "n": n, "root": tmp_path} for d in ("art", "photo") for n in range(2)]
    write_images(tmp_path, [images.format(**key) for key in keys])
    lines = {}
    for key in keys:
        lines.setdefault(lists[0].format(**key), []).append(f"{lists[1]} {{n}}".format(**key))
    write_lists(tmp_path, lines)
    data = open_dataset(str(tmp_path))
    assert (data.domains, data.domain.tolist()) == (("art", "photo"), [0, 0, 1, 1])
    assert data.files == tuple(tmp_path / images.format(**key) for key in keys)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_list_is_read_as_people_write_it(write_images, tmp_path, encoding):
    paths = ["a/my café 1.png", "a/x.png 2.PNG", "b/0.png", "b/it's.png"]
    lines = ["a\\my café 1.png hot dog ", "", "# b", "a/x.png 2.PNG\ttea", '"b/0.png","hot dog"']
    text = "\r\n".join([*lines, "  b/it's.png   tea"])
    (write_images(tmp_path, paths) / "all.txt").write_bytes(text.encode(encoding))
    data = open_dataset(str(tmp_path))
    assert (list(data.places), data.classes) == (paths, ("hot dog", "tea"))
    assert data.y.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("c/0.png 0 17", "one label. Mend or remove each.\n  line 7: c/0.png 0 17"),
        ("c/0 0", "line 7: c/0 0"),
        ("c/0.png", "cList.txt, line 7 has no label"),
        ("c/0.png 1", "line 7: c/0.png is 1 in c, and earlier 0 in c"),
        ("c/9.png 1", "c/9.png (no such file)"),
    ],
)
def test_a_bad_line_is_named(clef, line, message):
    with (clef / "list/cList.txt").open("a") as file:
        file.write(line)
    with pytest.raises(InputError, match=re.escape(message)):
        open_dataset(str(clef))


def test_paths_of_another_machine_are_named(clef):
    write_lists(clef, {"list/cList.txt": ["/elsewhere/c/0.png 0"]})
    with pytest.raises(InputError, match=r"not there, such as /elsewhere/c/0\.png"):
        open_dataset(str(clef))


def test_images_that_no_list_names_are_counted(clef, write_images, caplog):
    assert len(open_dataset(str(write_images(clef, ["c/6.png"]))).y) == 18
    assert "1 image in no list left out.\n  c/6.png" in caplog.text


def test_lists_give_labels_and_splits_at_once(clef):
    shutil.rmtree(clef / "list")
    for name, numbers in {"train": (0, 1, 2, 3), "val": (4,), "test": (5,)}.items():
        write_lists(clef, {f"{name}.txt": [f"{d}/{n}.png {n % 2}" for d in "cip" for n in numbers]})
    assert open_dataset(str(clef), GIVEN).split.tolist() == [0, 0, 1, 0, 0, 2] * 3
    assert open_dataset(str(clef), DataOptions(splits="random")).split is None


def test_lists_beside_class_folders_give_the_splits_if_they_are_sound(image_root, caplog):
    before = open_dataset(str(image_root)).fingerprint()
    for domain, test in (("art", [2]), ("photo", [0])):
        lists = {"train": pet_lines(domain, [1]), "test": pet_lines(domain, test)}
        write_lists(image_root, {f"{domain}_{name}.txt": lines for name, lines in lists.items()})
    write_lists(image_root, {"art_val.txt": pet_lines("art", [0, 9])})
    data = open_dataset(str(image_root), GIVEN)
    assert data.split.tolist() == [1, 0, 2] * 2 + [2, 0] * 2
    assert [note.split()[0] for note in data.notes] == ["2", "2"]  # Absent, and in no list.
    assert "art_val.txt, line 2" in caplog.text
    write_lists(image_root, {"photo_val.txt": ["gone/0.png 1"]})
    pooled = open_dataset(str(image_root))
    assert (pooled.fingerprint(), "data.splits" in pooled.notes[0]) == (before, True)


def test_a_test_list_of_the_whole_domain_takes_nothing_from_training(image_root, tmp_path):
    root = shutil.copytree(image_root, tmp_path / "pacs/images").parent
    for domain in ("art", "photo"):
        for name, numbers in {"train": [0, 2], "crossval": [1], "test": [0, 1, 2]}.items():
            write_lists(root, {f"splits/{domain}_{name}_kfold.txt": pet_lines(domain, numbers)})
    splits = open_dataset(str(root), GIVEN).splits(["art"], ["photo"], 0)
    assert splits.train["art"].tolist() == [0, 2, 3, 5]
    assert splits.validation["art"].tolist() == [1, 4]
    assert splits.test["photo"].tolist() == [6, 7, 8, 9, 10, 11]


@pytest.mark.parametrize(
    ("name", "message"),
    [("art_test.txt", "art/cat/0.png (train and test)"), ("mini/art_train.txt", "are versions")],
)
def test_lists_that_contradict_each_other_are_refused_if_given(image_root, name, message):
    write_lists(image_root, {"art_train.txt": pet_lines("art", [0, 1]), name: ["art/cat/0.png"]})
    assert len(open_dataset(str(image_root)).y) == 12
    with pytest.raises(InputError, match=re.escape(message)):
        open_dataset(str(image_root), GIVEN)


def test_labels_that_disagree_with_the_folders_are_named(image_root, caplog):
    write_lists(image_root, {"art.txt": ["art/cat/0.png 0", "art/dog/0.png 0"]})
    assert open_dataset(str(image_root)).classes == ("cat", "dog")
    assert "art.txt, line 2: 0 is dog, and earlier cat" in caplog.text


def test_a_list_is_a_data_set_for_the_commands(cli, clef, tmp_path):
    one = clef / "list/pList.txt"
    assert "18 images, 3 domains, 2 classes" in cli("data", "check", one).out
    assert cli("init", one, "--output", tmp_path / "clef.yaml").status == 0
    assert cli("sweep", tmp_path / "clef.yaml", "--dry-run").status == 0
