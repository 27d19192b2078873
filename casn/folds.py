"""Which domains train, validate and are scored.

A subclass of `Splitter` in this file is all that another way to choose the training domains takes.
`analysis` reads the file too, so it must not import torch.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import ClassVar

Domains = tuple[str, ...]
YEAR_FIRST = r"(19|20)\d\d((0[1-9]|1[0-2])(\d\d)?|[-–/._ ]?[QHW]\d\d?|[-–/._]\d[\d\-/._:+ TZ]*)?"
"""Such as 2019, 2019-03-31, 201903, 2019Q1 or 2019/20."""
DATES = (
    *(
        f"{first}{mark}{second}{mark}{year}"
        for first, second in (("%d", "%m"), ("%m", "%d"), ("%d", "%b"))
        for mark in "/.-"
        for year in ("%Y", "%y")
    ),
    "%m/%Y", "%m.%Y", "%m-%Y", "%b %Y", "%B %Y", "%b-%Y", "%b-%y", "%Y-%b", "%d %b %Y", "%d %B %Y",
    "%b %d, %Y", "%B %d, %Y",
)  # fmt: skip


@dataclass(frozen=True)
class Fold:
    train: Domains
    validate: Domains = ()
    """They never train. Each training domain also keeps some of its examples for validation."""
    test: Domains = ()
    """Held out and scored. Within a sweep, they are the fold's name."""


@dataclass(frozen=True)
class Splitter(ABC):
    """Makes a sweep's folds from the data's domains and the spec's lists of them."""

    name: ClassVar[str]
    """The spec's `train_on`."""
    departure: ClassVar[str | None] = None
    """How it differs from DomainBed's protocol, for the notes of a table."""
    nests: ClassVar[bool] = False
    """Whether holding out one more domain takes just that one out of training, as
    leave-one-domain-out needs."""
    domains: Sequence[str]
    train_domains: Sequence[str] | None = None
    val_domains: Sequence[str] | None = None

    @cached_property
    def pool(self) -> Domains:
        """The domains that may train."""
        usable = set(self.train_domains or self.domains).difference(self.val_domains or ())
        return tuple(name for name in self.domains if name in usable)

    def fold(self, test: Sequence[str]) -> Fold:
        train = self.train(tuple(test)) if test else self.pool
        return Fold(train, tuple(sorted(self.val_domains or ())), tuple(test))

    @abstractmethod
    def train(self, test: Domains) -> Domains:
        """Those of the pool that train while `test` is held out."""

    def held_out(self, fewest: int) -> list[Domains]:
        """For `test_domains: all`: each domain that leaves at least `fewest` to train on."""
        return [test for test in self._each() if len(self.train(test)) >= fewest]

    def _each(self) -> list[Domains]:
        return [(name,) for name in self.domains if name not in (self.val_domains or ())]


class Others(Splitter):
    name, nests = "others", True

    def held_out(self, fewest: int) -> list[Domains]:
        """If that leaves too few, the spec's check says for which rows."""
        return [test for test in self._each() if test != self.pool]

    def train(self, test: Domains) -> Domains:
        held_out = set(test)
        return tuple(name for name in self.pool if name not in held_out)


class Earlier(Splitter):
    name = "earlier"
    departure = "each held-out domain is scored by models that trained only on earlier domains"

    @cached_property
    def rank(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(orders_of(self.domains)[0])}

    def train(self, test: Domains) -> Domains:
        first = min(self.rank[name] for name in test)
        return tuple(name for name in self.pool if self.rank[name] < first)


def are_times(domains: Sequence[str]) -> bool:
    """Whether all are years or dates."""
    return all(re.fullmatch(YEAR_FIRST, name) for name in domains) or bool(_by_date(domains))


def orders_of(domains: Sequence[str]) -> list[Domains]:
    """From the earliest to the latest. Dates such as 01/02/2024 may have more than one order."""
    with suppress(ValueError):
        return _by_date(domains) or [tuple(sorted(domains, key=_number))]
    return [tuple(sorted(domains, key=_words_and_numbers))]


def _by_date(domains: Sequence[str]) -> list[Domains]:
    orders = []
    for form in DATES:
        with suppress(ValueError):
            dated = sorted((datetime.strptime(name, form), name) for name in domains)
            orders.append(tuple(name for _, name in dated))
    return list(dict.fromkeys(orders))


def _number(name: str) -> float:
    return float(name.replace("_", " "))  # To Python, 2019_10 is a number.


def _words_and_numbers(name: str) -> list[str | int]:
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


SPLITTERS: dict[str, type[Splitter]] = {kind.name: kind for kind in Splitter.__subclasses__()}
