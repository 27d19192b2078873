import random
from collections import deque
from dataclasses import replace

import numpy as np
import pytest
import torch

from casn.algorithms.base import risk
from casn.algorithms.erm import ERM
from casn.algorithms.registry import NETWORKS
from casn.data.open import open_dataset
from casn.models.backbones import BackboneFactory
from casn.training.state import pack, unpack


class Restless(ERM):
    """Keeps state wherever a user might, and draws from every generator."""

    def setup(self):
        self.count, self.history, self.mean = 0, [], None
        self.head = list(self.classifier.parameters())
        self.optimiser = torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)
        self.schedule = torch.optim.lr_scheduler.StepLR(self.optimiser, 2, 0.5)

    def update(self, x, y, step):
        self.count += 1
        self.history.append(random.random() + float(np.random.rand()))
        self.mean = x.mean() if self.mean is None else (self.mean + x.mean()) / 2
        loss = risk(self.predict(x * sum(self.history) / self.count + self.mean), y)
        loss.backward()
        if step % 2:
            self.optimiser.step()
            self.optimiser.zero_grad()
            self.schedule.step()
        if step == 2:
            self.encoder.requires_grad_(False)
        self.head[1].data.mul_(0.5)
        return {"loss": loss}


@pytest.mark.parametrize("row", NETWORKS)
def test_every_row_resumes_exactly(make_trainer, hparams, check_resumes, row):
    early = {name: 3 for name in ("ascent_every", "irm_anneal") if name in hparams(row)}
    check_resumes(lambda: make_trainer(row, steps=7, eval_every=4, dropout=0.5, **early))


@pytest.mark.parametrize(
    ("precision", "batched"), [("fp32", False), ("bf16", False), ("fp32", True)]
)
def test_fine_tuning_resumes_exactly(
    configured, write_images, check_resumes, tmp_path, precision, batched
):
    paths = [f"{d}/{c}/{i}.png" for d in "abc" for c in "xy" for i in range(3)]
    data = open_dataset(str(write_images(tmp_path / "images", paths)))
    backbone = replace(BackboneFactory.named("convnet-tiny"), augment=True)
    settings = {"steps": 4, "batch_size": 2, "backbone": backbone, "precision": precision}
    config = {"batched_augmentation": batched}
    check_resumes(lambda: configured("casn-base", data, config, **settings))


@pytest.mark.parametrize("patience", [2, "auto"])
def test_a_resumed_run_has_only_the_patience_that_was_left(configured, table, tmp_path, patience):
    def make():
        return configured("erm", table(), {"patience": patience}, steps=1000, eval_every=25)

    whole, saved = make(), []
    *_, last = whole.train(lambda: whole.step % 25 == 10 and saved.append(pack(whole.state())))
    assert 50 < last.step < 999
    for content in saved:
        (tmp_path / "state").write_bytes(content)
        (resumed := make()).restore(unpack(tmp_path / "state"))
        assert list(resumed.train())[-1] == last


def test_a_users_attributes_resume_too(make_trainer, check_resumes):
    check_resumes(lambda: make_trainer("erm", steps=6, code=Restless))


@pytest.mark.parametrize(
    "extra",
    [deque([1]), np.ones(2), [torch.nn.Linear(1, 1)], {"w": torch.ones(1, requires_grad=True)}],
)
def test_what_cannot_be_saved_is_never_left_out_in_silence(make_trainer, extra):
    trainer = make_trainer("erm")
    trainer.algorithm.extra = extra
    with pytest.raises(TypeError, match=r"cannot be saved|must be a Parameter"):
        pack(trainer.state())
