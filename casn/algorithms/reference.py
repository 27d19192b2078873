"""The reference rows, which train no network: their common class, `majority` and `logistic`.

A library fits each on the CPU. The result is copied into tensors, so that it is stored, moved and
exported like a network, and predicts without that library.
"""

import warnings
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from casn.algorithms.hyperparameters import BALANCE, HParams, Hyperparameter, Range, Regime
from casn.algorithms.learner import Learner, Task
from casn.data.tables.encoding import PIECE_ROWS
from casn.models.scaling import EMBEDDING_LENGTH

ABSENT = -1e4
"""The logit of a class that no training row has. It is finite, and its probability is 0."""
TIE_BREAK = 1e-5
MAX_ITERATIONS = 1000


class Reference(Learner):
    """Its `classifier` takes the scaled input, and it is fitted to all rows at once."""

    has_stages: ClassVar[bool] = False
    """Whether it grows in stages, among which the selection rule chooses."""

    def __init__(self, task: Task, hparams: HParams) -> None:
        super().__init__(task, hparams)
        self.classifier = nn.Linear(task.input_shape[0], task.classes).requires_grad_(False)

    @classmethod
    def _all_hyperparameters(cls, regime: Regime) -> tuple[Hyperparameter, ...]:
        return *cls.hyperparameters, BALANCE

    def predict(self, x: Tensor) -> Tensor:
        return self.classifier(self._scaled(x))

    def fit(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, seed: int) -> None:
        """x: (n, width), not scaled, which it may overwrite. Only the weights' ratios count."""
        self.present, labels = np.unique(y, return_inverse=True)
        self.classifier.weight.zero_()
        self.classifier.bias.fill_(ABSENT)
        self._set(self.classifier.bias, np.zeros(len(self.present)))
        if len(self.present) > 1:
            self._fit(x, labels, weights / weights.mean(), seed)

    def grow(self, share: float) -> None:
        """After `fit`, go on to this share of its stages."""

    @abstractmethod
    def _fit(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, seed: int) -> None:
        """y indexes `present`, which has two classes or more. The weights' mean is 1."""

    def _set(self, parameter: Tensor, values: np.ndarray) -> None:
        """The entries of the classes that are present."""
        whole = parameter.cpu().numpy().copy()
        whole[self.present] = values
        parameter.copy_(torch.from_numpy(whole))


class Majority(Reference):
    """It gives every example the classes' shares of the training rows' weight."""

    def _fit(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, seed: int) -> None:
        logits = np.log(np.bincount(y, weights) / len(y)).round(9)
        # `balance: classes` makes a tie, which must not go to a rare class.
        logits[np.lexsort((np.bincount(y), logits))[-1]] += TIE_BREAK
        self._set(self.classifier.bias, logits)


class Logistic(Reference):
    """scikit-learn's logistic regression, with its L2 penalty.

    Hyperparameters:
        logistic_c: The inverse strength of the L2 penalty, scikit-learn's `C`.
    """

    hyperparameters = (
        Hyperparameter(name="logistic_c", default=1.0, search=Range(0.1, 3, log=True), above=0),
    )

    def _fit(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, seed: int) -> None:
        # At unit length, an embedding takes the same C as a table's standardised numbers.
        assert self.standardise is not None
        shrink = np.where(self.standardise.softness.cpu() == 0, 1 / EMBEDDING_LENGTH, 1)
        for piece in torch.from_numpy(x).split(PIECE_ROWS):  # x may fill much of the memory.
            piece.copy_(self._scaled(piece.to(self.classifier.bias.device)))
        x *= shrink.astype(np.float32)
        slopes, bias = regress(x, y, weights, self.hparams["logistic_c"])
        self._set(self.classifier.weight, slopes * shrink)
        self._set(self.classifier.bias, bias)


def regress(x: Any, y: np.ndarray, weights: np.ndarray, c: float) -> tuple[np.ndarray, np.ndarray]:
    """A logistic regression's slopes (classes, features) and bias (classes,)."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from threadpoolctl import threadpool_limits

    model = LogisticRegression(C=c, max_iter=MAX_ITERATIONS)
    with threadpool_limits(torch.get_num_threads()), warnings.catch_warnings():
        # As with a network that is still learning, validation judges what it has reached.
        warnings.simplefilter("ignore", ConvergenceWarning)
        model.fit(x, y, sample_weight=weights)
    # Two classes have a single logit: the second's lead over the first.
    sides = np.array([-0.5, 0.5] if len(model.classes_) == 2 else [1.0])
    return sides[:, None] * model.coef_, sides * model.intercept_


def take_sizes(module: nn.Module, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    """A hook before loading, for a module whose buffers get their sizes in fitting."""
    for name, old in module.named_buffers(recurse=False):
        setattr(module, name, old.new_empty(state[prefix + name].shape))
