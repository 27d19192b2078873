"""`casn init`: a first spec, fitted to a data set."""

import logging
import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

from analysis.record.rules import TrainingDomain, ValidationDomains
from analysis.record.wording import joined
from analysis.selection.spec_writer import check_new, comment, setting, write_new
from casn.algorithms.casn import LAMBDA
from casn.algorithms.hyperparameters import Range
from casn.algorithms.registry import NETWORKS, REFERENCES
from casn.data.dataset import Dataset, FeatureTable, ImageArray, ImageFolder, TextTable
from casn.data.images.decode import large_images
from casn.data.open import examine_dataset, open_dataset
from casn.data.options import DataOptions
from casn.data.problems import Findings, counted, listed
from casn.data.splits import MIN_DOMAIN_SIZE, TRAIN
from casn.errors import InputError
from casn.folds import Earlier, orders_of
from casn.metrics import METRICS
from tune.search.plan import make_plan
from tune.search.space import resolve_rows
from tune.spec.loader import load_spec
from tune.spec.resolve import TEXT_MODEL, default_train_on, given_sides, resolve
from tune.spec.yaml_file import parse_yaml

MOST_HELD_OUT = 6
SMALL_SIDE = 48
"""Pretrained backbones gain little on images up to this size, and cost as much as on any."""
SAMPLED = 50
SHOWN_COLUMNS = 40
SIZES, SMALL_SHARE = (100, 50, 20), 0.02
"""Domains under one of these sizes are left out if they hold no more than this of the examples."""
UNEVEN = 4
"""Accuracy hides a class if another is this many times its size: with two, at a fifth or less."""
KINDS = {"number": "numbers", "category": "categories", "list": "lists of numbers"}
"""By how a feature's kind begins."""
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
    spec = load_spec({"dataset": dataset, "data": options.changes(DataOptions())})
    data = _opened(spec.dataset, spec.data.options)
    # Features are listed in the comments, and "no groups" or "no splits" goes without saying.
    decided = replace(
        data.options,
        feature_columns=options.feature_columns,
        group_column=data.options.group or options.group_column,
        splits=options.splits or ("given" if data.split is not None else None),
    )
    given = decided.changes(DataOptions())
    spec = load_spec({"dataset": dataset, "data": given})
    output = output or Path(re.sub(r"[^\w-]+", "-", data.name).strip("-")[:100] or "sweep")
    output = output if output.suffix else output.with_suffix(".yaml")

    section = spec.data.model_dump(exclude_unset=True)
    if options.mnist:
        section["mnist"] = _as_seen_from(output, options.mnist, section["mnist"])
    small = _is_small(data)
    metric, why_metric = (metric, "") if metric else _metric(data)
    balance, why_balance = _balance(data, metric) or (None, "")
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
    spec = resolve(spec, data)
    plan = make_plan(spec, resolve_rows(spec), data)
    write_new(
        output,
        [
            comment(f"{len(data.y):,} examples of {data.name}."),
            comment(f"{len(data.domains)} domains: {listed(data.domains, 12)}."),
            comment(f"{len(data.classes)} classes: {listed(data.classes, 12)}."),
            setting("dataset", _as_seen_from(output, dataset, spec.dataset)),
            *(["data:"] if section else []),
            *(setting(f"  {key}", value) for key, value in section.items()),
            *map(comment, read := [*_columns(data), *(f"Note: {one}." for one in data.notes)]),
            *body,
        ],
    )
    told = {f"metric to {metric}": why_metric, f"space.balance to {balance}": why_balance}
    choices = [f"The spec sets {what} ({why})." for what, why in told.items() if why]
    for line in (*read, *choices, *_order(data)):
        log.info("%s", line)
    return output, sum(plan.budgets[cell.row] for cell in plan.cells)


def _opened(source: str, options: DataOptions) -> Dataset:
    """Without the domains that are too small to score well, unless the options say which."""
    data = examine_dataset(source, options, findings := Findings())
    sizes = np.bincount(data.domain) if data and not options.min_domain_size else np.zeros(0)
    for least in (*SIZES, MIN_DOMAIN_SIZE):
        small = sizes[sizes < least]
        slight = small.sum() <= SMALL_SHARE * sizes.sum() and len(sizes) - len(small) >= 3
        if len(small) and (slight or (least == MIN_DOMAIN_SIZE and len(sizes) - len(small) >= 2)):
            return open_dataset(source, replace(options, min_domain_size=least))
    findings.deliver()
    assert data
    return data


def _metric(data: Dataset) -> tuple[str, str]:
    """With its reason, unless it is accuracy."""
    if data.subgroup is not None:
        return "worst_group", "the data has subgroups"
    # Unlike AUROC, balanced accuracy is defined even where a split has no example of that class.
    return ("balanced_accuracy", rare) if (rare := _rare_class(data)) else ("accuracy", "")


def _balance(data: Dataset, metric: str) -> tuple[str, str] | None:
    """The sampling that serves the metric, and its reason."""
    if metric == "worst_group" and data.subgroup is not None:
        return "subgroups", "training draws each pair of class and subgroup equally often"
    if METRICS[metric].gains_from_balance and _rare_class(data):
        return "classes", "training draws each class equally often"
    return None


def _rare_class(data: Dataset) -> str | None:
    """A phrase on the rarest, if accuracy hides it. Of given splits, only train rows count."""
    labels = data.y if data.split is None else data.y[data.split == TRAIN]
    present, sizes = np.unique(labels, return_counts=True)
    if not len(sizes) or sizes.max() < UNEVEN * sizes.min():
        return None
    name = data.classes[present[sizes.argmin()]]
    return f"the class {name} is rare, with {sizes.min():,} of {counted(len(labels), 'example')}"


def _columns(data: Dataset) -> list[str]:
    """A line for each role and kind of a table's columns."""
    others, features = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    gaps: list[str] = []
    for column, role, kind in data.roles:
        name = " ".join(column.split())
        if role != "feature":
            others[role.capitalize()].append(name)
            continue
        features[f"Features read as {KINDS[kind.split()[0].strip(',')]}"].append(name)
        gaps += [name] * ("gap" in kind)
    lines = others | features | {"Features with gaps": gaps}
    return [f"{part}: {listed(names, SHOWN_COLUMNS)}." for part, names in lines.items() if names]


def _order(data: Dataset) -> list[str]:
    """A line on training on the past alone, if the domains may follow one another in time."""
    if default_train_on(data) == Earlier.name:
        return ["The domains are times, so a model trains only on those before its test domain."]
    numbered = len({re.sub(r"-?[\d.]+", "0", name) for name in data.domains}) == 1
    return ["If the domains follow one another in time, add `train_on: earlier`."] * numbered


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
        note = "A pretrained network for English turns each text into features, once."
        return [comment(note), setting("model", TEXT_MODEL)]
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
    if data.split is not None and TRAIN not in data.split:
        raise InputError(
            f"{data.name} has no train examples. Check `data.split_values`, or pool the splits."
        )
    sides, earlier = given_sides(data), default_train_on(data) == Earlier.name
    trains = sides.get("train_domains", data.domains)
    scored = sides.get("test_domains", data.domains)
    lines = [setting("train_domains", trains)] if sides else []
    if len(scored) > MOST_HELD_OUT + earlier:
        sizes = dict(zip(data.domains, np.bincount(data.domain), strict=True))
        ranked = orders_of(scored)[0][::-1] if earlier else sorted(scored, key=lambda d: -sizes[d])
        note = f"The {'latest' if earlier else 'largest'}, each in turn. Or write all."
        lines.append(setting("test_domains", sorted(ranked[:MOST_HELD_OUT]), note))
    elif sides:
        lines.append(setting("test_domains", scored, "Each in turn."))
    else:
        lines.append(setting("test_domains", "all", "Each in turn. You can list some instead."))
    lines += [*map(comment, _order(data)), *[setting("train_on", Earlier.name)] * earlier]
    if validates := sides.get("val_domains"):
        lines.append(setting("val_domains", validates, "Only for validation."))
    rule = ValidationDomains.name if validates else TrainingDomain.name
    lines.append(setting("selection", rule, "Settings are chosen without the held-out domain."))
    return lines, len(trains) - (not set(trains).isdisjoint(scored))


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
