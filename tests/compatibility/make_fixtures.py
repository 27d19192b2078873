"""Makes the sweeps that a release leaves behind, and packs them with that release's answers.

Run it with the release installed, never with the code under test:

    RELEASE/.venv/bin/python make_fixtures.py /srv/sweeps format-2.tar.xz

The first folder is where the sweeps run. Its path and the host's name end up in the stored
files, so choose neutral ones. `format-2.tar.xz` was made by commit 4239641, and `format-1.tar.xz`
by release 0.1.0 with an earlier form of this script. Never make them again: a later release gets an
archive of its own.
"""

import io
import json
import os
import sys
import tarfile
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import ray
import torch
import transformers
import yaml
from PIL import Image
from surface import describe_interface, describe_outputs

import casn
from casn.__main__ import main

BASE = {
    "algorithms": ["erm"],
    "exogeneity": ["mmd"],
    "test_domains": ["c"],
    "seeds": [0],
    "search": {"trials": 1},
    "train": {"steps": 9, "eval_every": 4, "precision": "fp32"},
    "resources": {"gpus": 0},
    "tracking": {"log_models": False},
    "keep": "none",
}
KEPT = {"keep": "winners"}
CELLS = BASE | {"dataset": "cells.csv"}
IMAGES = BASE | KEPT | {"dataset": "photos", "space": {"lr": 0.01, "batch_size": 2}}
RAW = {
    "label_column": "outcome",
    "domain_column": "site",
    "group_column": "patient",
    "subgroup_column": "sex",
    "categorical_columns": ["ward"],
    "ignore_columns": ["id", "part"],
    "missing": ["?"],
    "positive": ["ill", "dead"],
}
OWN = """import casn
from torch.nn.functional import cross_entropy


class Smooth(casn.Algorithm):
    hyperparameters = (casn.Hyperparameter(name="smoothing", default=0.1),)

    def update(self, x, y, step):
        loss = cross_entropy(self.predict(x).mT, y, label_smoothing=self.hparams["smoothing"])
        self.descend(loss)
        return {"loss": loss}
"""
SPECS = {
    "raw": BASE
    | KEPT
    | {
        "dataset": "patients.csv",
        "data": RAW,
        "algorithms": ["erm", "casn", "majority", "logistic", "boosting"],
        "metric": "auroc",
        "search": {"trials": 2},
        "space": {"boosting_rounds": 8, "balance": ["domains", "classes"]},
    },
    "table": CELLS | KEPT | {"algorithms": ["logistic"]},
    "verdicts": CELLS
    | {
        "algorithms": ["erm", "casn", "logistic"],
        "exogeneity": ["base", "irm"],
        "test_domains": ["c", "d"],
        "seeds": [0, 1, 2],
    },
    "named": CELLS
    | KEPT
    | {
        "algorithms": [
            {"name": "wide", "algorithm": "casn-base", "space": {"delta": [3, 10]}},
            "own.py:Smooth",
        ],
        "search": {"method": "grid"},
        "space": {"smooth": {"averaging": ["none", "sma"]}},
    },
    "validation-domains": CELLS
    | {"val_domains": ["b"], "metric": "f1", "search": {"trials": 3, "early_stopping": True}},
    "given-splits": BASE
    | {
        "dataset": "patients.csv",
        "data": RAW | {"split_column": "part", "ignore_columns": ["id"]},
        "algorithms": ["logistic"],
        "test_domains": "none",
        "metric": "worst_group",
    },
    "many-domains": BASE
    | {
        "dataset": "shops.csv",
        "test_domains": ["s00"],
        "train": BASE["train"] | {"domains_per_step": 4},
    },
    # Scores in tenths, whose means often tie but for their last bit.
    "ties": BASE
    | {
        "dataset": "coins.csv",
        "test_domains": ["d"],
        "seeds": list(range(6)),
        "search": {"trials": 3},
        "space": {"lr": {"low": 0.003, "high": 0.03}},
        "train": {"steps": 20, "eval_every": 1},
    },
    "texts": BASE
    | KEPT
    | {
        "dataset": "reviews.csv",
        "data": {"text_column": "text"},
        "model": {"backbone": "hf:./words", "frozen": True},
        "algorithms": ["logistic"],
    },
    "backbones": IMAGES
    | {
        "model": {"backbone": ["hf:./tiny", "hf:./other"], "frozen": True},
        "algorithms": ["logistic"],
        "space": {},
    },
    "became-a-list": IMAGES | {"model": {"backbone": "hf:./tiny", "frozen": True}},
    "fine-tuning": IMAGES | {"model": {"backbone": "hf:./tiny", "frozen": False, "image_size": 32}},
}
LATER = {  # A second run in the same folder.
    "became-a-list": {"overrides": {"model.backbone": ["hf:./tiny", "hf:./other"]}},
    "validation-domains": {"redo": "erm"},
}
INPUTS = {"photos": "photos/c"}
WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "meal", "very"]


def write_tables(rng):
    def cells(domains, size, signal):
        y = np.tile(np.arange(size) % 3, len(domains))
        x = (signal * np.eye(3)[y] + rng.normal(size=(len(y), 3))) * [1, 10, 100]
        frame = pd.DataFrame(x.round(3), columns=["width", "height", "mass"])
        return frame.assign(
            label=np.array(["ash", "elm", "oak"])[y], domain=np.repeat(domains, size)
        )

    cells(list("abcd"), 60, 1.5).to_csv("cells.csv", index=False)
    cells(list("abcd"), 50, 0.7).to_csv("coins.csv", index=False)
    cells([f"s{i:02}" for i in range(35)], 6, 1.5).to_csv("shops.csv", index=False)

    outcome = rng.choice(["well", "ill", "dead"], 360, p=[0.5, 0.3, 0.2])
    ill = outcome != "well"
    patients = {
        "id": np.arange(360),
        "patient": [f"p{i // 2}" for i in range(360)],
        "site": np.repeat(list("abc"), 120),
        "part": np.tile(np.repeat(["train", "train", "val", "test"], 2), 45),
        "sex": rng.choice(["f", "m"], 360),
        "age": np.where(rng.random(360) < 0.1, "?", rng.integers(30, 70, 360) + 12 * ill),
        "pulse": np.where(rng.random(360) < 0.1, np.nan, rng.normal(70 + 8 * ill, 9).round(1)),
        "ward": rng.choice([10, 20, 30], 360),
        "pain": np.where(rng.random(360) < 0.3 + 0.4 * ill, "sharp", rng.choice(["dull", ""], 360)),
        "outcome": outcome,
    }
    pd.DataFrame(patients).to_csv("patients.csv", index=False)

    labels = np.tile(["good", "bad"], 30)
    texts = [" ".join([*rng.choice(WORDS[7:], rng.integers(1, 5)), label]) for label in labels]
    reviews = {"text": texts, "label": labels, "domain": np.repeat(list("abc"), 20)}
    pd.DataFrame(reviews).to_csv("reviews.csv", index=False)


def write_inputs():
    write_tables(rng := np.random.default_rng(0))
    Path("own.py").write_text(OWN)
    for domain in "abc":
        for channel, name in enumerate(("cat", "dog")):
            (folder := Path("photos", domain, name)).mkdir(parents=True)
            for i in range(3):
                pixels = rng.integers(180, size=(10, 14, 3), dtype=np.uint8)
                pixels[..., channel] += 70
                Image.fromarray(pixels).save(folder / f"{i}.png")
    torch.manual_seed(0)
    resnet = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    small = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    small["num_attention_heads"] = 2
    bert = transformers.BertConfig(**small, vocab_size=len(WORDS), max_position_embeddings=10)
    # I-JEPA has no class token, and MobileViT's processor wants BGR.
    jepa = transformers.IJepaConfig(**small, image_size=32, patch_size=8)
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    for name, parts in {
        "tiny": (transformers.ResNetModel(resnet), transformers.ViTImageProcessor()),
        "other": (transformers.IJepaModel(jepa), transformers.MobileViTImageProcessor()),
        "words": (transformers.BertModel(bert), transformers.BertTokenizer(vocab=vocabulary)),
    }.items():
        for part in parts:
            part.save_pretrained(name)


def output_of(*words):
    out = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    with patch.object(sys, "argv", ["casn", *map(str, words)]), redirect_stdout(out):
        try:
            main()
        except SystemExit as stop:
            if stop.code:
                raise
    return out.buffer.getvalue().decode()


def write_predictions(checkpoint, dataset, file):
    own = ("--algorithm", "own.py:Smooth") if file.stem == "predict-smooth" else ()
    inputs = INPUTS.get(dataset, dataset)
    file.write_text(output_of("predict", checkpoint, inputs, "--probabilities", *own))


def write_answers(name):
    folder, answers = Path("sweeps", name), Path("answers", name)
    answers.mkdir(parents=True, exist_ok=True)
    for kind in ("csv", "json"):
        (answers / f"report.{kind}").write_text(output_of("report", folder, "--format", kind))
    (answers / "best.json").write_text(best := output_of("best", folder, "--json"))
    results = casn.load_results(folder)
    results.trials.to_csv(answers / "trials.csv", index=False)
    results.curves.to_csv(answers / "curves.csv", index=False)
    results.predictions().to_csv(answers / "predictions.csv", index=False)
    for winner in json.loads(best):
        if winner["checkpoint"]:
            file = answers / f"predict-{winner['algorithm']}.csv"
            write_predictions(winner["checkpoint"], SPECS[name]["dataset"], file)


def run_sweeps(scratch):
    scratch.mkdir(parents=True)
    os.chdir(scratch)
    write_inputs()
    ray.init(num_cpus=1, include_dashboard=False)
    for name, settings in SPECS.items():
        Path(f"{name}.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
        assert casn.run_sweep(f"{name}.yaml", f"sweeps/{name}").complete
        if later := LATER.get(name):
            spec = casn.load_spec(f"{name}.yaml", later.get("overrides"))
            assert casn.run_sweep(spec, f"sweeps/{name}", redo=later.get("redo", ())).complete
    ray.shutdown()


def store(target):
    for name in SPECS:
        write_answers(name)
    final = "--checkpoint final.safetensors --algorithm boosting --register patients --json"
    Path("answers/final.json").write_text(output_of("refit", "sweeps/raw", *final.split()))
    write_predictions("final.safetensors", "patients.csv", Path("answers/predict-final.csv"))
    surface = {"interface": describe_interface(), "outputs": describe_outputs(output_of)}
    Path("surface.json").write_text(json.dumps(surface, indent=1) + "\n")

    def wanted(member):  # The pages are large, and `casn sync` writes them again.
        return None if Path(member.name).name in ("report.html", "__pycache__") else member

    with tarfile.open(target, "w:xz") as archive:
        archive.add(".", filter=wanted)


if __name__ == "__main__":
    scratch, target = (Path(word).absolute() for word in sys.argv[1:])
    run_sweeps(scratch)
    store(target)
