"""Which domains train, validate and are scored.

A subclass of `Splitter` in this file is all that another way to choose the training domains takes.
`analysis` reads the file too, so it must not import torch.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

Domains = tuple[str, ...]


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


SPLITTERS: dict[str, type[Splitter]] = {kind.name: kind for kind in Splitter.__subclasses__()}
