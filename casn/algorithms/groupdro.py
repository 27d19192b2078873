"""Group distributionally robust optimisation (Sagawa et al., ICLR 2020, Algorithm 1)."""

import math

import torch
from torch import Tensor

from casn.algorithms.base import Algorithm, risk_by_domain
from casn.algorithms.hyperparameters import Hyperparameter, Range


class GroupDRO(Algorithm):
    """It gives more weight to the domains whose losses have been high.

    Hyperparameters:
        groupdro_eta: How fast the weight of a domain grows with its loss.
    """

    min_domains = 2
    hyperparameters = (
        Hyperparameter(name="groupdro_eta", default=0.01, search=Range(1e-3, 1e-1, log=True)),
    )
    log_weights: Tensor
    _by_size = False

    def setup(self) -> None:
        # As logarithms: a weight that had underflowed to 0 could never grow again.
        self.register_buffer("log_weights", torch.zeros(self.n_train_domains))
        self._by_size = self._options(self.hparams)["balance"] == "examples"
        self._latest_risks = torch.full_like(self.log_weights, math.log(self.n_classes))

    def update(self, x: Tensor, y: Tensor, step: int) -> dict[str, Tensor]:
        risks = risk_by_domain(self.predict(x), y)
        self.log_weights = self._raised(risks.detach()).log_softmax(0)
        weights = self.log_weights.exp()
        if not self._draws_domains:
            loss = weights @ risks
        else:  # Scaled to a sum of 1, so that the loss does not shrink with the number of domains.
            loss = self.log_weights[self.drawn_domains].softmax(0) @ risks
        self.descend(loss)
        return {"loss": loss, "largest_weight": weights.max()}

    def _raised(self, risks: Tensor) -> Tensor:
        eta = self.hparams["groupdro_eta"]
        if not self._by_size:
            return self.log_weights.index_add(0, self.drawn_domains, eta * risks)
        # A rise for each batch would favour the largest domain, and not the worst.
        self._latest_risks = self._latest_risks.scatter_reduce(
            0, self.drawn_domains, risks, "mean", include_self=False
        )
        return self.log_weights + eta * self._latest_risks
