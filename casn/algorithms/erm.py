"""Empirical risk minimisation: cross-entropy on the pooled training domains."""

from torch import Tensor
from torch.nn import functional as F

from casn.algorithms.base import Algorithm, descend
from casn.hyperparameters import HParams


class ERM(Algorithm):
    def __init__(self, width: int, classes: int, hparams: HParams) -> None:
        super().__init__(width, classes, hparams)
        self.optimiser = self.adam(self.parameters())

    def update(self, x: Tensor, y: Tensor, step: int) -> dict[str, Tensor]:
        loss = F.cross_entropy(self.predict(x.flatten(0, 1)), y.flatten())
        descend(self.optimiser, loss)
        return {"loss": loss}
