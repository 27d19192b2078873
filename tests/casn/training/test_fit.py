import pickle
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import casn
from casn.algorithms.registry import ALGORITHMS
from casn.data.images.feature_cache import describe_backbone
from casn.data.open import open_dataset
from casn.folds import Fold
from casn.metrics import METRICS
from casn.models.backbones import Backbone
from casn.models.network import Network
from casn.training import TrainerConfig, fit, new_trainer

FOLD = Fold(train=("a", "b"), test=("c",))


@pytest.fixture
def config(hparams):
    def make(row, steps=21, network=None, **changes):
        return TrainerConfig(
            algorithm=ALGORITHMS[row],
            hparams=hparams(row, **changes),
            seed=0,
            steps=steps,
            eval_every=2,
            network=network or Network(),
        )

    return make


@pytest.mark.parametrize("row", ["erm", "casn-mmd", "logistic", "boosting"])
def test_data_in_memory_gives_a_model_that_is_saved_and_pickled(table, config, tmp_path, row):
    data = table()
    model = fit(data, FOLD, config(row, **({"lr": 0.01} if row in ("erm", "casn-mmd") else {})))
    answers = model.predict(data.x)
    assert (answers.label.astype(int) == data.y)[200:].mean() > 0.7
    (tmp_path / "model").write_bytes(model.checkpoint().to_bytes())
    for copy in (casn.load_model(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.predict(data.x).equals(answers)


def test_it_is_the_model_that_a_sweep_trains(small, run_here, table_file, tmp_path):
    spec = small(algorithms=["casn"], search__trials=1, metric="log_loss", space={"lr": 0.03})
    (trial,) = run_here(spec, tmp_path)
    config = TrainerConfig(
        algorithm=ALGORITHMS[trial.row], hparams=trial.hparams, seed=0, steps=11, eval_every=5
    )
    model = fit(open_dataset(str(table_file)), FOLD, replace(config, metric=METRICS["log_loss"]))
    swept = casn.load_model(casn.best_config(tmp_path).checkpoint)
    assert model.header.members == swept.header.members
    torch.testing.assert_close(model.state_dict(), swept.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("validate", [(), ("d",)])
def test_validation_alone_chooses_the_step(table, config, validate):
    data, fold = table(domains=tuple("abcd")), Fold(FOLD.train, validate, FOLD.test)
    data.y[300:] = (data.y[300:] + 1) % 3  # The better it learns, the worse d validates.
    settings = config("erm", lr=0.003)
    losses = {
        one.step: np.mean([one.scores["out"][d]["log_loss"] for d in validate or "ab"])
        for one in new_trainer(data, fold, settings).train()
    }
    data.y[200:300] = 0
    (member,) = fit(data, fold, replace(settings, metric=METRICS["log_loss"])).header.members
    del losses[0]  # An untrained model cannot win.
    assert member["step"] == min(losses, key=losses.get)
    assert (member["step"] == min(losses)) == bool(validate)


def test_a_frozen_backbone_embeds_the_images(write_images, config, tmp_path):
    root = write_images(
        tmp_path, [f"{d}/{c}/{i}.png" for d in "abc" for c in "xy" for i in range(5)]
    )
    data, backbone = open_dataset(str(root)), Backbone(nn.Identity(), [0.0], [1.0], image_size=6)
    network = Network(describe_backbone("pixels", backbone), frozen=backbone)
    model = fit(data, FOLD, config("logistic", network=network))
    trained = np.concatenate(list(data.splits("ab", "c", 0).train.values()))
    labels = model.predict([data.files[row] for row in trained]).label
    assert list(labels) == [data.classes[y] for y in data.y[trained]]  # 108 features fit 16 rows.


def test_the_process_s_generators_stay_as_they_were(table, config):
    def draws(between):
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(7)
        between()
        return torch.rand(()).item(), np.random.rand(), random.random()

    assert draws(lambda: fit(table(), FOLD, config("erm", steps=2))) == draws(lambda: None)


def test_a_run_that_turns_gradients_off_spoils_no_later_one(table, config):
    class Careless(ALGORITHMS["erm"]):
        def update(self, x, y, step):
            torch.set_grad_enabled(False)
            return {}

    first = fit(table(), FOLD, config("erm"))
    fit(table(), FOLD, replace(config("erm"), algorithm=Careless))
    assert torch.is_grad_enabled()
    with torch.no_grad():
        later = fit(table(), FOLD, config("erm"))
    torch.testing.assert_close(later.state_dict(), first.state_dict(), rtol=0, atol=0)
