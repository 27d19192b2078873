import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from casn.algorithms.registry import NETWORKS
from casn.data.splits import Splits
from casn.models.backbones import BackboneFactory
from casn.training.trainer import Trainer

ROWS = ["erm", "casn-base", "casn-no-m"]


def test_each_given_split_gets_the_logits_of_its_rows(make_trainer, table):
    data = table()
    splits = Splits(
        train={"a": np.arange(50)},
        validation={"b": np.arange(199, 150, -1)},
        test={"c": np.arange(200, 230), "a": np.arange(50, 60)},
        oracle={},
    )
    trainer = Trainer(data, splits, make_trainer("erm").config, torch.device("cpu"))
    trainer.loader.evaluation_size = 7
    *_, last = trainer.train()
    logits = trainer.algorithm.eval().predict(torch.tensor(data.x))
    domains = {split: list(found) for split, found in last.logits.items()}
    assert domains == {"validation": ["b"], "test": ["c", "a"], "val_domains": [], "oracle": []}
    for split, found in last.logits.items():
        for domain, rows in getattr(splits, split).items():
            assert_close(found[domain], logits[rows])


@pytest.mark.parametrize("row", ROWS)
def test_an_overridden_predict_is_scored_and_moves_no_bound_term(make_trainer, table, row):
    class AlwaysTheLast(NETWORKS[row]):
        def predict(self, x):
            if self.training:
                return super().predict(x)
            return super().predict(-x) * 0 + torch.arange(3)

    data = table()
    trainer = make_trainer(row, data, code=AlwaysTheLast)
    *_, last = trainer.train()
    *_, plain = make_trainer(row, data).train()
    assert last.scores["in"]["c"]["accuracy"] == (data.y[trainer.splits.test["c"]] == 2).mean()
    assert last.scores != plain.scores
    assert last.metrics == plain.metrics


@pytest.mark.parametrize("row", ROWS)
def test_the_backbone_sees_each_example_once(make_trainer, row):
    backbone = BackboneFactory(build=lambda width: nn.Linear(width, 4))
    trainer, seen = make_trainer(row, backbone=backbone), []
    trainer.algorithm.backbone.register_forward_hook(lambda _, x, out: seen.append(len(out)))
    trainer.evaluate(0)
    assert sum(seen) == 20 + 20 + 100


@pytest.mark.parametrize("row", ROWS)
def test_no_value_is_read_before_the_last_batch(make_trainer, monkeypatch, row):
    trainer, calls = make_trainer(row), []
    trainer.losses["loss"].append(1.0)
    trainer.algorithm.classifier.register_forward_hook(lambda *_: calls.append("forward"))
    for name in ("item", "cpu", "tolist", "__bool__", "__int__", "__float__"):
        read = getattr(torch.Tensor, name)
        monkeypatch.setattr(
            torch.Tensor, name, lambda self, read=read: calls.append("read") or read(self)
        )
    trainer.evaluate(0)
    assert calls[0] == "forward"
    assert "forward" not in calls[calls.index("read") :]
