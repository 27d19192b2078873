import numpy as np
import pytest
import torch
from PIL import Image

from casn.algorithms.hyperparameters import Regime
from casn.algorithms.learner import Task
from casn.algorithms.registry import ALGORITHMS
from casn.data.dataset import FeatureTable
from casn.data.splits import make_splits
from casn.models.network import Network
from casn.models.scaling import Scaler
from casn.training import TrainerConfig
from casn.training.trainer import Trainer


@pytest.fixture(scope="session")
def hparams():
    """Gives a row's defaults without regularisation, with changes to what the row really has."""
    plain = {"lr": 1e-4, "weight_decay": 0.0, "dropout": 0.0, "averaging": "none", "delta": 0.7}

    def make(row, **changes):
        defaults = {
            h.name: h.default for h in ALGORITHMS[row]._all_hyperparameters(Regime.FEATURES)
        }
        assert changes.keys() <= defaults.keys()
        return {name: plain.get(name, value) for name, value in defaults.items()} | changes

    return make


@pytest.fixture(scope="session")
def algorithm(hparams):
    """Makes a row's model for 8 features and 3 domains. It is in double precision, so that the
    sign of a small gradient is reliable."""

    def make(row, classes=4, domains=3, **changes):
        torch.manual_seed(0)
        task = Task(input_shape=(8,), classes=classes, domains=domains, scaler=Scaler(8))
        return ALGORITHMS[row](task, hparams(row, **changes)).double()

    return make


@pytest.fixture(scope="session")
def table(blobs):
    """Makes a table of blobs. By default, rows 0-99 are domain a, 100-199 b and 200-299 c."""

    def make(classes=3, **options):
        arrays = blobs(classes=classes, **options)
        domains, domain = np.unique(arrays["domain"], return_inverse=True)
        return FeatureTable(
            name="blobs",
            domains=tuple(domains.tolist()),
            classes=tuple(map(str, range(classes))),
            x=arrays["x"],
            y=arrays["y"],
            domain=domain,
        )

    return make


@pytest.fixture(scope="session")
def make_trainer(table, hparams):
    """Makes a short run that holds out the last domain. Other keywords are hyperparameters."""

    def make(
        row,
        data=None,
        *,
        seed=0,
        steps=10,
        eval_every=300,
        device="cpu",
        backbone=None,
        precision="fp32",
        code=None,
        train=None,
        test=None,
        augment_validation=False,
        **changes,
    ):
        data = data or table()
        config = TrainerConfig(
            algorithm=code or ALGORITHMS[row],
            network=Network(trainable=backbone),
            precision=precision,
            hparams=hparams(row, **{"lr": 1e-3, "batch_size": 8} | changes),
            augment_validation=augment_validation,
            seed=seed,
            steps=steps,
            eval_every=eval_every,
        )
        train, test = train or data.domains[:-1], test or data.domains[-1:]
        splits = make_splits(data.domain, data.domains, train, test, seed)
        return Trainer(data, splits, config, torch.device(device))

    return make


@pytest.fixture(scope="session")
def write_images():
    """Writes a small image of noise, a different one each time, at each path under a root."""

    def write(root, paths):
        rng = np.random.default_rng(0)
        for path in paths:
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8)).save(root / path)
        return root

    return write


@pytest.fixture
def image_root(write_images, tmp_path):
    """Two domains of two classes, with three images in each class folder."""
    paths = [f"{d}/{c}/{i}.png" for d in ("art", "photo") for c in ("cat", "dog") for i in range(3)]
    return write_images(tmp_path / "pets", paths)
