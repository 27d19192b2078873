"""From a spec and its data to the cells of a sweep."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from analysis.record.rules import RULES
from analysis.record.schema import Plan, domain_label
from casn.data.dataset import Dataset
from casn.data.open import open_dataset
from casn.data.problems import counted, listed
from casn.data.splits import MIN_DOMAIN_SIZE, Splits
from casn.errors import InputError
from casn.folds import SPLITTERS, Earlier, Fold, Splitter
from tune.search.samplers import grid_bound, grid_configs
from tune.search.space import AlgorithmSpec
from tune.spec.backbones import check_backbones
from tune.spec.model import check_model_fits
from tune.spec.schema import NOTHING_HELD_OUT, Spec, spec_error

MAX_TRIALS = 1_000_000
TRIED = 64
"""The most splits that are made to see that none is empty. A later one would fail its trials."""


def open_data(spec: Spec) -> Dataset:
    """The spec's data set, checked against its model."""
    check_backbones(spec)
    data = open_dataset(spec.dataset if spec._frame is None else spec._frame, spec.data.options)
    check_model_fits(spec, data)
    return data


def make_plan(spec: Spec, rows: Mapping[str, AlgorithmSpec], data: Dataset) -> Plan:
    """Of a sweep, whose table needs held-out domains or the data's own test rows."""
    if spec.test_domains == NOTHING_HELD_OUT and data.split is None:
        raise spec_error(
            spec,
            "`test_domains: none` leaves a sweep nothing to measure, unless the data has test rows "
            "of its own and `data.splits` is given. To train one model, run `casn train` with "
            "--checkpoint FILE. For a domain called none, write [none].",
        )
    plan = lay_out(spec, rows, data)
    if spec.test_domains == NOTHING_HELD_OUT:
        _check_subpopulations(spec, data)
    return plan


def lay_out(spec: Spec, rows: Mapping[str, AlgorithmSpec], data: Dataset) -> Plan:
    splitter, other_runs = splitter_of(spec, data), RULES[spec.selection].needs_other_runs
    needed = max(row.code.algorithm.min_domains for row in rows.values()) + other_runs
    _check_names(spec, data.domains)
    test_domains = sorted(tuple(sorted(group)) for group in spec.test_domains or ())
    if not (test_domains := test_domains or splitter.held_out(needed)):
        raise spec_error(
            spec,
            f"no domain is left to hold out with {needed} to train on{_earlier(spec)}. List fewer "
            "in val_domains, more in train_domains, or rows that need fewer.",
        )
    grid = spec.search.method == "grid"
    per_cell = sum(grid_bound(row) if grid else _draws(spec, row) for row in rows.values())
    _check_count(spec, per_cell * len(spec._first_seeds), test_domains, splitter.pool)

    folds = list(map(splitter.fold, test_domains))
    least = min(folds, key=lambda fold: len(fold.train))
    left = len(least.train)
    _check_enough(spec, rows, f"holding out {domain_label(least.test) or 'none'} leaves", left)
    if other_runs:
        _check_enough(spec, rows, f"{spec.selection} leaves", left - 1)
    if per_step := spec.train.domains_per_step:
        _check_enough(spec, rows, "train.domains_per_step gives each step", per_step)
    _check_domains(spec, data, folds)
    if other_runs:
        _check_no_shared_group(spec, data, folds)
    grids = {name: grid_configs(row) for name, row in rows.items()} if grid else {}
    return Plan(
        budgets={name: len(grids[name]) if grid else _draws(spec, rows[name]) for name in rows},
        grids=grids,
        test_domains=test_domains,
        seeds=sorted(spec._first_seeds),
    )


def _draws(spec: Spec, row: AlgorithmSpec) -> int:
    return 1 if row.row.is_majority and grid_bound(row) == 1 else spec.search.trials


def splitter_of(spec: Spec, data: Dataset) -> Splitter:
    return SPLITTERS[spec.train_on](data.domains, spec.train_domains, spec.val_domains)


def _check_count(
    spec: Spec, per_group: int, test_domains: list[tuple[str, ...]], usable: Sequence[str]
) -> None:
    """A group of runs is known by the few domains that it lacks, so counting needs little room."""
    groups, more = len(test_domains), ""
    if RULES[spec.selection].needs_other_runs:
        own = {frozenset(group).intersection(usable) for group in test_domains}
        auxiliary: set[tuple[str, ...]] = set()
        for lacked in own:
            if (groups + len(auxiliary)) * per_group > MAX_TRIALS:
                more = "over "
                break
            needed = (lacked | {name} for name in usable)
            auxiliary.update(tuple(sorted(one)) for one in needed if one not in own)
        groups += len(auxiliary)
    if (size := groups * per_group) > MAX_TRIALS:
        raise spec_error(
            spec,
            f"that makes {more}{size:,} trials, and the limit is {MAX_TRIALS:,}. "
            "Use fewer trials, seeds, held-out domains or grid values.",
        )


def _check_domains(spec: Spec, data: Dataset, folds: list[Fold]) -> None:
    counts = data.counts()
    used = set().union(*(fold.train + fold.test for fold in folds))
    if small := [name for name in sorted(used) if sum(counts[name].values()) < MIN_DOMAIN_SIZE]:
        raise spec_error(
            spec,
            f"{counted(len(small), 'domain')} of under {MIN_DOMAIN_SIZE} examples cannot be split: "
            f"{listed(small)}. Leave such out with data.min_domain_size, or list the others in "
            "train_domains and test_domains.",
        )
    for fold in folds:
        for name in fold.test:
            if all(counts[name].keys().isdisjoint(counts[other]) for other in fold.train):
                known = sorted({label for other in fold.train for label in counts[other]})
                raise spec_error(
                    spec,
                    f"the held-out domain {name} has no class in common with its training domains, "
                    f"so it would score 0%. It has {listed(list(counts[name]))}, and they have "
                    f"{listed(known)}. Give each class the same name in all "
                    f"domains, or do not hold out {name}.",
                )
    if data.group is None and data.split is None:
        return
    for fold, seed in itertools.islice(itertools.product(folds, spec._first_seeds), TRIED):
        lacking = sorted(set(fold.test) - splits_of(spec, data, fold.test, seed).oracle.keys())
        if lacking and RULES[spec.selection].uses_test_data:
            problem = f"{spec.selection} needs val rows, and {lacking[0]} has none."
            raise spec_error(spec, f"{problem} Choose another selection.")


def _check_no_shared_group(spec: Spec, data: Dataset, folds: list[Fold]) -> None:
    """An auxiliary run scores a whole training domain, so the cell cannot drop a group from it."""
    if data.group is None:
        return
    names = data.domains
    group, domain = np.divmod(np.unique(data.group * len(names) + data.domain), len(names))
    for fold in folds:
        held, trained = (
            group[np.array([name in side for name in names])[domain]]
            for side in (set(fold.test), set(fold.train))
        )
        if len(np.intersect1d(held, trained)):
            raise spec_error(
                spec,
                f"examples of {domain_label(fold.test)} share {data.shared} with some of its "
                f"training domains, and {spec.selection} would select on those. Choose another "
                "selection, or keep such examples in one domain.",
            )


def splits_of(spec: Spec, data: Dataset, held_out: Sequence[str], seed: int) -> Splits:
    try:
        fold = splitter_of(spec, data).fold(held_out)
        return data.splits(fold.train, fold.test, seed, fold.validate)
    except InputError as error:
        where = f"holding out {domain_label(tuple(held_out))}, " if held_out else ""
        raise spec_error(spec, f"{where}{error}.") from None


def _check_subpopulations(spec: Spec, data: Dataset) -> None:
    if RULES[spec.selection].needs_whole_runs:
        raise spec_error(spec, f"{spec.selection} needs a held-out domain. Remove selection.")
    splits = splits_of(spec, data, (), spec._first_seeds[0])
    if untested := [name for name in splits.train if name not in splits.test]:
        raise spec_error(
            spec,
            f"`test_domains: none` scores each domain on its test rows, and {listed(untested)} "
            "has none. Give it some, or list the others in train_domains.",
        )


def _earlier(spec: Spec) -> str:
    return " under `train_on: earlier`" if spec.train_on == Earlier.name else ""


def _check_enough(spec: Spec, rows: Mapping[str, AlgorithmSpec], cause: str, left: int) -> None:
    problem = f"{cause} {left} to train on{_earlier(spec)}"
    if not left:
        raise spec_error(spec, f"{problem}. Hold out fewer domains, or train on more.")
    if needy := [row.name for row in rows.values() if row.code.algorithm.min_domains > left]:
        raise spec_error(
            spec,
            f"{problem}, too few domains for {' and '.join(needy)}. "
            "Train on more, or leave that out of `algorithms` or `exogeneity`.",
        )


def _check_names(spec: Spec, domains: Sequence[str]) -> None:
    small = " data.min_domain_size may have left it out." if spec.data.min_domain_size else ""
    named = [("test_domains", name) for group in spec.test_domains or () for name in group]
    named += [
        (key, name) for key in ("train_domains", "val_domains") for name in getattr(spec, key) or ()
    ]
    for key, name in named:
        if name not in domains:
            raise spec_error(
                spec,
                f"{key} names {name!r}, but the data's domains are {listed(domains, 30)}.{small}",
            )
