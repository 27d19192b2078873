"""Mixup across domains (Xu et al., AAAI 2020; Yan et al., 2020)."""

import torch
from torch import Tensor

from casn.algorithms.base import Algorithm, risk_by_domain
from casn.algorithms.hyperparameters import Hyperparameter, Range
from casn.data.loaders import to_device


class Mixup(Algorithm):
    """It trains on mixtures of examples from pairs of domains.

    Hyperparameters:
        mixup_alpha: The α of the Beta(α, α) distribution from which the mixing shares are drawn.
    """

    min_domains = 2
    hyperparameters = (
        Hyperparameter(name="mixup_alpha", default=0.2, search=Range(0.1, 10, log=True), above=0),
    )

    def update(self, x: Tensor, y: Tensor, step: int) -> dict[str, Tensor]:
        # The domains stand in a random ring, and each is mixed with the next.
        ring = torch.randperm(len(x))
        partner = to_device(ring.roll(-1)[ring.argsort()], x.device)
        alpha = torch.full((len(x), 2), self.hparams["mixup_alpha"], dtype=torch.float64)
        shares = torch.distributions.Dirichlet(alpha, validate_args=False).sample()
        own = to_device(shares[:, 0].to(x.dtype).contiguous(), x.device)
        logits = self.predict(torch.lerp(x[partner], x, own.view(-1, *[1] * (x.ndim - 1))))
        risks = torch.lerp(risk_by_domain(logits, y[partner]), risk_by_domain(logits, y), own)
        loss = risks.mean()
        self.descend(loss)
        return {"loss": loss}
