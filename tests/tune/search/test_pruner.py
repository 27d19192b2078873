import random

import numpy as np
import optuna
import pytest

import casn
from analysis.record.reader import read_record
from analysis.record.schema import Trial
from tune.search import pruner as halving

STOPPING = {
    "search": {"trials": 8, "early_stopping": True},
    "train": {"steps": 28, "eval_every": 3},
}


def curve(values, status="finished"):
    return Trial(
        key="",
        row="erm",
        train_domains=("a",),
        test_domains=("c",),
        seed=0,
        index=0,
        hparams={},
        status=status,
        steps=[100 * i for i in range(len(values))],
        selection="training-domain",
        metric="accuracy",
        tie_tolerance=0,
        scores={"accuracy": {"out": {"a": list(values)}}},
    )


@pytest.mark.parametrize(
    ("steps", "eval_every", "expected"),
    [
        (801, 100, [100, 200, 400]),
        (5001, 300, [300, 600, 1200, 2400]),
        (21, 10, [10]),
        (11, 10, []),
        (9, 50, []),
    ],
)
def test_rungs_are_evaluations_inside_the_run(steps, eval_every, expected):
    assert halving.rungs(steps, eval_every) == expected


@pytest.mark.parametrize("seed", range(5))
def test_trials_stop_where_optunas_pruner_stops_them(seed):
    rng, earlier = random.Random(seed), []
    pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=100, reduction_factor=2)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    for _ in range(30):
        values = sorted(round(rng.random(), 1) for _ in range(10))  # Rounded, for ties.
        theirs, needed = (
            study.ask(),
            halving.thresholds(0, earlier, halving.schedule(801, 100), 100),
        )
        for seen in range(1, 9):
            ours = curve(values[:seen])
            theirs.report(values[seen - 1], ours.steps[-1])
            stops = halving.should_prune(ours, needed)
            assert stops == theirs.should_prune()
            if stops:
                break
        study.tell(theirs, state=optuna.trial.TrialState.PRUNED)
        earlier.append(ours)
    assert {len(trial.steps) for trial in earlier} >= {2, 8}


def test_a_trial_that_cannot_win_sets_no_bar():
    earlier = [curve([0.1, 0.5, 0.4, 0.3]), curve([0.9] * 5, "diverged"), curve([], "failed")]
    assert halving.thresholds(0, earlier, halving.schedule(801, 100), 100) == {100: 0.5, 200: 0.5}


@pytest.mark.parametrize(
    ("hparams", "expected"),
    [
        ({"irm_anneal": 1}, [200, 400]),
        ({"penalty_anneal_iters": 200, "annealing": "cosine"}, [400]),
        ({"warmup_steps": 301}, []),
        ({"start": 200}, [400]),
        ({"ascent_every": 500}, [100, 200, 400]),
    ],
)
def test_no_trial_is_judged_before_its_penalty_has_set_in(hparams, expected):
    declared = tuple(
        casn.Hyperparameter(
            name=name,
            default=value,
            options=(value,) if isinstance(value, str) else (),
            marks_onset=name == "start",
        )
        for name, value in hparams.items()
    )
    onset = type("Mine", (casn.Algorithm,), {"hyperparameters": declared})._onset(hparams)
    assert (
        list(halving.thresholds(onset, [curve([0.9] * 9)], halving.schedule(801, 100), 100))
        == expected
    )


@pytest.fixture(scope="module")
def stopped(small, run_here, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped")
    run_here(small(**STOPPING, space__irm_anneal=4), folder)
    return folder


def test_a_stopped_trial_is_the_start_of_the_whole_one(stopped, small, run_here, cli, tmp_path):
    run_here(small(**STOPPING, space__irm_anneal=4, search__early_stopping=False), tmp_path)
    ends = set()
    for short, whole in zip(*(read_record(f).planned() for f in (stopped, tmp_path)), strict=True):
        seen = len(short.steps)
        assert short.scores["accuracy"]["out"]["a"] == whole.scores["accuracy"]["out"]["a"][:seen]
        assert (short.status == "stopped_early") == (seen < len(whole.steps))
        ends.add((short.row, short.steps[-1]))
    assert {("erm", 3), ("erm", 27), ("casn-irm", 15)} <= ends
    assert not {("casn-irm", 3), ("casn-irm", 6)} & ends
    results = casn.load_results(stopped)
    assert results.complete
    assert set(results.trials.query("selected").status) == {"finished"}
    assert "stopped early" in " ".join(str(results).split())
    assert "stopped early" in cli("status", stopped).out


@pytest.mark.parametrize("method", ["random", "tpe"])
def test_scheduling_and_resuming_change_nothing(small, run_here, outcomes, tmp_path, method):
    spec = small(**STOPPING, algorithms="erm", search__parallel=3, search__method=method)
    run_here(spec, tmp_path / "plain")
    run_here(spec, tmp_path / "mixed", workers=4, order=1, stop_after=4)
    run_here(spec, tmp_path / "mixed", workers=3, order=2)
    assert "stopped_early" in outcomes(tmp_path / "plain")
    assert outcomes(tmp_path / "mixed") == outcomes(tmp_path / "plain")


def test_held_out_labels_stop_no_trial(stopped, small, run_here, blobs, tmp_path):
    arrays = blobs()
    held_out = arrays["domain"] == "c"
    arrays["y"][held_out] = np.random.default_rng(0).permutation(arrays["y"][held_out])
    np.savez(tmp_path / "scrambled.npz", **arrays)
    spec = small(**STOPPING, space__irm_anneal=4, dataset=tmp_path / "scrambled.npz")
    run_here(spec, tmp_path / "out")
    true, scrambled = (list(read_record(f).planned()) for f in (stopped, tmp_path / "out"))
    assert [trial.steps for trial in scrambled] == [trial.steps for trial in true]
    assert [trial.scores["accuracy"]["in"] for trial in scrambled] != [
        trial.scores["accuracy"]["in"] for trial in true
    ]


@pytest.mark.parametrize("change", [{"search__early_stopping": False}, {"search__parallel": 2}])
def test_what_would_stop_other_trials_is_refused(stopped, small, run_here, change):
    with pytest.raises(casn.InputError, match=next(iter(change)).replace("__", ".")):
        run_here(small(**STOPPING, space__irm_anneal=4, **change), stopped)


def test_a_grid_that_stops_early_cannot_grow(small, run_here, tmp_path):
    grid = STOPPING | {"algorithms": "erm", "search__method": "grid"}
    run_here(small(**grid, space={"lr": [0.01]}), tmp_path)
    with pytest.raises(casn.InputError, match="--redo erm"):
        run_here(small(**grid, space={"lr": [0.001, 0.01]}), tmp_path)


def test_the_oracle_refuses_stopped_trials(stopped):
    with pytest.raises(casn.ResultsError, match="oracle"):
        casn.load_results(stopped).table("oracle")


@pytest.mark.parametrize("setting", ["train.eval_every=100", "search.parallel=8"])
def test_stopping_that_could_stop_nothing_draws_a_warning(small, cli, tmp_path, setting):
    (tmp_path / "spec.yaml").write_text(small(**STOPPING).model_dump_json())
    command = "sweep", tmp_path / "spec.yaml", "--dry-run", "--out", tmp_path / "out"
    assert cli(*command).err == ""
    assert setting.partition("=")[0] in cli(*command, "--set", setting).err
