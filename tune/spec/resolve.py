"""The defaults that depend on the data, written into the spec, so that a sweep stores them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from analysis.record.rules import RULES
from casn.algorithms.casn import CaSNWithIRM
from casn.data.dataset import Dataset, TextTable
from casn.data.problems import listed
from casn.data.splits import TEST, TRAIN
from casn.folds import Earlier, Others, are_times, orders_of
from casn.models.text import EXAMPLE
from casn.training.defaults import (
    EVALUATIONS,
    STEPS,
    default_balance,
    default_domains_per_step,
    default_steps,
)
from tune.spec.backbones import check_backbones
from tune.spec.defaults import spec_defaults
from tune.spec.loader import is_set, load_spec
from tune.spec.schema import Spec, spec_error

TEXT_MODEL = {"backbone": EXAMPLE, "frozen": True}


def resolve(spec: Spec, data: Dataset) -> Spec:
    """`data` was opened with this spec. A key that the spec sets stays, though a list may grow."""
    defaults: dict[str, Any] = {"train_on": default_train_on(data)}
    if "train_domains" not in spec.model_fields_set:
        defaults |= given_sides(data)
    values = {key: value for key, value in defaults.items() if key not in spec.model_fields_set}
    values |= {f"data.{key}": one for key, one in data.options.changes(spec.data.options).items()}
    if isinstance(data, TextTable) and not spec.model.backbone:
        values["model"] = TEXT_MODEL | spec.model.model_dump(exclude_none=True)
    spec = load_spec(spec, values)
    algorithms = (one if isinstance(one, str) else one.algorithm for one in spec.algorithms)
    if "tfidf" in algorithms and not isinstance(data, TextTable):
        raise spec_error(
            spec,
            f"tfidf needs texts, and {data.name} is not read as such. Remove it from "
            "`algorithms`, or name a column in data.text_column.",
        )
    spec = load_spec(
        spec, {key: one for key, one in _training(spec, data) if not is_set(spec, key)}
    )
    if "balance" not in spec.space and (balance := default_balance(spec.metric, data)):
        spec = load_spec(spec, {"space.balance": balance})
    if spec.train_on == Earlier.name and len(orders_of(data.domains)) > 1:
        raise spec_error(
            spec,
            f"the domains {listed(data.domains)} may begin with the day or with the month, so "
            "their order is in doubt. Write them as 2024-01-31, or set train_on to others.",
        )
    check_backbones(spec)
    return spec


def _training(spec: Spec, data: Dataset) -> Iterator[tuple[str, Any]]:
    if spec_defaults(spec) and (steps := default_steps(data)) > STEPS:
        yield "train.steps", steps
        yield "train.eval_every", (steps - 1) // EVALUATIONS
    if per_step := default_domains_per_step(data):
        yield "train.domains_per_step", per_step
    pool = set(spec.train_domains or data.domains).difference(spec.val_domains or ())
    left = len(pool) - max(
        len(pool.intersection(one)) for one in spec.test_domains or [[*pool][:1]]
    )
    if left - RULES[spec.selection].needs_other_runs < CaSNWithIRM.min_domains:
        yield "exogeneity", ["base"]


def default_train_on(data: Dataset) -> str:
    return Earlier.name if are_times(data.domains) else Others.name


def given_sides(data: Dataset) -> dict[str, list[str]]:
    """Where the data's own splits leave some domains without train rows: what each domain does."""
    if data.split is None:
        return {}
    names = np.array(data.domains, object)
    trains, tests = (
        np.isin(range(len(names)), data.domain[data.split == s]) for s in (TRAIN, TEST)
    )
    if trains.all() or not trains.any():
        return {}
    scored = tests & ~trains if (tests & ~trains).any() else trains
    sides = {"train_domains": trains, "test_domains": scored, "val_domains": ~trains & ~scored}
    return {key: names[chosen].tolist() for key, chosen in sides.items() if chosen.any()}
