"""`casn init`: a first spec, fitted to a data set."""

import logging
import os
import re
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from PIL import Image

from analysis.record.rules import TrainingDomain, ValidationDomains
from analysis.record.wording import joined
from analysis.selection.spec_writer import check_new, comment, setting, write_new
from casn.algorithms.casn import LAMBDA
from casn.algorithms.hyperparameters import Range
from casn.algorithms.registry import NETWORKS, REFERENCES
from casn.data.advice import suggest_balance, suggest_metric, suggest_options
from casn.data.dataset import Dataset, FeatureTable, ImageArray, ImageFolder, TextTable
from casn.data.images.decode import large_images
from casn.data.open import open_dataset
from casn.data.options import DataOptions
from casn.data.problems import listed
from casn.data.splits import TEST, TRAIN
from casn.errors import InputError
from casn.metrics import METRICS
from tune.search.plan import make_plan
from tune.search.space import resolve_rows
from tune.spec.loader import load_spec
from tune.spec.yaml_file import parse_yaml

MOST_HELD_OUT = 6
SMALL_SIDE = 48
"""Pretrained backbones gain little on images up to this size, and cost as much as on any."""
SAMPLED = 50
SHOWN_COLUMNS = 40
KINDS = {
    "number": "Features read as numbers",
    "category": "Features read as categories",
    "list": "Features read as lists of numbers",
    "": "Features without a value",
}
"""Headings, by how a column's kind begins."""
DOMAINS_PER_STEP = 8
DELTA = {"low": 0.3, "high": 30, "log": True}
"""The encoder sets the scale of c, so M falls at another δ on each data set. This spans the
paper's range and the study's wide one (docs/results.md), and needs no trial run."""
log = logging.getLogger("casn")


def write_starter(
    dataset: str, options: DataOptions, output: Path | None, metric: str | None = None
) -> tuple[Path, int]:
    """The spec's path and its number of trials. One that a sweep would refuse is not written."""
    if output:
        check_new(output)
        if output.stem.startswith(".") or output.suffix.lower() not in (".yaml", ".yml"):
            raise InputError(f"--output {output} must name a YAML file, such as mine.yaml.")
    spec = load_spec({"dataset": dataset, "data": _changed(options)})
    options, reasons = suggest_options(spec.dataset, options)
    given = _changed(options)
    spec = load_spec({"dataset": dataset, "data": given})
    data = open_dataset(spec.dataset, options)
    output = output or Path(re.sub(r"[^\w-]+", "-", data.name).strip("-")[:100] or "sweep")
    output = output if output.suffix else output.with_suffix(".yaml")

    section = spec.data.model_dump(exclude_unset=True)
    if options.mnist:
        section["mnist"] = _as_seen_from(output, options.mnist, section["mnist"])
    small = _is_small(data)
    metric, why_metric = (metric, "") if metric else suggest_metric(data)
    balance, why_balance = suggest_balance(data, metric) or (None, "")
    others = ", ".join(name for name in METRICS if name != metric)
    body = [
        *_model(data, small),
        "",
        *_rows(data, has_features=not small),
        "",
        comment(f"The score that picks the best settings. Others: {others}."),
        setting("metric", metric, why_metric and f"{why_metric}."),
        "",
        *_budget(small, len(data.domains)),
        *_space(small),
        *([setting("  balance", balance, why_balance)] if balance else []),
    ]
    spec = load_spec(parse_yaml("\n".join(body), "The spec") | {"dataset": dataset, "data": given})
    plan = make_plan(spec, resolve_rows(spec), data)
    write_new(
        output,
        [
            comment(f"{len(data.y):,} examples of {data.name}."),
            comment(f"{len(data.domains)} domains: {listed(data.domains, 12)}."),
            comment(f"{len(data.classes)} classes: {listed(data.classes, 12)}."),
            setting("dataset", _as_seen_from(output, dataset, spec.dataset)),
            *(["data:"] if section else []),
            *(setting(f"  {key}", value, reasons.get(key, "")) for key, value in section.items()),
            *map(comment, _columns(data)),
            *body,
        ],
    )
    told = {f"data.{key} to {_in_words(given[key])}": why for key, why in reasons.items()}
    told |= {f"metric to {metric}": why_metric, f"space.balance to {balance}": why_balance}
    choices = [f"The spec sets {what} ({why})." for what, why in told.items() if why]
    for line in (*_columns(data), *choices):
        log.info("%s", line)
    return output, sum(plan.budgets[cell.row] for cell in plan.cells)


def _in_words(value: object) -> str:
    return listed(value, SHOWN_COLUMNS) if isinstance(value, tuple) else str(value)


def _changed(options: DataOptions) -> dict[str, Any]:
    unset = vars(DataOptions())
    return {key: value for key, value in vars(options).items() if value != unset[key]}


def _columns(data: Dataset) -> list[str]:
    """A line for each role and kind of a table's columns."""
    others, features = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    gaps: list[str] = []
    for column, role, kind in data.roles:
        name = " ".join(column.split())
        if role != "feature":
            others[role.capitalize()].append(name)
            continue
        features[next(text for word, text in KINDS.items() if kind.startswith(word))].append(name)
        gaps += [name] * ("gap" in kind)
    lines = others | features | {"Features with gaps": gaps}
    return [f"{part}: {listed(names, SHOWN_COLUMNS)}." for part, names in lines.items() if names]


def _as_seen_from(output: Path, given: str, resolved: str) -> str:
    """A relative path stays relative, so that the spec can move with its data."""
    if not Path(resolved).is_absolute() or Path(given).expanduser().is_absolute():
        return resolved
    relative = os.path.relpath(resolved, output.absolute().parent)
    return relative if "/" in relative else f"./{relative}"  # It might be a built-in name too.


def _is_small(data: Dataset) -> bool:
    if not isinstance(data, ImageFolder):
        return isinstance(data, ImageArray)
    sides = []
    for file in data.files[:: max(1, len(data.files) // SAMPLED)]:
        with large_images(), Image.open(file) as image:
            sides.append(max(image.size))
    return median(sides) <= SMALL_SIDE


def _model(data: Dataset, small: bool) -> list[str]:
    if isinstance(data, FeatureTable):
        return [comment("A table of features needs no pretrained network, so there is no `model`.")]
    if isinstance(data, TextTable):
        model = {"backbone": "hf:sentence-transformers/all-MiniLM-L6-v2", "frozen": True}
        note = "A pretrained network for English turns each text into features, once."
        return [comment(note), setting("model", model)]
    if small:
        note = "The images are small, so a small network trains from scratch. convnet is larger."
        return [comment(note), setting("model", {"backbone": "convnet-tiny"})]
    return [
        comment("The backbone is the pretrained network that turns each image into features."),
        "model:",
        setting("  backbone", "hf:facebook/dinov2-small", "The paper uses torchvision:resnet50."),
        setting("  frozen", True, "Compute the features once. false fine-tunes it, best on a GPU."),
    ]


def _rows(data: Dataset, has_features: bool) -> list[str]:
    domains, left = _domains(data)
    possible = [name for name, row in NETWORKS.items() if row.min_domains <= left]
    variants = [name for name in ("base", "irm", "mmd") if f"casn-{name}" in possible]
    others = [name for name in possible if name != "erm" and not name.startswith("casn-")]
    references = list(REFERENCES) if has_features else []
    notes = ["What to compare. erm is standard training, the baseline to beat."]
    if references:
        notes.append(f"{joined(references)} are simple models that train no network.")
    if others:
        notes.append(f"You can add: {', '.join(others)}.")
    needs = "Each is trained and scored." if left > 1 else "irm and mmd need two training domains."
    return [
        *map(comment, notes),
        setting("algorithms", ["erm", "casn", *references]),
        setting("exogeneity", variants, f"The variants of CaSN. {needs}"),
        "",
        comment("A test domain is held out: models are trained without it, and then scored on it."),
        *domains,
    ]


def _domains(data: Dataset) -> tuple[list[str], int]:
    """The lines that say which domains do what, and the fewest that train."""
    names, sizes = np.array(data.domains, object), np.bincount(data.domain)
    trains = scored = np.ones(len(names), bool)
    validates = ~trains
    if data.split is not None:
        has = [np.isin(np.arange(len(names)), data.domain[data.split == i]) for i in range(3)]
        trains, tested = has[TRAIN], has[TEST] & ~has[TRAIN]
        if not trains.any():
            raise InputError(
                f"{data.name} has no train examples. Check `data.split_values`, or pool the splits."
            )
        scored = tested if tested.any() else trains  # The data may say which are held out.
        validates = ~trains & ~scored
    lines = [] if trains.all() else [setting("train_domains", names[trains].tolist())]
    held_out, note = names[scored].tolist(), "Each in turn."
    if scored.sum() > MOST_HELD_OUT:
        largest = np.argsort(-sizes * scored, kind="stable")[:MOST_HELD_OUT]
        held_out, note = (
            sorted(names[largest]),
            "The largest, each in turn. Or write all.",
        )
    elif scored.all():
        held_out, note = "all", "Each domain in turn. You can list some instead."
    lines.append(setting("test_domains", held_out, note))
    if validates.any():
        lines.append(setting("val_domains", names[validates].tolist(), "Only for validation."))
    rule = ValidationDomains.name if validates.any() else TrainingDomain.name
    lines.append(setting("selection", rule, "Settings are chosen without the held-out domain."))
    return lines, int(trains.sum() - (trains & scored).any())


def _budget(small: bool, domains: int) -> list[str]:
    steps, trials = (501, 2) if small else (1001, 3)
    train = {"steps": steps, "eval_every": 100}
    if domains > 2 * DOMAINS_PER_STEP:
        train["domains_per_step"] = DOMAINS_PER_STEP
    return [
        comment("A budget for a laptop. DomainBed, the usual benchmark, takes 3 seeds, 20 trials"),
        comment(f"and 5,001 steps, with eval_every {100 if small else 300} and no `space`."),
        comment("You can add seeds or trials to a finished sweep. Other steps need a new --out."),
        setting("seeds", [0, 1, 2], "A verdict needs 3. More can show smaller differences."),
        comment("A trial is one training run. Each algorithm gets this many per domain and seed."),
        comment("Add early_stopping: true to stop trials that validate badly."),
        setting("search", {"method": "random", "trials": trials}),
        setting("train", train, "Validate every 100 steps."),
        "",
    ]


def _space(small: bool) -> list[str]:
    search = LAMBDA.search
    assert isinstance(search, Range)
    lambdas = setting("lambda", {"low": search.low, "high": search.high, "log": search.log})
    return [
        comment("What to search. Give one value, a list of choices, or a range with low and high."),
        "space:",
        f"  {comment('Whatever is left out keeps its default search. For lambda, that is:')}",
        f"  {comment(lambdas)}",
        f"  {comment('How far CaSN shifts the features. The right size depends on the data.')}",
        setting("  delta", DELTA),
        setting("  batch_size", 32, "For each training domain.")
        if small
        else setting(
            "  lr", {"low": 3e-4, "high": 3e-3, "log": True}, "High, as training is short."
        ),
    ]
