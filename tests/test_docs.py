"""The docs' examples work, in a folder where those of the images' tutorial have run."""

import re
import shlex
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest
import transformers
import yaml
from PIL import Image

import casn

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
IMAGES = ROOT / "docs" / "tutorial-images.md"
RUN_BY_CI = ("README", "tutorial")
"""`.ci/run` has the README's `make` commands, and follows the tutorial from a wheel."""
CHECKED_ONLY = ("ui", "synthetic")
"""One never ends and the other takes minutes. Each has its own tests."""
RUNNABLE = (
    "algorithms",
    "analysis",
    "data",
    "estimators",
    "method",
    "mlflow",
    "models",
    "sweeps",
    IMAGES.stem,
)
"""The pages with examples to run. They are listed so that a page cannot drop out unnoticed."""
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks(page, *languages):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```$", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(kind, textwrap.dedent(text)) for kind, text in found if kind in languages]


def commands(page):
    text = page.read_text().replace("\\\n", " ")
    return re.findall(r"(?:^|[`(])casn ((?:data |job )?[a-z]+)([^`#\n]*)", text, re.M)


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())


def shrink(spec, backbone):
    """The spec, with less work and a backbone that needs no download."""
    settings = yaml.safe_load(spec.read_text())
    settings["model"]["backbone"] = f"hf:{backbone}"
    settings["search"]["trials"] = 1
    less = {"seeds": [0], "test_domains": ["photo", "sketch"], "train": {"steps": 3}}
    spec.write_text(yaml.safe_dump(settings | less))


def follow(page, cli, backbone):
    names, examples = {}, blocks(page, "sh", "python", "yaml")
    assert examples, f"{page.name} has no examples"
    for kind, text in examples:
        if kind == "yaml":
            if named := re.match(r"# (\S+\.yaml)\n", text):
                Path(named[1]).write_text(text)
                shrink(Path(named[1]), backbone)
            continue
        if kind == "python":
            exec(compile(text, page.name, "exec"), names)
            continue
        for line in text.replace("\\\n", " ").splitlines():
            program, *words = shlex.split(line.partition(" > ")[0], comments=True)
            if words[0] in CHECKED_ONLY:
                continue
            assert program == "casn", line
            result = cli(*words)
            assert result.status == 0, f"{line}\n{result.err}"
            if words[0] == "init":
                shrink(Path(words[-1]), backbone)


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("desk"), np.random.default_rng(0)
    for domain in ("art_painting", "cartoon", "photo", "sketch"):
        for name in ("dog", "horse"):
            (place := folder / "photos" / domain / name).mkdir(parents=True)
            for i in range(5):
                pixels = rng.integers(256, size=(64, 64, 3), dtype=np.uint8)
                Image.fromarray(pixels).save(place / f"{i}.jpg")
    lines = (f"{i},x,{i / 7},{'ab'[i % 2]},lab {i // 10}" for i in range(20))
    (folder / "cells.csv").write_text("\n".join(["id,note,width,type,domain", *lines]))
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    for part in (transformers.ResNetModel(config), transformers.ViTImageProcessor()):
        part.save_pretrained(folder / "tiny")
    return folder


def test_the_examples_of_each_page_are_found():
    assert {page.stem for page in PAGES if blocks(page, "sh", "python")} == {*RUNNABLE, *RUN_BY_CI}
    assert {page.stem for page in PAGES if blocks(page, "yaml")} >= {"sweeps"}
    assert {page.stem for page in PAGES if commands(page)} >= {"README", "sweeps", "clusters"}
    assert links(PAGES[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.stem in RUNNABLE], ids=lambda page: page.stem
)
def test_commands_and_python_examples_run(page, desk, cli, without_ray, monkeypatch, tmp_path):
    monkeypatch.chdir(desk)
    with without_ray():
        if not (desk / "runs").exists():
            follow(IMAGES, cli, desk / "tiny")
        if page != IMAGES:
            monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
            follow(page, cli, desk / "tiny")
    assert casn.load_results("runs/mine").complete


@each_page
def test_each_command_and_option_that_is_named_exists(page, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    manuals = {command: cli(*command.split(), "--help") for command in dict(commands(page))}
    for command, rest in commands(page):
        manual = manuals[command]
        assert manual.status == 0, command
        for option in re.findall(r"--[a-z-]+", rest):
            assert re.search(rf"{option}\b(?!-)", manual.out), f"casn {command} {option}"


@each_page
def test_specs_load_and_links_lead_somewhere(page):
    for _, text in blocks(page, "yaml"):
        assert casn.load_spec({"dataset": "photos"} | yaml.safe_load(text)).seeds
    for target, anchor in links(page):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]
