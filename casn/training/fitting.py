"""One run of a reference row, which is fitted to all its rows at once and takes no batches."""

from collections.abc import Callable, Generator

import torch

from casn.algorithms.learner import Task
from casn.algorithms.reference import Reference
from casn.data.dataset import Dataset, FeatureTable, TextTable
from casn.data.splits import Splits
from casn.hashing import derive_seed
from casn.training.balance import example_weights
from casn.training.base import BaseTrainer, TrainerConfig
from casn.training.evaluation import Evaluation, evaluated_steps


def fitted_steps(algorithm: type[Reference], steps: int, eval_every: int) -> list[int]:
    """The steps at which a reference row is evaluated."""
    evaluated = evaluated_steps(steps, eval_every)
    # Not at step 0: one small tree can win by AUROC, yet give every example the same label.
    return (evaluated[1:] if algorithm.has_stages else []) or evaluated[-1:]


class Fitter(BaseTrainer):
    """A row that grows has done the same share of its stages at each evaluation as a network has
    of its steps. Any other is evaluated once, as the last step.

    LightGBM cannot save its random state, so a resumed run grows the same trees again.
    """

    algorithm: Reference
    data: FeatureTable | TextTable

    def __init__(
        self, data: Dataset, splits: Splits, config: TrainerConfig, device: torch.device
    ) -> None:
        super().__init__(data, splits, config, device)
        assert issubclass(config.algorithm, Reference)
        task = Task(
            input_shape=self.loader.shape,
            classes=len(data.classes),
            domains=len(splits.train),
            scaler=self.preprocessor.scaler,
        )
        self.algorithm = config.algorithm(task, config.hparams).to(device)
        self.weights = example_weights(data, splits.train, config.hparams["balance"])
        self.evaluated = fitted_steps(config.algorithm, config.steps, config.eval_every)

    def fit(self, every: int = 1) -> None:
        """To the training rows, or for a timing to one in `every` of them."""
        rows, seed = self.pool[::every], derive_seed("network", self.config.seed)
        x = self.data.terms if isinstance(self.data, TextTable) else self.data.x
        self.algorithm.fit(x[rows], self.data.y[rows], self.weights[::every], seed)

    def _evaluations(self, between_steps: Callable[[], None] | None) -> Generator[Evaluation]:
        self.fit()
        for step in [step for step in self.evaluated if step >= self.step]:
            self.algorithm.grow((step + 1) / self.config.steps)
            yield self.evaluate(step)
            self.step = step + 1
            if between_steps and self.step < self.config.steps:
                between_steps()

    def evaluate(self, step: int) -> Evaluation:
        return self.evaluator.evaluate(self.algorithm, step, {})
