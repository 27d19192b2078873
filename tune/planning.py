"""From a spec and its data to the cells of a sweep."""

from collections.abc import Mapping, Sequence

from analysis.record import Plan, domain_label
from casn.backbones import parse_name
from casn.data.dataset import FeatureTable, ImageFolder
from casn.data.sources import open_dataset
from tune.rows import Row
from tune.search import grid_bound, grid_configs
from tune.spec import Spec, spec_error

MAX_TRIALS = 1_000_000


def open_data(spec: Spec) -> FeatureTable | ImageFolder:
    """The spec's data set, checked against its model."""
    if spec.model.backbone:
        parse_name(spec.model.backbone)
    data = open_dataset(spec.dataset)
    if isinstance(data, FeatureTable):
        if spec.model.backbone:
            raise spec_error(spec, f"{data.name} already holds features. Remove model.backbone.")
    elif spec.model.backbone is None or spec.model.frozen is None:
        raise spec_error(
            spec,
            "an image folder needs model.backbone and model.frozen, as in "
            "`model: {backbone: hf:facebook/dinov2-small, frozen: true}`.",
        )
    return data


def training_domains(
    allowed: Sequence[str] | None, domains: Sequence[str], held_out: Sequence[str]
) -> tuple[str, ...]:
    return tuple(name for name in domains if name in (allowed or domains) and name not in held_out)


def make_plan(spec: Spec, rows: Mapping[str, Row], domains: Sequence[str]) -> Plan:
    test_domains = _held_out(spec, domains)
    for held_out in test_domains:
        left = training_domains(spec.train_domains, domains, held_out)
        problem = f"holding out {domain_label(held_out)} leaves {len(left)} to train on"
        if not left:
            raise spec_error(spec, f"{problem}. Hold out fewer domains, or train on more.")
        if needy := [row.name for row in rows.values() if row.algorithm.min_domains > len(left)]:
            raise spec_error(
                spec,
                f"{problem}, too few domains for {' and '.join(needy)}. "
                "Train on more, or leave that out, as `exogeneity: [base]` does.",
            )

    grid = spec.search.method == "grid"
    per_cell = sum(grid_bound(row) if grid else spec.search.trials for row in rows.values())
    if (size := per_cell * len(test_domains) * len(spec.seeds)) > MAX_TRIALS:
        raise spec_error(
            spec,
            f"that makes {size:,} trials, and the limit is {MAX_TRIALS:,}. "
            "Use fewer trials, seeds or grid values.",
        )
    grids = {name: grid_configs(row) for name, row in rows.items()} if grid else {}
    return Plan(
        budgets={name: len(grids[name]) if grid else spec.search.trials for name in rows},
        grids=grids,
        test_domains=test_domains,
        seeds=sorted(spec.seeds),
    )


def _held_out(spec: Spec, domains: Sequence[str]) -> list[tuple[str, ...]]:
    named = [("test_domains", name) for group in spec.test_domains or () for name in group]
    for key, name in [*named, *(("train_domains", name) for name in spec.train_domains or ())]:
        if name not in domains:
            raise spec_error(
                spec, f"{key} names {name!r}, but the data's domains are {', '.join(domains)}."
            )
    if spec.test_domains is None:
        return [(name,) for name in domains if spec.train_domains != [name]]
    return sorted(tuple(sorted(group)) for group in spec.test_domains)
