"""CaSN (Yang et al., NeurIPS 2023), its three exogeneity variants and its ablation.

    min over φ, w;  max over ξ:   M + SF + λ·(KL_c + KL_c̄)    subject to ‖c − c̄‖ > δ

φ is `encoder`, w is `classifier` and ξ is `intervener`. docs/method.md explains the choices.
"""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from casn.algorithms.base import Algorithm, risk
from casn.algorithms.bounds import kl_from_prior, mean_kl_from_prior, zero_one_terms
from casn.algorithms.hyperparameters import Choice, Hyperparameter, Range, Regime
from casn.algorithms.penalties import irm_penalty, mmd_penalty
from casn.models.heads import Intervener

LAMBDA = Hyperparameter(name="lambda", default=0.01, search=Range(1e-3, 1e-1, log=True))
VARIANCE = Hyperparameter(name="variance", default="fixed", options=("fixed", "learned"))
FINE_TUNING_LR = 1e-4
"""The paper's default, where DomainBed's is 5e-5."""


class _Gaussian(Algorithm):
    """Its encoder gives a distribution over c, so it has the head also on a backbone.

    Hyperparameters:
        lambda: λ, the weight of the KL terms, which pull the features towards a standard normal
            distribution.
        variance: Whether the variance of the features' noise stays at 0.001 or is learned.
    """

    _always_has_head = True
    _encodings: list[tuple[Tensor, Any]] | None = None

    @classmethod
    def _all_hyperparameters(cls, regime: Regime) -> tuple[Hyperparameter, ...]:
        lr, *others = super()._all_hyperparameters(regime)
        return replace(lr, default=FINE_TUNING_LR) if regime is Regime.FINE_TUNING else lr, *others

    def _encode(self, x: Tensor) -> Any:
        encoded = super()._encode(x)
        if self._encodings is not None:
            self._encodings.append((x, encoded))
        return encoded

    def _predict_and_encode(self, x: Tensor) -> tuple[Tensor, Any]:
        """x is encoded a second time only if a subclass's `predict` encodes something else."""
        self._encodings = []
        try:
            logits = self.predict(x)
            found = [encoded for given, encoded in self._encodings if given is x]
        finally:
            del self._encodings
        return logits, found[0] if found else self._encode(x)


class CaSNWithoutM(_Gaussian):
    """The ablation: SF + λ·KL_c, without M, c̄ or the constraint."""

    hyperparameters = (LAMBDA, VARIANCE)

    def update(self, x: Tensor, y: Tensor, step: int) -> dict[str, Tensor]:
        mean, log_variance = self._encode(x.flatten(0, 1))
        sf = risk(self.classifier(_draw(mean, log_variance)), y)
        (kl_c,) = mean_kl_from_prior(log_variance, mean)
        loss = sf + self.hparams["lambda"] * kl_c
        self.descend(loss)
        return {"sf": sf, "kl_c": kl_c, "loss": loss}

    def _measure(
        self, x: Tensor, y: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, dict[str, Tensor]]:
        logits, (mean, log_variance) = self._predict_and_encode(x)
        at_c = self.classifier(_draw(mean, log_variance, generator)).argmax(1)
        return logits, {"sf": at_c != y, "kl_c": kl_from_prior(mean, log_variance)}


class CaSN(_Gaussian):
    """The `base` variant, which assumes X ⊥ Y given C and adds no penalty.

    Hyperparameters:
        delta: δ, the least distance by which an intervention moves the features. The paper's
            values, from 0.3 to 3, are often too low to act.
        constraint: Whether the intervention is scaled to the length δ, or a shorter one is
            penalised.
        constraint_weight: The weight of that penalty.
        adversary: Whether the network that intervenes works against the classifier now and then, or
            at every step.
        ascent_every: The number of steps between two such adversarial steps.
        ascent_lr: The learning rate of those steps.
    """

    exogeneity: ClassVar[str] = "base"
    hyperparameters: ClassVar[tuple[Hyperparameter, ...]] = (
        LAMBDA,
        Hyperparameter(name="delta", default=5.0, search=Range(3, 30, log=True), above=0),
        VARIANCE,
        Hyperparameter(name="constraint", default="exact", options=("exact", "penalty")),
        Hyperparameter(
            name="constraint_weight",
            default=0.1,
            search=Choice((0.001, 0.01, 0.1, 0.5, 0.7)),
            only_if=("constraint", "penalty"),
        ),
        Hyperparameter(name="adversary", default="periodic", options=("periodic", "strict")),
        Hyperparameter(
            name="ascent_every",
            default=500,
            search=Choice((500, 1000)),
            at_least=1,
            only_if=("adversary", "periodic"),
            share_of_run=1,
        ),
        Hyperparameter(
            name="ascent_lr",
            default=1e-5,
            search=Range(1e-6, 1e-4, log=True),
            only_if=("adversary", "periodic"),
        ),
    )

    def setup(self) -> None:
        hparams = self.hparams
        self.exact = hparams["constraint"] == "exact"
        self.intervener = Intervener(hparams["delta"] if self.exact else None)
        descending = self._network_parameters()
        if hparams["adversary"] == "periodic":
            descending += self.intervener.parameters()
            self.ascent_every, ascent_lr = hparams["ascent_every"], hparams["ascent_lr"]
        else:
            self.ascent_every, ascent_lr = 1, hparams["lr"]
        self.optimiser = self._adam(descending)
        self.ascent_optimiser = self._adam(
            self.intervener.parameters(), lr=ascent_lr, weight_decay=0
        )

    def update(self, x: Tensor, y: Tensor, step: int) -> dict[str, Tensor]:
        terms = self.surrogates(x, y, step)
        terms["loss"] = self.objective(terms)
        if not self.exact:
            terms["loss"] = terms["loss"] + self.constraint_penalty(terms)
        self.descend(terms["loss"])
        if (step + 1) % self.ascent_every == 0:
            self.ascend(x, y, step)
        return terms

    def ascend(self, x: Tensor, y: Tensor, step: int) -> None:
        """One step of ξ alone up the objective. It still minimises the constraint's penalty."""
        terms = self.surrogates(x, y, step)
        loss = self.constraint_penalty(terms) - self.objective(terms)
        self.ascent_optimiser.zero_grad()
        loss.backward(inputs=list(self.intervener.parameters()))
        self.ascent_optimiser.step()

    def surrogates(self, x: Tensor, y: Tensor, step: int) -> dict[str, Tensor]:
        """The differentiable stand-ins for the bound terms, from one draw of c."""
        mean, log_variance = self._encode(x.flatten(0, 1))  # (domains·batch, 64)
        c = _draw(mean, log_variance)
        shift = self.intervener(c)
        logits = self.classifier(c)
        logits_bar = torch.addmm(logits, shift, self.classifier.weight.T)  # At c + shift.
        kl_c, kl_cbar = mean_kl_from_prior(log_variance, mean, mean + shift)
        terms = {
            "sf": F.cross_entropy(logits, y.flatten()),
            "m": (logits.softmax(1) * logits_bar.softmax(1)).sum() / len(c),
            "kl_c": kl_c,
            "kl_cbar": kl_cbar,
        }
        if not self.exact:
            shortfall = F.relu(self.hparams["delta"] - shift.norm(dim=1))
            terms["constraint"] = shortfall.square().mean()
        by_domain = c.unflatten(0, y.shape), logits.unflatten(0, y.shape)
        return terms | self.exogeneity_terms(*by_domain, y, step)

    def exogeneity_terms(
        self, c: Tensor, logits: Tensor, y: Tensor, step: int
    ) -> dict[str, Tensor]:
        """The variant's penalty, unweighted and under the variant's name."""
        return {}

    def objective(self, terms: dict[str, Tensor]) -> Tensor:
        divergence = terms["kl_c"] + terms["kl_cbar"]
        total = torch.add(terms["m"] + terms["sf"], divergence, alpha=self.hparams["lambda"])
        if self.exogeneity in terms:
            total = total.add(
                terms[self.exogeneity], alpha=self.hparams[f"{self.exogeneity}_weight"]
            )
        return total

    def constraint_penalty(self, terms: dict[str, Tensor]) -> Tensor | float:
        return 0.0 if self.exact else self.hparams["constraint_weight"] * terms["constraint"]

    def _measure(
        self, x: Tensor, y: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, dict[str, Tensor]]:
        logits, (mean, log_variance) = self._predict_and_encode(x)
        c = _draw(mean, log_variance, generator)
        second = _draw(mean, log_variance, generator)
        shift = self.intervener(second)
        at_c, at_cbar = self.classifier(c).argmax(1), self.classifier(second + shift).argmax(1)
        return logits, {
            **zero_one_terms(at_c, at_cbar, y),
            "kl_c": kl_from_prior(mean, log_variance),
            "kl_cbar": kl_from_prior(mean + shift, log_variance),
        }


class CaSNWithIRM(CaSN):
    """Assumes that the domain is independent of Y given C.

    Hyperparameters:
        irm_weight: The weight of the IRM penalty.
        irm_anneal: The step at which the IRM penalty sets in. On features, the default and the
            search are a tenth of these.
    """

    exogeneity = "irm"
    min_domains = 2
    hyperparameters = (
        *CaSN.hyperparameters,
        # The paper's weights, 0.01 and less, leave this variant the same as `base`.
        Hyperparameter(name="irm_weight", default=0.1, search=Range(1e-3, 1.0, log=True)),
        Hyperparameter(
            name="irm_anneal",
            default=1000,
            search=Choice((500, 1000)),
            share_of_run=0.5,
            marks_onset=True,
        ),
    )

    @classmethod
    def _all_hyperparameters(cls, regime: Regime) -> tuple[Hyperparameter, ...]:
        """On features, most winners would else come from before the penalty."""
        early = regime is Regime.FEATURES
        return tuple(
            replace(h, default=100, search=Choice((50, 100)))
            if early and h in CaSNWithIRM.hyperparameters and h.name == "irm_anneal"
            else h
            for h in super()._all_hyperparameters(regime)
        )

    def exogeneity_terms(
        self, c: Tensor, logits: Tensor, y: Tensor, step: int
    ) -> dict[str, Tensor]:
        return {"irm": irm_penalty(logits, y)} if step >= self.hparams["irm_anneal"] else {}


class CaSNWithMMD(CaSN):
    """Assumes that the domain is independent of C.

    Hyperparameters:
        mmd_weight: The weight of the penalty on the distance (MMD) between the domains' features.
    """

    exogeneity = "mmd"
    min_domains = 2
    hyperparameters = (*CaSN.hyperparameters, Hyperparameter(name="mmd_weight", default=1.0))

    def exogeneity_terms(
        self, c: Tensor, logits: Tensor, y: Tensor, step: int
    ) -> dict[str, Tensor]:
        return {"mmd": mmd_penalty(c)}


def _draw(mean: Tensor, log_variance: Tensor, generator: torch.Generator | None = None) -> Tensor:
    noise = torch.randn(mean.shape, generator=generator, device=mean.device)
    return torch.addcmul(mean, noise, (0.5 * log_variance).exp())
