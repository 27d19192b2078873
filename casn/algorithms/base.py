"""What every algorithm has: a network, hyperparameters, `update` and `predict`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

import torch
from torch import Tensor, nn

from casn.hyperparameters import Choice, HParams, Hyperparameter, Range
from casn.networks import CAUSE_WIDTH, Encoder, Standardise


class Algorithm(nn.Module, ABC):
    """All algorithms train the same head, so a comparison is between objectives alone."""

    version: ClassVar[int] = 1
    """Raise it with any change to the results. Sweeps then refuse to mix old and new trials."""
    min_domains: ClassVar[int] = 1
    """The fewest training domains that it can use."""
    hyperparameters: ClassVar[tuple[Hyperparameter, ...]] = (
        Hyperparameter(name="lr", default=1e-4, search=Range(1e-5, 10**-3.5, log=True), above=0),
        Hyperparameter(
            name="batch_size",
            default=32,
            search=Range(2**3, 2**5.5, log=True, integer=True),
            at_least=2,
        ),
        Hyperparameter(name="weight_decay", default=0.0, search=Range(1e-6, 1e-2, log=True)),
        Hyperparameter(name="dropout", default=0.0, search=Choice((0.0, 0.1, 0.5)), below=1),
    )

    def __init__(self, width: int, classes: int, hparams: HParams) -> None:
        super().__init__()
        self.hparams = dict(hparams)
        self.standardise = Standardise(width)
        self.encoder = Encoder(width, hparams["dropout"], hparams.get("variance") == "learned")
        self.classifier = nn.Linear(CAUSE_WIDTH, classes)

    @abstractmethod
    def update(self, x: Tensor, y: Tensor, step: int) -> dict[str, Tensor]:
        """Take one step on x: (domains, batch, width), y: (domains, batch). Returns the losses."""

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log variance of c."""
        return self.encoder(self.standardise(x))

    def predict(self, x: Tensor) -> Tensor:
        """Logits, from the mean of c."""
        return self.classifier(self.encode(x)[0])

    def measure(
        self, x: Tensor, y: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """What `predict` gives, and the bound terms per example if the algorithm has them."""
        return self.predict(x), {}

    def adam(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Adam:
        lr, weight_decay = self.hparams["lr"], self.hparams["weight_decay"]
        return torch.optim.Adam(parameters, lr=lr, weight_decay=weight_decay, fused=True)


def descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
