"""`balance`, `averaging` and `probe_steps` in a spec."""

import runpy

import numpy as np
import pytest

import casn
from tune.search.checks import spec_warnings
from tune.search.space import resolve_rows

OWN = """
import casn
from torch.nn.functional import cross_entropy

class Own(casn.Algorithm):
    def update(self, x, y, step):
        self.descend(loss := cross_entropy(self.predict(x).mT, y))
        return {"loss": loss}
"""
FINE_TUNING = {"backbone": "timm:absent", "frozen": False}


def test_their_defaults_change_no_result(small, run_here, outcomes, tmp_path):
    run_here(small(), tmp_path / "absent")
    written = {"space__balance": "domains", "space__averaging": "ema", "space__probe_steps": 0}
    assert not run_here(small(**written), tmp_path / "absent")
    grid = {"algorithms": "erm", "search": {"method": "grid"}}
    (plain,) = run_here(small(**grid, space={}), tmp_path / "plain")
    space = {"balance": ["domains", "classes"], "averaging": ["ema", "sma"]}
    ran = run_here(small(**grid, space=space), tmp_path / "grid")
    assert len({trial.key for trial in ran}) == 4
    (same,) = (trial for trial in ran if trial.hparams == plain.hparams)
    assert (same.scores["accuracy"], same.metrics) == (plain.scores["accuracy"], plain.metrics)


def test_a_users_row_stores_its_averaged_model(small, run_here, blobs, tmp_path):
    (own := tmp_path / "own.py").write_text(OWN)
    space, found = {"lr": 0.01, "balance": "examples"}, {}
    for averaging in ("none", "sma", "swad"):
        spec = small(
            algorithms=f"{own}:Own",
            space=space | {"averaging": averaging},
            search__trials=1,
            selection="oracle",  # It takes the last step.
        )
        run_here(spec, folder := tmp_path / averaging)
        stored = casn.load_results(folder).predictions(algorithm="own", test_domain="c", seed=0)
        best = casn.best_config(folder, algorithm="own", test_domain="c")
        model = casn.load_model(best.checkpoint, algorithm=runpy.run_path(own)["Own"])
        found[averaging] = model.probabilities(blobs()["x"][stored["row"] - 1])
        np.testing.assert_allclose(found[averaging], stored[["p:0", "p:1", "p:2"]], atol=1e-6)
    assert not np.allclose(found["none"], found["sma"], atol=1e-3)
    assert not np.allclose(found["none"], found["swad"], atol=1e-3)


@pytest.mark.parametrize("rule", [{}, {"val_domains": ["c"]}])
def test_held_out_labels_change_no_choice(small, run_here, blobs, tmp_path, rule):
    arrays, choices = blobs(list("abcd")), []
    for name in ("true", "scrambled"):
        np.savez(tmp_path / f"{name}.npz", **arrays)
        spec = small(
            dataset=tmp_path / f"{name}.npz",
            algorithms="erm",
            test_domains=["d"],
            **rule,
            search={"method": "tpe", "trials": 7, "early_stopping": True},
            space={"lr": [0.01, 0.1], "averaging": "swad", "balance": ["classes", "examples"]},
            train={"steps": 17, "eval_every": 2},
        )
        run_here(spec, tmp_path / name)
        trials = casn.load_results(tmp_path / name).trials
        choices.append(trials[["lr", "balance", "status", "step", "val_accuracy", "selected"]])
        np.random.default_rng(0).shuffle(arrays["y"][300:])
        assert name == "true" or trials.test_accuracy.max() < 0.5
    assert choices[0].equals(choices[1])


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"balance": ["classes", "subgroups"]}, "data.subgroup_column"),
        ({"balance": "class"}, "balance.*classes"),
        ({"probe_steps": {"low": 0, "high": 5}}, "probe_steps"),
        ({"probe_steps": -1}, "probe_steps"),
    ],
)
def test_what_cannot_work_is_refused(small, space, message):
    with pytest.raises(casn.InputError, match=message):
        resolve_rows(small(space=space))


@pytest.mark.parametrize(
    ("space", "eval_every", "expected"),
    [
        ({"averaging": ["sma", "swad"]}, 300, "train.eval_every to 100"),
        ({"averaging": "swad", "probe_steps": 5000}, 100, None),
        ({"probe_steps": [0, 5001]}, 100, "probe_steps"),
    ],
)
def test_what_would_do_little_gets_one_warning(small, space, eval_every, expected):
    spec = small(model=FINE_TUNING, space=space, train={"steps": 5001, "eval_every": eval_every})
    found = spec_warnings(spec, resolve_rows(spec))
    assert [expected in warning for warning in found] == ([True] if expected else [])
