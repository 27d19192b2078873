"""Domain-adversarial training: DANN (Ganin et al., JMLR 2016) and its class-conditional form,
CDANN (Li et al., ECCV 2018). As in DomainBed, the two players take turns, and each turn is a step.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from casn.algorithms.base import Algorithm, risk
from casn.algorithms.hyperparameters import Choice, Hyperparameter, Range

DISCRIMINATOR_WIDTH = 256
BETA2 = 0.9


class DANN(Algorithm):
    """It hides the domain from a discriminator.

    Hyperparameters:
        dann_weight: The weight of the loss for hiding the domain from the discriminator.
        discriminator_steps: The discriminator's steps for each step of the network.
        gradient_penalty: The weight of the penalty on the discriminator's gradient.
        beta1: Adam's β₁, for the network and the discriminator.
    """

    min_domains = 2
    hyperparameters = (
        Hyperparameter(name="dann_weight", default=1.0, search=Range(0.01, 100, log=True)),
        Hyperparameter(
            name="discriminator_steps",
            default=1,
            search=Range(1, 8, log=True, integer=True),
            at_least=1,
        ),
        Hyperparameter(name="gradient_penalty", default=0.0, search=Range(0.01, 10, log=True)),
        Hyperparameter(name="beta1", default=0.5, search=Choice((0.0, 0.5)), below=1),
    )

    def setup(self) -> None:
        self.discriminator = nn.Sequential(
            nn.Linear(self.n_features, DISCRIMINATOR_WIDTH),
            nn.ReLU(),
            nn.Linear(DISCRIMINATOR_WIDTH, DISCRIMINATOR_WIDTH),
            nn.ReLU(),
            nn.Linear(DISCRIMINATOR_WIDTH, self.n_train_domains),
        )
        betas = self.hparams["beta1"], BETA2
        self.optimiser = self.adam(self._network_parameters(), betas=betas)
        self.discriminator_optimiser = self.adam(self.discriminator.parameters(), betas=betas)

    def update(self, x: Tensor, y: Tensor, step: int) -> dict[str, Tensor]:
        turns = self.hparams["discriminator_steps"]
        if (step + 1) % (turns + 1) < turns:
            with torch.no_grad():
                features = self.features(x)
            loss = self.discriminator_loss(features, y)
            self.discriminator_optimiser.zero_grad()
            loss.backward()
            self.discriminator_optimiser.step()
            return {"discriminator": loss}
        features = self.features(x)
        fit = risk(self.classifier(features), y)
        loss = fit - self.hparams["dann_weight"] * self.discriminator_loss(features, y)
        self.descend(loss)
        return {"risk": fit, "loss": loss}

    def discriminator_loss(self, features: Tensor, y: Tensor) -> Tensor:
        domain = self.drawn_domains[:, None].expand_as(y).flatten()
        seen, weights = self.condition(features.flatten(0, 1), y.flatten())
        penalty = self.hparams["gradient_penalty"]
        if penalty:
            seen.requires_grad_()
        losses = F.cross_entropy(self.discriminator(seen), domain, reduction="none")
        loss = (weights * losses).sum()
        if penalty:
            (slope,) = torch.autograd.grad(losses.sum(), seen, create_graph=True)
            loss = loss + penalty * slope.square().sum(1).mean()
        return loss

    def condition(self, features: Tensor, y: Tensor) -> tuple[Tensor, Tensor | float]:
        """What the discriminator sees, and each example's weight in its loss."""
        return features, 1 / len(y)


class CDANN(DANN):
    def setup(self) -> None:
        super().setup()
        self.class_embedding = nn.Embedding(self.n_classes, self.n_features)
        self.discriminator_optimiser.add_param_group({"params": [self.class_embedding.weight]})

    def condition(self, features: Tensor, y: Tensor) -> tuple[Tensor, Tensor | float]:
        counts = y.new_zeros(self.n_classes).index_add_(0, y, torch.ones_like(y))
        return features + self.class_embedding(y), 1 / (counts[y] * self.n_classes)
