"""Meta-learning for domain generalisation (Li et al., AAAI 2018), to first order.

Domains are paired and gradients scaled as in DomainBed. The trial step is taken in place and
undone, which spares a copy of the network and its optimiser for each pair.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from casn.algorithms.base import Algorithm, risk
from casn.algorithms.hyperparameters import Choice, Hyperparameter, Range

ADAM_EPSILON = 1e-8


class MLDG(Algorithm):
    """It asks that a step on one domain also helps on another.

    Hyperparameters:
        mldg_beta: The weight of the loss on the meta-test domain.
        mldg_test_domains: How many training domains serve as meta-test domains in a step.
    """

    min_domains = 2
    hyperparameters = (
        Hyperparameter(name="mldg_beta", default=1.0, search=Range(0.1, 10, log=True)),
        Hyperparameter(name="mldg_test_domains", default=2, search=Choice((1, 2)), at_least=1),
    )

    def update(self, x: Tensor, y: Tensor, step: int) -> dict[str, Tensor]:
        self.optimiser = self.optimiser or self._adam(self.parameters())
        self.optimiser.zero_grad()
        parameters = [one for one in self.parameters() if one.requires_grad]
        loss = x.new_zeros(())
        for i, j in self._pairs(len(x)):
            meta_train = risk(self.predict(x[i]), y[i])
            gradients = torch.autograd.grad(meta_train, parameters, materialize_grads=True)
            with self._after_one_step(parameters, gradients):
                meta_test = self.hparams["mldg_beta"] * risk(self.predict(x[j]), y[j])
                (meta_test / len(x)).backward()
            for parameter, gradient in zip(parameters, gradients, strict=True):
                if parameter.grad is not None:
                    parameter.grad.add_(gradient, alpha=1 / len(x))
            loss += (meta_train + meta_test).detach() / len(x)
        self.optimiser.step()
        return {"loss": loss}

    def _pairs(self, domains: int) -> Iterator[tuple[int, int]]:
        """Each meta-train domain with a meta-test domain. At least one is left to train on."""
        order = torch.randperm(domains).tolist()
        cut = max(1, domains - self.hparams["mldg_test_domains"])
        return zip(order[:cut], itertools.cycle(order[cut:]))

    @contextmanager
    def _after_one_step(
        self, parameters: Sequence[Tensor], gradients: Sequence[Tensor]
    ) -> Iterator[None]:
        """The parameters as a new Adam's first step leaves them: moved by lr·g / (|g| + ε)."""
        before = [parameter.detach().clone() for parameter in parameters]
        with torch.no_grad():
            for parameter, gradient in zip(parameters, gradients, strict=True):
                g = gradient.add(parameter, alpha=self.hparams["weight_decay"])
                parameter.addcdiv_(g, g.abs().add_(ADAM_EPSILON), value=-self.hparams["lr"])
        yield
        with torch.no_grad():
            for parameter, value in zip(parameters, before, strict=True):
                parameter.copy_(value)
