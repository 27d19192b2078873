"""What a table must say about how its sweep was run."""

import math
from collections.abc import Iterator

from analysis.record.rows import Row
from analysis.record.rules import Rule
from analysis.record.schema import Manifest
from analysis.record.sweep import Record
from analysis.record.wording import listed

HOW_TRAINED = {"features": "frozen", "fine-tuning": "fine-tuned", "small-images": "from scratch"}


def describe_network(record: Record) -> str | None:
    manifest = record.manifest
    how = "trained by DomainBed" if record.from_domainbed else HOW_TRAINED[manifest.regime]
    return f"{' and '.join(manifest.backbones)}, {how}" if manifest.backbones else None


def describe_setup(record: Record) -> list[str]:
    manifest = record.manifest
    data, found = manifest.data.name, _departures(manifest, record.rule)
    backbone = describe_network(record) or "none, the features are given"
    if record.from_domainbed:
        found += manifest.settings.departures
    else:
        found = _network_departures(manifest) + found
        if describe_network(record):
            backbone += f", in {manifest.precision}"
    if record.rule.needs_other_runs and manifest.data.has_given_splits:
        found.append("the rule selects by the training domains' test rows")
    if skipped := manifest.data.skipped:
        data += f", without {len(skipped):,} damaged image{'s' * (len(skipped) > 1)}"
    return [
        f"Data: {data}. Backbone{'s' * (len(manifest.backbones) > 1)}: {backbone}.",
        f"Departures from DomainBed's protocol, the usual benchmark: {'; '.join(found) or 'none'}.",
        *dict.fromkeys(_named(row) for row in manifest.planned_rows if row.name != row.algorithm),
        *_repeats(manifest),
    ]


def _repeats(manifest: Manifest) -> Iterator[str]:
    """A count of trials overstates the search of a row that has fewer configurations."""
    few: dict[str, int] = {}
    for row, budget in manifest.plan.budgets.items():
        space = manifest.rows[row].space
        if space and all(isinstance(values, list) for values in space.values()):
            size = math.prod(map(len, space.values()))
            few |= {manifest.rows[row].name: size} if size < budget else {}
    if few:
        sizes = listed(f"{row} has at most {size}" for row, size in few.items())
        yield f"Some trials repeat others, for lack of configurations: {sizes}."


def _named(row: Row) -> str:
    own = f", with the spec's search for {', '.join(row.given)}" if row.given else ""
    return f"The row {row.name} is {row.algorithm}{own}."


def _network_departures(manifest: Manifest) -> list[str]:
    if manifest.regime == "features":
        return ["a head on fixed features, without fine-tuning or augmentation"]
    found = ["mixed precision"] * (manifest.precision == "bf16")
    if manifest.regime == "fine-tuning" and not manifest.settings.augment_validation:
        found.append("validation images are not augmented")
    return found


def _departures(manifest: Manifest, rule: Rule) -> list[str]:
    settings = manifest.settings
    found = []
    # DomainBed evaluates its small data sets more often.
    small = manifest.regime == "small-images" or "MNIST" in manifest.data.name
    if settings.method != "random":
        found.append(f"{'TPE' if settings.method == 'tpe' else 'grid'} search, not random")
    if settings.patience:
        last = ", and the oracle reads each trial's last step" * rule.uses_test_data
        found.append(f"a trial ends when it stops improving (patience {settings.patience}){last}")
    if settings.early_stopping:
        found.append("trials that validated badly were stopped early")
    for label, ours, theirs in (
        ("trials per domain and seed", 20 if settings.method == "grid" else settings.trials, 20),
        ("seeds", manifest.plan.seeds, [0, 1, 2]),
        ("steps", settings.steps, 5001),
        ("evaluation every", settings.eval_every, 100 if small else 300),
    ):
        if ours != theirs:
            found.append(f"{label} {_plain(ours)}, not {_plain(theirs)}")
    tested = {domain for group in manifest.plan.test_domains for domain in group}
    aside = tested.union(settings.val_domains or ())
    if not tested:
        found.append("no domain is held out: one model is scored on each domain's own test rows")
    elif never := [domain for domain in manifest.data.domains if domain not in aside]:
        found.append(f"never held out: {listed(never)}")
    if any(len(group) > 1 for group in manifest.plan.test_domains):
        found.append("a column such as a+b is the mean of domains held out together")
    if given := dict.fromkeys(name for row in manifest.planned_rows for name in row.given):
        found.append(f"the spec sets the search for {', '.join(given)}")
    if manifest.splitter.departure:
        found.append(manifest.splitter.departure)
    if settings.train_domains:
        found.append(f"training domains limited to {listed(settings.train_domains)}")
    if settings.val_domains:
        found.append(f"kept for validation and never trained on: {listed(settings.val_domains)}")
    if settings.domains_per_step:
        found.append(f"each step draws at most {settings.domains_per_step} training domains")
    return found + manifest.data.notes


def _plain(value: int | list[int]) -> str:
    return "/".join(map(str, value)) if isinstance(value, list) else f"{value:,}"
