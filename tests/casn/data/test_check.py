import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest


def test_counts_by_domain_and_class(cli, image_root):
    (image_root / "art/dog/0.png").unlink()
    result = cli("data", "check", image_root)
    assert (result.status, result.err) == (0, "")
    assert result.out == (
        "pets: 11 images, 2 domains, 2 classes\n\n"
        "class  art  photo  total\n"
        "cat      3      3      6\n"
        "dog      2      3      5\n"
        "total    5      6     11\n\n"
        "Usable.\n"
    )


def test_all_problems_are_reported_in_one_pass(cli, image_root):
    (image_root / "art/cat/0.png").write_text("lost")
    (image_root / "art/cat/1.png").rename(image_root / "art/1.png")
    (image_root / "photo/dog").rename(image_root / "photo/Dog")
    (image_root / "sketch").symlink_to("gone")
    result = cli("data", "check", image_root)
    assert (result.status, result.out.splitlines()[-1]) == (2, "Not usable: 3 problems.")
    for part in [
        "sketch (a broken link to gone)",
        "\n  art/1.png\n",
        "(--skip-damaged).\n  art/cat/0.png (unknown format)",
        "the domain art has 4 examples",
    ]:
        assert part in result.err


def test_only_duplicates_across_domains_are_reported(cli, image_root):
    shutil.copyfile(image_root / "art/cat/0.png", image_root / "photo/dog/copy.png")
    shutil.copyfile(image_root / "art/cat/1.png", image_root / "art/cat/copy.png")
    (image_root / "art/dog/lost.png").touch()
    result = cli("data", "check", image_root, "--json", "--skip-damaged")
    report = json.loads(result.out)
    assert (result.status, report["usable"], report["problems"]) == (0, True, [])
    assert report["counts"] == {"art": {"cat": 4, "dog": 3}, "photo": {"cat": 3, "dog": 4}}
    assert report["skipped"] == ["art/dog/lost.png"]
    assert report["duplicates"] == [
        [
            {"example": "art/cat/0.png", "domain": "art", "class": "cat"},
            {"example": "photo/dog/copy.png", "domain": "photo", "class": "dog"},
        ]
    ]


def test_copies_are_named_by_line_under_the_flags(cli, tmp_path):
    cells = ["0;0,5", *(f"{i},250;{i * i}" for i in range(1, 9)), "-0;0,5"]
    rows = [f"x{i};{cell};{'ab'[i % 3 > 0]};{'uv'[i // 5]}" for i, cell in enumerate(cells)]
    (tmp_path / "t.csv").write_text("\n".join(["id;f;g;kind;site", *rows]))
    result = cli("data", "check", tmp_path / "t.csv")
    assert (result.status, result.out) == (2, "")
    assert "`data.label_column` (--label-column)" in result.err
    assert "`data.domain_column` (--domain-column)" in result.err
    flags = ["--label-column", "kind", "--domain-column", "site", "--json"]
    (copies,) = json.loads(cli("data", "check", tmp_path / "t.csv", *flags).out)["duplicates"]
    assert [one["example"] for one in copies] == ["line 2", "line 11"]


@pytest.mark.parametrize(
    "flags", ["--label-column a --label-column b", "--copies both", "--split-values 0"]
)
def test_a_flag_that_cannot_be_followed_is_refused(cli, image_root, flags):
    result = cli("data", "check", image_root, *flags.split())
    assert (result.status, flags.split()[0] in result.err) == (2, True)


def test_json_is_printed_even_if_nothing_can_be_read(cli, tmp_path):
    result = cli("data", "check", tmp_path / "gone", "--json")
    report = json.loads(result.out)
    assert (result.status, report["usable"], report["examples"]) == (2, False, 0)
    assert "gone does not exist" in report["problems"][0]["message"]


def test_accents_do_not_crash_an_ascii_terminal(image_root, casn_command):
    (image_root / "art").rename(image_root / "café")
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    output = subprocess.check_output([casn_command, "data", "check", image_root], env=environment)
    assert rb"caf\xe9" in output


def test_the_commands_load_no_heavy_library_until_they_run():
    heavy = {"numpy", "PIL", "pandas", "pyarrow", "torch"}
    code = f"import sys, casn.data.cli; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_a_domain_that_shares_no_class_is_a_problem(cli, tmp_path):
    y = ["auto", "seat"] * 3 + ["car", "chair"] * 6
    np.savez(tmp_path / "t.npz", x=np.eye(18), y=y, domain=np.repeat(["u", "v", "w"], 6))
    result = cli("data", "check", tmp_path / "t.npz")
    assert (result.status, result.out.splitlines()[-1]) == (2, "Not usable: 1 problem.")
    assert result.err.endswith("remove the domain.\n  u has auto, seat\n")


def test_a_class_that_looks_misnamed_gets_a_hint(cli, tmp_path):
    y = ["car", "chairs", "class101"] * 2 + ["car", "chair", "class102"] * 4
    np.savez(tmp_path / "t.npz", x=np.eye(18), y=y, domain=np.repeat(["u", "v", "w"], 6))
    result = cli("data", "check", tmp_path / "t.npz")
    assert "of chair, class102, but it alone has chairs. If that is chair," in result.err
    assert (result.status, result.err.count("alone")) == (0, 1)


def test_identical_files_in_two_classes_are_conflicting_labels(cli, image_root):
    shutil.copyfile(image_root / "art/cat/0.png", image_root / "art/dog/copy.png")
    (image_root / "art/dog/lost.png").touch()
    result = cli("data", "check", image_root, "--skip-damaged")
    assert "1 image with conflicting labels" in result.err
    assert "\n  art/cat/0.png, art/dog/copy.png\n" in result.err
    assert "It was left out" in result.err


def test_a_tables_columns_are_listed_and_many_domains_run_downwards(cli, tmp_path):
    rows = [f"{i},{i * i if i else ''},{'FM'[i % 2]},{i % 2},d{i // 6}" for i in range(54)]
    (tmp_path / "t.csv").write_text("\n".join(["id,dose,sex,label,domain", *rows]))
    result = cli("data", "check", tmp_path / "t.csv")
    assert "\ndomain   0   1  total\nd0       3   3      6\n" in result.out
    columns = [
        ("id", "ignored", "row numbers"),
        ("dose", "feature", "number, 1 gap"),
        ("sex", "feature", "category (2)"),
        ("label", "label", ""),
        ("domain", "domain", ""),
    ]
    assert " ".join(sum(columns, ())).split() == result.out.split("kind")[1].split()[:17]
    report = json.loads(cli("data", "check", tmp_path / "t.csv", "--json").out)
    assert [tuple(one.values()) for one in report["columns"]] == columns
