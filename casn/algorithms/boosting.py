"""The reference row `boosting`: LightGBM grows the trees, and tensors hold them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from casn.algorithms.hyperparameters import Choice, HParams, Hyperparameter, Range
from casn.algorithms.learner import Task
from casn.algorithms.reference import Reference, take_sizes

TREES_AT_ONCE = 256
"""In prediction, whose memory grows with these times the batch."""


class Forest(nn.Module):
    """Trees as one list of nodes. An example goes to a node's `left`, or to the node after that
    if its `feature` is above the `threshold`. A leaf leads to itself."""

    roots: Tensor
    """(rounds, outputs)."""
    left: Tensor
    feature: Tensor
    threshold: Tensor
    value: Tensor

    def __init__(self, depth: int) -> None:
        super().__init__()
        self.depth = depth
        self.register_buffer("roots", torch.zeros(0, 0, dtype=torch.int64))
        for name in ("left", "feature"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.int64))
        for name in ("threshold", "value"):
            self.register_buffer(name, torch.zeros(0))
        self.register_load_state_dict_pre_hook(take_sizes)

    def extend(self, trees: Sequence[Mapping[str, Any]], outputs: int) -> None:
        """Add whole rounds, from `Booster.dump_model`."""
        first, nodes, rows = len(self.left), [tree["tree_structure"] for tree in trees], []
        for place, node in enumerate(nodes, first):  # It grows as the children are found.
            if "leaf_value" in node:
                rows.append((place, 0, math.inf, node["leaf_value"]))
            else:
                rows.append((first + len(nodes), node["split_feature"], node["threshold"], 0))
                nodes += node["left_child"], node["right_child"]
        left, feature, exact, value = torch.tensor(rows, dtype=torch.float64).T
        # Rounded down, a threshold divides float32 inputs exactly as LightGBM's float64 does.
        near = exact.float()
        threshold = near.where(near <= exact, near.nextafter(torch.tensor(-math.inf)))
        self.roots = self.roots.view(-1, outputs)
        roots = torch.arange(first, first + len(trees)).view(-1, outputs)
        added = {"roots": roots, "left": left, "feature": feature, "threshold": threshold}
        for name, values in (added | {"value": value}).items():
            old = self.get_buffer(name)
            setattr(self, name, torch.cat([old, values.to(old.device, old.dtype)]))

    def forward(self, x: Tensor) -> Tensor:
        """(n, outputs): the sum of the leaves that each of x (n, width) reaches."""
        outputs, sums = self.roots.shape[1], []
        for roots in self.roots.split(max(1, TREES_AT_ONCE // outputs)):
            node = roots.view(1, -1).expand(x.shape[0], -1)  # (n, trees)
            for _ in range(self.depth):
                above = x.gather(1, _at(self.feature, node)) > _at(self.threshold, node)
                node = _at(self.left, node) + above.long()
            sums.append(_at(self.value, node).unflatten(1, roots.shape).sum(1))
        return torch.stack(sums).sum(0)


def _at(values: Tensor, node: Tensor) -> Tensor:
    """values[node], several times as fast on a CPU."""
    return values.expand(node.shape[0], -1).gather(1, node)


class Boosting(Reference):
    """Gradient-boosted trees. Its `classifier` only rules out the classes that training lacked.

    Hyperparameters:
        boosting_rounds: The number of boosting rounds.
        boosting_lr: The learning rate, by which each tree is shrunk.
        boosting_depth: The greatest depth of a tree.
        boosting_min_leaf: The fewest examples in a leaf.
        boosting_columns: The share of the features that each split tries.
        boosting_l2: The L2 penalty on the leaves' values.
    """

    has_stages = True
    hyperparameters = (
        Hyperparameter(name="boosting_rounds", default=300, at_least=1, at_most=100_000),
        Hyperparameter(
            name="boosting_lr", default=0.05, search=Range(0.02, 0.2, log=True), above=0
        ),
        Hyperparameter(
            name="boosting_depth", default=6, search=Choice((2, 3, 4, 6, 8)), at_least=1, at_most=16
        ),
        Hyperparameter(
            name="boosting_min_leaf", default=20, search=Choice((5, 10, 20, 50)), at_least=1
        ),
        Hyperparameter(
            name="boosting_columns", default=0.5, search=Range(0.1, 1), above=0, at_most=1
        ),
        Hyperparameter(name="boosting_l2", default=1.0, search=Range(0.1, 100, log=True)),
    )
    output_of: Tensor
    """By class, its column among a column of zeros and the forest's outputs."""

    def __init__(self, task: Task, hparams: HParams) -> None:
        super().__init__(task, hparams)
        self.forest, self.booster = Forest(self.hparams["boosting_depth"]), None
        self.register_buffer("output_of", torch.zeros(self.n_classes, dtype=torch.int64))

    def predict(self, x: Tensor) -> Tensor:
        logits = super().predict(x)
        if not len(self.forest.roots):
            return logits
        sums = nn.functional.pad(self.forest(x.reshape(-1, x.shape[-1])), (1, 0))
        return logits + sums.index_select(1, self.output_of).view_as(logits)

    def _fit(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, seed: int) -> None:
        import lightgbm  # After torch, so that on Linux both use torch's copy of OpenMP.

        hparams, classes = self.hparams, len(self.present)
        # Two classes have a single output: the second's lead over the first.
        self.outputs = 1 if classes == 2 else classes
        self._set(self.output_of, np.arange(classes) + (classes > 2))
        settings = {
            "objective": "binary" if classes == 2 else "multiclass",
            "num_class": self.outputs,
            "learning_rate": hparams["boosting_lr"],
            "max_depth": hparams["boosting_depth"],
            "num_leaves": 2 ** hparams["boosting_depth"],
            # On a small table, the usual size would allow no split at all.
            "min_data_in_leaf": max(1, min(hparams["boosting_min_leaf"], len(y) // (2 * classes))),
            "feature_fraction_bynode": hparams["boosting_columns"],
            "lambda_l2": hparams["boosting_l2"],
            "max_bin": 63,
            "use_missing": False,
            "feature_pre_filter": False,
            "seed": seed % 2**31,
            "deterministic": True,
            "force_col_wise": True,  # Or else LightGBM chooses by timing both ways.
            "num_threads": torch.get_num_threads(),
            "verbosity": -1,
        }
        self.booster = lightgbm.Booster(
            settings, lightgbm.Dataset(x, y, weight=weights, params=settings)
        )
        self.rounds = 0

    def grow(self, share: float) -> None:
        if self.booster is None:
            return
        while self.rounds < math.ceil(share * self.hparams["boosting_rounds"]):
            self.booster.update()  # It adds no trees where it finds no split.
            self.rounds += 1
        if self.booster.current_iteration() > (known := len(self.forest.roots)):
            trees = self.booster.dump_model(start_iteration=known)["tree_info"]
            self.forest.extend(trees, self.outputs)
