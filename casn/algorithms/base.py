"""The learner that is a network, and takes one step on each batch."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from casn.algorithms.adam import LightAdam
from casn.algorithms.hyperparameters import (
    COMMON,
    TRAINING_OPTIONS,
    HParams,
    Hyperparameter,
    Regime,
)
from casn.algorithms.learner import Learner, Task
from casn.algorithms.placement import move_attributes
from casn.errors import InputError
from casn.models.heads import CAUSE_WIDTH, Encoder


class Algorithm(Learner):
    """The base class for a training objective of your own. It is a `torch.nn.Module`.

    Write `update`, and `setup` if you need more networks or optimisers. Do not write `__init__`, or
    set `backbone`, `encoder` or `standardise`. Only the members that docs/reference.md lists are
    public. See docs/algorithms.md.

    Example:
        Put this class in `vrex.py` beside the spec, below `import casn`. Then `algorithms: [erm,
        "vrex:VREx"]` adds the row `vrex`.

        >>> from torch.nn.functional import cross_entropy
        >>> class VREx(casn.Algorithm):
        ...     min_domains = 2
        ...     hyperparameters = (casn.Hyperparameter(name="vrex_weight", default=1.0),)
        ...
        ...     def update(self, x, y, step):
        ...         risks = cross_entropy(self.predict(x).mT, y, reduction="none").mean(1)
        ...         loss = risks.mean() + self.hparams["vrex_weight"] * risks.var()
        ...         self.descend(loss)
        ...         return {"loss": loss}
    """

    _always_has_head: ClassVar[bool] = False
    device: torch.device = torch.device("cpu")
    """Where its tensors are. `setup` runs on the CPU, and what it makes is moved afterwards."""

    def __init__(self, task: Task, hparams: HParams) -> None:
        super().__init__(task, hparams)
        self.n_train_domains = task.domains
        """The number of training domains."""
        self.drawn_domains = torch.arange(task.domains)
        """A tensor that says which training domains this step has: `x[i]` is from the domain
        `drawn_domains[i]`, counted from 0."""
        self._draws_domains = task.draws_domains
        self._input_rank = len(task.input_shape)
        self.backbone = task.backbone
        width = task.backbone.width if task.backbone else task.input_shape[0]
        # On fixed features all rows train one head, so that they differ in their objective alone.
        # On a backbone, baselines have DomainBed's linear classifier.
        self.encoder: nn.Module
        self.n_features: int
        """The width of what `features` gives."""
        if task.backbone is None or self._always_has_head:
            self.encoder = Encoder(width, hparams["dropout"], hparams.get("variance") == "learned")
            self.n_features = CAUSE_WIDTH
        else:
            self.encoder, self.n_features = nn.Dropout(hparams["dropout"]), width
        self.classifier = nn.Linear(self.n_features, task.classes)
        """The linear layer that turns features into logits."""
        self.optimiser: torch.optim.Optimizer | None = None
        """The optimiser that `descend` steps. You may set your own in `setup`."""
        ours = {name: getattr(self, name) for name in ("standardise", "backbone", "encoder")}
        self.setup()
        for name, part in ours.items():
            if getattr(self, name) is not part:
                raise TypeError(f"self.{name} is casn.Algorithm's own. Rename yours in `setup`")

    @cached_property
    def n_domains(self) -> int:
        """The number of training domains, where every step has them all.

        Under `train.domains_per_step` or `balance: examples`, reading it is an error.
        """
        if self._draws_domains:
            raise InputError(
                f"{type(self).__name__} uses self.n_domains, which has two meanings under "
                "train.domains_per_step and `balance: examples`. Write len(x) for the domains in "
                "a step. For what is kept by domain, make self.n_train_domains entries and index "
                "them by self.drawn_domains. Or leave that setting out."
            )
        return self.n_train_domains

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """As for any module. Tensors in plain attributes follow to the device too."""
        super().to(*args, **kwargs)
        # Not by assignment, as a subclass may have a read-only `device` of its own.
        vars(self)["device"] = device = next(self.parameters()).device
        move_attributes(self, device)
        return self

    @classmethod
    def _all_hyperparameters(cls, regime: Regime) -> tuple[Hyperparameter, ...]:
        declared = {h.name: h for h in (*COMMON[regime], *cls.hyperparameters)}
        return *declared.values(), *(h for h in TRAINING_OPTIONS if h.name not in declared)

    @classmethod
    def _options(cls, hparams: HParams) -> dict[str, Any]:
        """For the trainer, which leaves alone a class's own hyperparameter of such a name."""
        return {
            h.name: h.default if cls._declares(h.name) else hparams.get(h.name, h.default)
            for h in TRAINING_OPTIONS
        }

    def setup(self) -> None:
        """Add networks, buffers or optimisers of your own here."""

    @abstractmethod
    def update(self, x: Tensor, y: Tensor, step: int) -> Mapping[str, Tensor | float]:
        """Take one training step. You must write this method.

        Args:
            x: A batch from each domain, in the shape `(domains, batch, …)`.
            y: The class numbers, in the shape `(domains, batch)`.
            step: The number of this step, from 0.

        Returns:
            Single numbers by name, such as the loss. Each is logged as `train/NAME`.
        """

    def features(self, x: Tensor) -> Tensor:
        """Run the backbone and the head. `x` may have any leading dimensions, which are kept."""
        leading = x.shape[: -self._input_rank]
        encoded = self._encode(x.flatten(0, len(leading) - 1))
        flat = encoded[0] if isinstance(self.encoder, Encoder) else encoded
        return flat if len(leading) == 1 else flat.unflatten(0, leading)

    def predict(self, x: Tensor) -> Tensor:
        """Give the logits, in the shape `(…, n_classes)`. Evaluation calls this method."""
        return self.classifier(self.features(x))

    def descend(self, loss: Tensor) -> None:
        """Take one step of `optimiser` on a loss. If that is `None`, start Adam on all
        parameters."""
        if self.optimiser is None:
            self.optimiser = self._adam(self.parameters())
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()

    def adam(self, parameters: Iterable[nn.Parameter], **changes: Any) -> torch.optim.Adam:
        """Make an Adam with the trial's `lr` and `weight_decay`. `changes` go to its
        constructor."""
        settings = {name: self.hparams[name] for name in ("lr", "weight_decay")}
        return torch.optim.Adam(parameters, **{"fused": True, **settings, **changes})

    def _adam(self, parameters: Iterable[nn.Parameter], **changes: float) -> Any:
        """A user's class gets torch's own, to which it may add a scheduler or hooks."""
        if not self._is_ours():
            return self.adam(parameters, **changes)
        settings = {name: self.hparams[name] for name in ("lr", "weight_decay")}
        return LightAdam(parameters, **settings | changes)

    @classmethod
    def _is_ours(cls) -> bool:
        return cls.__module__.startswith("casn.")

    def _encode(self, x: Tensor) -> Any:
        """The encoder's output for a flat batch; a head gives the mean and log variance of c."""
        x = self._scaled(x)
        return self.encoder(self.backbone(x) if self.backbone else x)

    def _network_parameters(self) -> list[nn.Parameter]:
        """Those from the input to the logits."""
        parts = filter(None, (self.backbone, self.encoder, self.classifier))
        return [parameter for part in parts for parameter in part.parameters()]


def risk(logits: Tensor, y: Tensor) -> Tensor:
    """The mean cross-entropy. logits: (…, classes), y: (…)."""
    return F.cross_entropy(logits.flatten(0, -2), y.flatten())


def risk_by_domain(logits: Tensor, y: Tensor) -> Tensor:
    """Each domain's mean cross-entropy. logits: (domains, batch, classes)."""
    return F.cross_entropy(logits.flatten(0, 1), y.flatten(), reduction="none").view_as(y).mean(1)
