"""The manifest of a sweep."""

import importlib.metadata
import platform
import time
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from analysis.record.mlflow_uris import without_secrets
from analysis.record.schema import TIE_TOLERANCE, DataSummary, Manifest, Plan, domain_label
from casn.data.dataset import Dataset, ImageFolder
from casn.data.problems import listed
from casn.data.splits import out_size
from tune.search.plan import TRIED, splits_of
from tune.search.pruner import schedule
from tune.search.space import AlgorithmSpec
from tune.spec.backbones import Networks
from tune.spec.model import backbone_name, regime_of
from tune.spec.schema import Spec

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
    stored = [row.row for row in rows.values()]
    if networks:
        stored = [replace(row, backbone=networks[row.backbone_name].identity) for row in stored]
    settings, train = spec.model_dump(mode="json"), spec.train
    settings["tracking"]["uri"] = spec.tracking.uri and without_secrets(spec.tracking.uri)
    return Manifest(
        id=uuid.uuid4().hex,
        name=spec.name,
        spec=settings,
        data=_summary(data, [*data.notes, *_split_notes(spec, plan, data)]),
        precision=spec.train.precision if backbone_name(spec) else "fp32",
        environments=[{"since": time.time(), "versions": dict(_versions())}],
        rows={row.label: row for row in stored},
        plan=plan,
        regime=regime_of(spec).value,
        halving=schedule(train.steps, train.eval_every) if spec.search.early_stopping else None,
        tie_tolerance=TIE_TOLERANCE,
    )


def _split_notes(spec: Spec, plan: Plan, data: Dataset) -> Iterator[str]:
    if data.split is not None:
        yield "the data's own train, val and test splits, the same for every seed"
    if data.group is None:
        return
    shown = plan.test_domains[:TRIED]
    dropped = {one: splits_of(spec, data, one, plan.seeds[0]).dropped for one in shown}
    cases = [
        f"{n:,}" + (f" for {domain_label(one)}" if one else "")
        for one, n in sorted(dropped.items(), key=lambda item: -item[1])
        if n
    ]
    if cases:
        yield f"examples dropped for sharing {data.shared} across a split: {listed(cases, 8)}"


def _summary(data: Dataset, notes: list[str]) -> DataSummary:
    counts = data.counts()
    sizes = {name: sum(classes.values()) for name, classes in counts.items()}
    parts = {name: {"in": n - out_size(n), "out": out_size(n)} for name, n in sizes.items()}
    if data.split is not None:
        given = np.bincount(3 * data.domain + data.split, minlength=3 * len(sizes)).reshape(-1, 3)
        for name, (train, val, test) in zip(sizes, given.tolist(), strict=True):
            out = val or out_size(train)
            parts[name] = {"in": train + val - out, "out": out, "test": test}
    return DataSummary(
        name=data.name,
        fingerprint=data.fingerprint(),
        examples=len(data.y),
        domains=list(data.domains),
        classes=list(data.classes),
        counts=parts,
        rarest={name: min(its.values()) / sizes[name] for name, its in counts.items() if its},
        lacking={
            name: [label for label in data.classes if label not in classes]
            for name, classes in counts.items()
            if len(classes) < len(data.classes)
        },
        skipped=list(data.skipped) if isinstance(data, ImageFolder) else [],
        notes=notes,
    )


def _versions() -> Iterator[tuple[str, str]]:
    yield "python", platform.python_version()
    for library in LIBRARIES:
        try:
            yield library, importlib.metadata.version(library)
        except importlib.metadata.PackageNotFoundError:
            continue
