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
from analysis.selection.spec_writer import check_new, comment, setting, write_new
from casn.algorithms.registry import NETWORKS
from casn.data.dataset import Dataset, FeatureTable, ImageArray, ImageFolder, TextTable
from casn.data.images.decode import large_images
from casn.data.open import examine_dataset, open_dataset
from casn.data.options import DataOptions
from casn.data.problems import Findings, listed
from casn.data.splits import MIN_DOMAIN_SIZE, TRAIN
from casn.errors import InputError
from casn.folds import Earlier, orders_of
from casn.metrics import METRICS
from casn.training.balance import has_rare_class
from tune.search.plan import make_plan
from tune.search.space import resolve_rows
from tune.spec.loader import load_spec
from tune.spec.resolve import TEXT_MODEL, default_train_on, given_sides, resolve
from tune.spec.schema import Spec
from tune.spec.yaml_file import parse_yaml

MOST_HELD_OUT = 6
SMALL_SIDE = 48
"""Pretrained backbones gain little on images up to this size, and cost as much as on any."""
SAMPLED = 50
SHOWN_COLUMNS = 40
SIZES, SMALL_SHARE = (100, 50, 20), 0.02
"""Domains under one of these sizes are left out if they hold no more than this of the examples."""
KINDS = {"number": "numbers", "category": "categories", "list": "lists of numbers"}
"""By how a feature's kind begins."""
ON_SMALL_IMAGES = {
    "search.trials": 2,
    "train.steps": 501,
    "train.eval_every": 100,
    "space.batch_size": 32,
}
"""A network that trains from scratch needs a GPU for its default budget, which is DomainBed's."""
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
    others = ", ".join(name for name in METRICS if name != metric)
    proposed = [
        *_model(data, small),
        "",
        comment("A test domain is held out: models are trained without it, and then scored on it."),
        *_domains(data),
        "",
        comment(f"The score that picks the best settings. Others: {others}."),
        setting("metric", metric, why_metric and f"{why_metric}."),
    ]
    settings = parse_yaml("\n".join(proposed), "The spec") | {"dataset": dataset, "data": given}
    spec = resolve(load_spec(settings, ON_SMALL_IMAGES if small else None), data)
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
            *proposed,
            "",
            *_defaults(spec),
        ],
    )
    choices = [f"The spec sets metric to {metric} ({why_metric})."] * bool(why_metric)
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
    labels = data.y if data.split is None else data.y[data.split == TRAIN]
    if not has_rare_class(labels):
        return "accuracy", ""
    present, sizes = np.unique(labels, return_counts=True)
    name = data.classes[present[sizes.argmin()]]
    # Unlike AUROC, balanced accuracy is defined even where a split has no example of that class.
    return "balanced_accuracy", f"the class {name} is rare, with {sizes.min():,} of {len(labels):,}"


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


def _domains(data: Dataset) -> list[str]:
    """The lines that say which domains do what."""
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
    return lines


def _defaults(spec: Spec) -> list[str]:
    """What the spec would get without these lines, written down so that users can change it."""
    others = [name for name in NETWORKS if name != "erm" and not name.startswith("casn-")]
    several = spec.exogeneity != ["base"]  # Else one domain trains, which few algorithms can use.
    train = spec.train.model_dump(include={"steps", "eval_every", "patience", "domains_per_step"})
    searches = resolve_rows(spec)["casn-base"].row.space
    return [
        comment("What to compare. erm is standard training, the baseline to beat."),
        *[comment(f"You can add: {', '.join(others)}.")] * several,
        setting("algorithms", spec.algorithms),
        setting("exogeneity", spec.exogeneity, "The variants of CaSN."),
        "",
        setting("seeds", spec.seeds, "{within: 1} adds more until the answer is known to ±1."),
        comment("A trial is one training run. Each algorithm gets this many per domain and seed."),
        setting("search", {"method": spec.search.method, "trials": spec.search.trials}),
        comment("You can add seeds or trials to a finished sweep. Other steps need a new --out."),
        setting("train", {key: value for key, value in train.items() if value}),
        "",
        comment(
            "What to search: one value, a list of choices, or a range. Among the defaults are:"
        ),
        *(
            comment(setting(f"  {name}", {k: v for k, v in searches[name].items() if v}))
            for name in ("lambda", "delta", "lr")
        ),
        setting("space", spec.space),
    ]
