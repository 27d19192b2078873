"""Baselines that pull the domains' features together: MMD (Li et al., CVPR 2018) and CORAL
(Sun and Saenko, ECCV 2016)."""

from collections.abc import Callable
from typing import ClassVar

from torch import Tensor

from casn.algorithms.base import Algorithm, risk
from casn.algorithms.hyperparameters import Hyperparameter, Range
from casn.algorithms.penalties import coral_penalty, mmd_penalty


class _Alignment(Algorithm):
    min_domains = 2
    name: ClassVar[str]
    penalty: ClassVar[Callable[[Tensor], Tensor]]

    def update(self, x: Tensor, y: Tensor, step: int) -> dict[str, Tensor]:
        features = self.features(x)
        fit, gap = risk(self.classifier(features), y), type(self).penalty(features)
        loss = fit + self.hparams[f"{self.name}_weight"] * gap
        self.descend(loss)
        return {"risk": fit, self.name: gap, "loss": loss}


class MMD(_Alignment):
    """It penalises the kernel MMD between the domains' features.

    Hyperparameters:
        mmd_weight: The weight of the penalty on the distance (MMD) between the domains' features.
    """

    name, penalty = "mmd", mmd_penalty
    hyperparameters = (
        Hyperparameter(name="mmd_weight", default=1.0, search=Range(0.1, 10, log=True)),
    )


class CORAL(_Alignment):
    """It penalises gaps between the means and covariances of the domains' features.

    Hyperparameters:
        coral_weight: The weight of the penalty on gaps between the domains' feature means and
            covariances.
    """

    name, penalty = "coral", coral_penalty
    hyperparameters = (
        Hyperparameter(name="coral_weight", default=1.0, search=Range(0.1, 10, log=True)),
    )
