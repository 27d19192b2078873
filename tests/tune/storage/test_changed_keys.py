"""Whichever key changes, a resumed sweep is refused or equals a fresh one."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image

import casn

TABLE = {
    "dataset": "table.csv",
    "data": {"ignore_columns": ["clinic", "other_label", "other_domain", "part", "person", "sex"]},
    "algorithms": ["erm"],
    "exogeneity": ["base"],
    "metric": "f1",
    "test_domains": ["c"],
    "seeds": [0],
    "search": {"trials": 2},
    "space": {"lr": {"low": 0.003, "high": 0.03}},
    "train": {"steps": 7, "eval_every": 2},
    "resources": {"gpus": 0},
}
IMAGES = TABLE | {
    "dataset": "photos",
    "data": {},
    "model": {"backbone": "hf:./tiny0", "frozen": False, "image_size": 16},
    "search": {"trials": 1},
    "train": {"steps": 2, "precision": "fp32"},
    "space": {"batch_size": 2},
}
LISTED = {"dataset": "files.csv", "model": {"backbone": "convnet-tiny"}}
OWN = {"backbone": "own.py:network", "frozen": True, "image_size": 4}


def ignoring_all_but(*columns):
    return [name for name in TABLE["data"]["ignore_columns"] if name not in columns]


def with_data(settings, **data):
    return settings | {"data": data}


def role(key, before, after):
    """A column's role passes to another column, and neither is a feature."""
    return with_data(TABLE, **{key: before}, ignore_columns=ignoring_all_but(before)), {
        f"data.{key}": after,
        "data.ignore_columns": [*ignoring_all_but(before, after), before],
    }


SPLIT = with_data(
    TABLE, split_column="part", group_column="none", ignore_columns=ignoring_all_but("part")
)
CHANGES = {
    "name": "other",
    "dataset": "other.csv",
    "data.label_column": role("label_column", "label", "other_label"),
    "data.domain_column": role("domain_column", "domain", "other_domain"),
    "data.group_column": role("group_column", "person", "clinic"),
    "data.subgroup_column": role("subgroup_column", "sex", "other_label"),
    "data.split_column": (TABLE, {"data": SPLIT["data"]}),
    "data.split_values": (SPLIT, {"train": "val", "val": "train", "test": "test"}),
    "data.ignore_columns": [*ignoring_all_but(), "u"],
    # Both columns hold 0, 1 and 2, so the numbers and the categories' names stay the same.
    "data.categorical_columns": (
        with_data(TABLE, **TABLE["data"], categorical_columns=["first"]),
        ["second"],
    ),
    "data.feature_columns": (TABLE | {"dataset": "numbered.csv"}, ["u"]),
    "data.infer": (TABLE | {"dataset": "numbered.csv"}, False),
    "data.copies": (TABLE | {"dataset": "twice.csv"}, "apart"),
    "data.missing": ["2"],
    "data.positive": ["1"],
    "data.min_domain_size": 30,
    "data.decimal": (TABLE | {"dataset": "points.csv", "data": {"decimal": "."}}, ","),
    "data.splits": (IMAGES | {"dataset": "parts"}, "given"),
    "data.image_column": (with_data(IMAGES | LISTED, image_column="front"), "back"),
    "data.image_path": (with_data(IMAGES | LISTED, image_path="{front}"), "{back}"),
    "data.pixel_range": (IMAGES | {"dataset": "deep"}, [0, 4095]),
    "data.skip_damaged": (IMAGES, True),
    "data.text_column": (
        with_data(IMAGES, text_column="title")
        | {"dataset": "texts.csv", "model": {"backbone": "hf:./words", "frozen": True}},
        "body",
    ),
    "model.backbone": (IMAGES, "hf:./tiny1"),
    "model.frozen": (IMAGES, True),
    "model.image_size": (IMAGES, 32),
    "model.weights": (IMAGES | {"model": OWN}, "own.pt"),
    "algorithms": ["erm", "logistic"],
    "exogeneity": (TABLE | {"algorithms": ["casn"]}, ["irm"]),
    "test_domains": ["b", "c"],
    "train_domains": ["a"],
    "val_domains": ["b"],
    "seeds": [0, 1],
    "selection": "leave-one-domain-out",
    "metric": "auroc",
    "search.method": (TABLE | {"search": {"trials": 7}}, "tpe"),
    "search.trials": 3,
    "search.early_stopping": True,
    "search.parallel": (TABLE | {"search": {"trials": 7, "method": "tpe"}}, 2),
    "space": {"lr": 0.1},
    "train.steps": 9,
    "train.eval_every": 3,
    "train.patience": 1,
    "train.precision": (IMAGES, "bf16"),
    "train.augment_validation": (IMAGES, True),
    "train.augmentation": (IMAGES, "per-image"),
    "train.domains_per_step": 1,
    "recovery.save_every": 1,
    "recovery.retries": 0,
    "recovery.time_limit": 500,
    "tracking.experiment": "other",
    "tracking.log_models": False,
    "keep": "all",
}
"""By key its new value, or a spec to start from and the new value or values."""
PLACES = {"train_on", "data.mnist", "tracking.uri", "resources.cpus", "resources.gpus"}
"""They say where things are. The content of MNIST is compared like any other."""


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    root, rng, size = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0), 200
    domains, labels = np.repeat(list("abcd"), [60, 60, 60, 20]), rng.random(size) < 0.3
    table = pd.DataFrame({
        **{name: (labels + rng.normal(size=size)).round(3) for name in "uv"},
        **{name: rng.integers(3, size=size) for name in ("first", "second")},
        "label": labels.astype(int),
        "other_label": rng.integers(2, size=size),
        "domain": domains,
        "other_domain": rng.permutation(domains),
        "part": np.resize(["train", "val", "train", "test"], size),
        "person": np.arange(size) // 2,
        "clinic": np.arange(size) // 5,
        "sex": rng.choice(["f", "m"], size),
    })  # fmt: skip
    table.to_csv(root / "table.csv", index=False)
    table.assign(u=table.v).to_csv(root / "other.csv", index=False)
    table.assign(u=np.arange(size)).to_csv(root / "numbered.csv", index=False)
    pd.concat([table, table.assign(person=table.person + size)]).to_csv(
        root / "twice.csv", index=False
    )
    points = table[["label", "domain"]].assign(u=rng.integers(1000, 9999, size) / 1000)
    points.to_csv(root / "points.csv", index=False, sep=";", float_format="%.3f")

    files = [f"{d}/{c}/{i}.png" for d in "abc" for c in ("cat", "dog") for i in range(9)]
    for name in files:
        domain, label, file = name.split("/")
        part = ("train", "val", "test")[int(file[0]) % 3]
        pixels = rng.integers(4096, size=(8, 8), dtype=np.uint16)
        for place, array in (
            (f"photos/{name}", (pixels // 16).astype(np.uint8)),
            (f"parts/{domain}/{part}/{label}/{file}", (pixels // 16).astype(np.uint8)),
            (f"deep/{name}", pixels * 16),
        ):
            (root / place).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(root / place)
    rows = pd.DataFrame([name.split("/")[:2] for name in files], columns=["domain", "label"])
    front = [f"photos/{name}" for name in files]
    rows.assign(front=front, back=front[::-1]).to_csv(root / "files.csv", index=False)
    words = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *"uvwxyz"]
    title, body = ([" ".join(rng.choice(words[5:], 6)) for _ in files] for _ in range(2))
    rows.assign(title=title, body=body).to_csv(root / "texts.csv", index=False)

    torch.manual_seed(0)
    for name in ("tiny0", "tiny1"):
        config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
        for part in (transformers.ResNetModel(config), transformers.ViTImageProcessor()):
            part.save_pretrained(root / name)
    config = transformers.BertConfig(
        hidden_size=4,
        intermediate_size=4,
        num_hidden_layers=1,
        num_attention_heads=1,
        vocab_size=11,
    )
    vocabulary = {word: number for number, word in enumerate(words)}
    for part in (transformers.BertModel(config), transformers.BertTokenizer(vocab=vocabulary)):
        part.save_pretrained(root / "words")
    (root / "own.py").write_text(
        "import torch\n\ndef network():\n    torch.manual_seed(0)\n"
        "    return torch.nn.Conv2d(3, 5, 4)\n"
    )
    torch.save(torch.nn.Conv2d(3, 5, 4).state_dict(), root / "own.pt")
    return root


def test_every_key_is_tried():
    keys = set()
    for key, value in casn.load_spec({"dataset": "synthetic"}).model_dump().items():
        keys |= {f"{key}.{one}" for one in value} if isinstance(value, dict) and value else {key}
    assert keys == CHANGES.keys() | PLACES


@pytest.mark.parametrize("key", CHANGES)
def test_a_change_is_refused_or_gives_a_fresh_sweeps_figures(
    inputs, run_here, tmp_path, monkeypatch, key
):
    monkeypatch.chdir(inputs)
    settings, value = CHANGES[key] if isinstance(CHANGES[key], tuple) else (TABLE, CHANGES[key])
    several = isinstance(value, dict) and all(name.startswith("data") for name in value)
    changed = casn.load_spec(settings, value if several else {key: value})
    run_here(casn.load_spec(settings), tmp_path / "first")
    run_here(changed, tmp_path / "fresh")
    try:
        run_here(changed, shutil.copytree(tmp_path / "first", tmp_path / "resumed"))
    except casn.InputError as error:
        assert "--out" in str(error)  # noqa: PT017
        expected = "first"
    else:
        expected = "fresh"
    resumed, other = (casn.load_results(tmp_path / name) for name in ("resumed", expected))
    assert resumed.complete
    pd.testing.assert_frame_equal(resumed.curves, other.curves)
