"""Checking what a user's algorithm declares, before any trial depends on it."""

import inspect
import re

from casn.algorithms.base import Algorithm
from casn.algorithms.hyperparameters import Choice, Hyperparameter, Range, Regime
from casn.algorithms.registry import ALGORITHMS
from casn.errors import suggest

RESERVED = {
    "algorithm", "error", "exogeneity", "key", "seconds", "seed", "selected", "status", "step",
    "test_accuracy", "test_domain", "train_domains", "trial", "val_accuracy", "casn", *ALGORITHMS,
}  # fmt: skip
"""Hyperparameters stand beside these in the spec's space, in MLflow and in tables of trials."""


def check_declaration(algorithm: type[Algorithm]) -> None:
    """A ValueError names the fault and the fix."""
    if inspect.isabstract(algorithm):
        raise ValueError("it has no `update(self, x, y, step)`. Define that")
    if not (isinstance(algorithm.min_domains, int) and algorithm.min_domains >= 1):
        raise ValueError("its min_domains must be a whole number from 1")
    declared = algorithm.hyperparameters
    if not (
        isinstance(declared, tuple | list) and all(isinstance(h, Hyperparameter) for h in declared)
    ):
        raise ValueError("its hyperparameters must be a list of casn.Hyperparameter")
    taken = {*RESERVED, algorithm.__name__.lower()}
    for h in declared:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", str(h.name)):
            raise ValueError(f"name the hyperparameter {h.name!r} in a to z, digits and _")
        if h.name in taken:
            raise ValueError(f"the name {h.name} is taken. Rename that hyperparameter")
        taken.add(h.name)
        try:
            _check_values(h)
        except ValueError as error:
            raise ValueError(f"its hyperparameter {h.name} {error}") from None
    earlier: dict[str, Hyperparameter] = {}
    for h in algorithm._all_hyperparameters(Regime.FEATURES):
        if h.only_if is not None:
            _check_condition(h, earlier)
        earlier[h.name] = h


def _check_condition(h: Hyperparameter, earlier: dict[str, Hyperparameter]) -> None:
    where = f"the only_if of its hyperparameter {h.name}"
    if not (isinstance(h.only_if, tuple | list) and len(h.only_if) == 2):
        raise ValueError(f'{where} must be a name and a value, as in ("norm", "l1")')
    switch, needed = str(h.only_if[0]), h.only_if[1]
    if switch not in earlier:
        hint = suggest(switch, earlier).removesuffix(".")
        raise ValueError(f"{where} names {switch}, which is not declared before it. {hint}")
    try:
        value = earlier[switch].parse(needed)
    except ValueError as error:
        raise ValueError(f"{where} can never hold, since {switch} {error}") from None
    if value != needed:
        raise ValueError(f"{where} can never hold. Write {value!r} for {needed!r}")


def _check_values(h: Hyperparameter) -> None:
    if type(h.default) not in (int, float, str) or isinstance(h.default, str) != bool(h.options):
        raise ValueError("needs a number as its default, or a text that is among its `options`")
    if any(not isinstance(option, str) or option != option.lower() for option in h.options):
        raise ValueError("needs texts in lower case as its options")
    h.parse(h.default)
    if isinstance(h.search, Choice) and isinstance(h.search.values, tuple | list):
        if not h.search.values:
            raise ValueError("has an empty Choice. Give it values")
        for value in h.search.values:
            h.parse(value)
    elif isinstance(h.search, Range) and not h.options:
        if h.search.integer != isinstance(h.default, int):
            raise ValueError(
                "needs a default such as 1.0 with an ordinary Range, "
                "and one such as 1 with integer=True"
            )
        if not (h.search.low < h.search.high and (h.search.low > 0 or not h.search.log)):
            raise ValueError("needs a Range whose low is below high, and above 0 on a log scale")
        h.parse(h.search.nearest(h.search.low))
        h.parse(h.search.top)
    elif h.search is not None:
        raise ValueError("needs casn.Range(low, high) or casn.Choice([…]) as its search")
