"""Invariant risk minimisation (Arjovsky et al., 2019): one classifier best in every domain."""

from torch import Tensor

from casn.algorithms.base import Algorithm, risk
from casn.algorithms.hyperparameters import Hyperparameter, Range
from casn.algorithms.penalties import irm_penalty


class IRM(Algorithm):
    """It adds the IRM penalty to the cross-entropy.

    Hyperparameters:
        irm_weight: The weight of the IRM penalty from the step `irm_anneal` on. Before that it is
            1.
        irm_anneal: The step at which the penalty gets its full weight.
    """

    min_domains = 2
    hyperparameters = (
        Hyperparameter(name="irm_weight", default=100.0, search=Range(0.1, 1e5, log=True)),
        Hyperparameter(
            name="irm_anneal",
            default=500,
            search=Range(1, 10_000, log=True, integer=True),
            share_of_run=0.5,
            marks_onset=True,
        ),
    )

    def update(self, x: Tensor, y: Tensor, step: int) -> dict[str, Tensor]:
        anneal = self.hparams["irm_anneal"]
        if step == anneal:
            self.optimiser = None  # Adam's moments do not fit the jump in the gradient's size.
        logits = self.predict(x)
        terms = {"risk": risk(logits, y), "irm": irm_penalty(logits, y)}
        weight = self.hparams["irm_weight"] if step >= anneal else 1.0
        loss = terms["risk"] + weight * terms["irm"]
        self.descend(loss)
        return terms | {"loss": loss}
