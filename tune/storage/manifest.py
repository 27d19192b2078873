"""The manifest of a sweep."""

import importlib.metadata
import platform
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from analysis.record.metrics import ACCURACY
from analysis.record.mlflow_uris import without_secrets
from analysis.record.rows import split_row
from analysis.record.schema import MANY_DOMAINS, Manifest, Plan, domain_label
from analysis.selection.ties import TIE_TOLERANCE
from casn.data.dataset import Dataset, ImageFolder
from casn.data.problems import listed
from casn.data.splits import out_size
from tune.search.plan import TRIED, splits_of, trainable_domains
from tune.search.pruner import schedule
from tune.search.space import AlgorithmSpec
from tune.spec.backbones import Networks
from tune.spec.model import backbone_name, regime_of
from tune.spec.schema import NOTHING_HELD_OUT, NamedRow, Spec

LIBRARIES = (
    "casn", "torch", "torchvision", "timm", "transformers", "numpy", "pillow", "ray", "optuna",
    "mlflow",
)  # fmt: skip


def new_manifest(
    spec: Spec,
    rows: Mapping[str, AlgorithmSpec],
    plan: Plan,
    data: Dataset,
    networks: Networks | None,
) -> Manifest:
    """Its precision may still be `auto`, which only the hardware that trains can settle.

    `networks` is None while they are not loaded.
    """
    backbones = {label: network.identity for label, network in (networks or {}).items()}
    signatures = {name: row.signature() for name, row in rows.items()}
    for name, signature in signatures.items():
        if label := split_row(name)[1]:
            signature["backbone"] = backbones.get(label)
    settings, train = spec.model_dump(mode="json"), spec.train
    settings["tracking"]["uri"] = spec.tracking.uri and without_secrets(spec.tracking.uri)
    return Manifest(
        format=_format(spec, plan, data),
        id=uuid.uuid4().hex,
        name=spec.name,
        spec=settings,
        data={
            "name": data.name,
            "fingerprint": data.fingerprint(),
            "examples": len(data.y),
            "domains": list(data.domains),
            "classes": list(data.classes),
            "skipped": list(data.skipped) if isinstance(data, ImageFolder) else [],
            **_contents(data),
            **(
                {"notes": notes}
                if (notes := [*data.notes, *_split_notes(spec, plan, data)])
                else {}
            ),
        },
        backbone=backbones.get(None),
        precision=spec.train.precision if backbone_name(spec) else "fp32",
        environments=[{"since": time.time(), "versions": dict(_versions())}],
        rows=signatures,
        plan=plan,
        regime=regime_of(spec).value,
        halving=schedule(train.steps, train.eval_every) if spec.search.early_stopping else None,
        tie_tolerance=TIE_TOLERANCE,
    )


def _format(spec: Spec, plan: Plan, data: Dataset) -> int:
    """2 if the first release would misread the sweep."""
    many = any(len(trainable_domains(spec, data, one)) > MANY_DOMAINS for one in plan.test_domains)
    other_rule = spec.val_domains or spec.metric != ACCURACY
    named = any(isinstance(entry, NamedRow) for entry in spec.algorithms)
    other_rows = named or isinstance(spec.model.backbone, list)
    return 2 if many or other_rule or other_rows or spec.test_domains == NOTHING_HELD_OUT else 1


def _split_notes(spec: Spec, plan: Plan, data: Dataset) -> Iterator[str]:
    if data.split is not None:
        yield "the data's own train, val and test splits, the same for every seed"
    if data.group is None:
        return
    yield f"no {spec.data.group_column} lies on both sides of a split"
    shown = plan.test_domains[:TRIED]
    dropped = {one: splits_of(spec, data, one, plan.seeds[0]).dropped for one in shown}
    cases = [
        f"{n:,}" + (f" for {domain_label(one)}" if one else "")
        for one, n in sorted(dropped.items(), key=lambda item: -item[1])
        if n
    ]
    if cases:
        yield (
            f"examples dropped from training and validation for sharing a {spec.data.group_column} "
            f"with examples that are held out: {listed(cases, 8)}"
        )


def _contents(data: Dataset) -> dict[str, Any]:
    counts = data.counts()
    sizes = {name: sum(classes.values()) for name, classes in counts.items()}
    parts = {name: {"in": n - out_size(n), "out": out_size(n)} for name, n in sizes.items()}
    if data.split is not None:
        given = np.bincount(3 * data.domain + data.split, minlength=3 * len(sizes)).reshape(-1, 3)
        for name, (train, val, test) in zip(sizes, given.tolist(), strict=True):
            out = val or out_size(train)
            parts[name] = {"in": train + val - out, "out": out, "test": test}
    return {
        "counts": parts,
        "rarest": {name: min(its.values()) / sizes[name] for name, its in counts.items() if its},
        "lacking": {
            name: [label for label in data.classes if label not in classes]
            for name, classes in counts.items()
            if len(classes) < len(data.classes)
        },
    }


def _versions() -> Iterator[tuple[str, str]]:
    yield "python", platform.python_version()
    for library in LIBRARIES:
        try:
            yield library, importlib.metadata.version(library)
        except importlib.metadata.PackageNotFoundError:
            continue
