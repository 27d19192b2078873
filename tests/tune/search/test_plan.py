import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import casn
from casn.errors import InputError
from tune.search.plan import make_plan, open_data
from tune.search.space import resolve_rows


@pytest.fixture
def table(blobs, tmp_path):
    def write(domains, size=20, name="table.npz", **changes):
        names = domains if isinstance(domains, str) else [f"d{i:03}" for i in range(domains)]
        np.savez(tmp_path / name, **blobs(list(names), size) | changes)
        return tmp_path / name

    return write


def plan_of(spec, **changes):
    return make_plan(spec, resolve_rows(spec), replace(open_data(spec), **changes))


def test_a_plan_over_the_limit_is_refused_before_it_is_built(small, table):
    spec = small(
        dataset=table(450), test_domains="all", selection="leave-one-domain-out", search__trials=20
    )
    rows, data = resolve_rows(spec), open_data(spec)
    tracemalloc.start()
    with pytest.raises(casn.InputError, match=r"1,0\d\d,\d+ trials"):
        make_plan(spec, rows, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_the_count_has_each_auxiliary_run_once(small, table, monkeypatch):
    monkeypatch.setattr("tune.search.plan.MAX_TRIALS", 59)
    spec = small(dataset=table(5), test_domains="all", selection="leave-one-domain-out")
    # Two rows of two trials, for five single domains and their ten pairs.
    with pytest.raises(casn.InputError, match="60 trials"):
        plan_of(spec)


def test_a_small_domain_blocks_only_a_spec_that_uses_it(small, table):
    dataset = table("abc", domain=np.array(["a"] * 20 + ["b"] * 20 + ["c"] * 18 + ["tiny"] * 2))
    with pytest.raises(casn.InputError, match=r"tiny.*min_domain_size"):
        plan_of(small(dataset=dataset))
    for change in {"train_domains": ["a", "b"]}, {"data__min_domain_size": 5}:
        assert plan_of(small(dataset=dataset, **change)).test_domains == [("c",)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"selection": "validation-domains"}, "val_domains"),
        ({"val_domains": "c"}, r"\bc\b.*val_domains.*test_domains"),
        ({"val_domains": "z"}, "val_domains.*'z'"),
        ({"val_domains": ["a", "b"]}, r"\bc\b.* 0 "),
        ({"train__domains_per_step": 1}, "casn-irm"),
        ({"train__steps": 10**8}, "10,000,000"),
        ({"space__batch_size": 10**6}, "batch_size.*100001"),
        ({"data__pixel_range": [9, 1]}, "pixel_range"),
        ({"test_domains": "none"}, "test_domains"),
    ],
)
def test_what_cannot_run_is_refused(small, changes, message):
    with pytest.raises(casn.InputError, match=message):
        plan_of(small(**changes))


@pytest.mark.parametrize(
    ("changes", "parts", "message"),
    [
        ({"selection": "oracle"}, [0, 2], r"oracle.* val .*\bc\b"),
        ({}, [2], r"\bc\b.*domain a\b"),
        ({"test_domains": "none"}, [0, 1], "a, b, c"),
        ({"test_domains": "none", "selection": "oracle"}, [0, 1, 2], "oracle"),
    ],
)
def test_given_splits_must_have_what_the_spec_needs(small, changes, parts, message):
    with pytest.raises(casn.InputError, match=message):
        plan_of(small(**changes), split=np.resize(np.int8(parts), 300))


def test_validation_domains_select_and_never_train(small, run_here, blobs, tmp_path):
    arrays = blobs(list("abcd"), 60)
    other = np.where(arrays["domain"] == "d", (arrays["y"] + 1) % 3, arrays["y"])
    runs = []
    for name, y in ("plain", arrays["y"]), ("relabelled", other):
        dataset = tmp_path / f"{name}.npz"
        np.savez(dataset, **arrays | {"y": y})
        settings = {"algorithms": "erm", "search__trials": 1, "space__lr": 1e-2}
        (trial,) = run_here(small(dataset=dataset, val_domains="d", **settings), tmp_path / name)
        best, curve = casn.best_config(tmp_path / name), trial.scores["accuracy"]["out"]["d"]
        assert trial.train_domains == ("a", "b")
        assert best.val_accuracy == max(curve[1:])  # Step 0 cannot win.
        assert best.step == trial.steps[1 + np.argmax(curve[1:])]
        held_out = casn.load_model(best.checkpoint).predict(arrays["x"][-60:]).label.astype(int)
        assert (held_out == y[-60:]).mean() == best.val_accuracy
        runs.append(trial)
    assert runs[0].metrics["train/loss"] == runs[1].metrics["train/loss"]
    assert runs[0].scores["accuracy"]["out"]["d"] != runs[1].scores["accuracy"]["out"]["d"]


def test_a_trial_with_many_domains_keeps_their_mean_curve(
    small, run_here, table, tmp_path, monkeypatch
):
    spec = small(dataset=table(40), algorithms="erm", test_domains="d000", search__trials=1)
    (compact,) = run_here(spec, tmp_path / "compact")
    monkeypatch.setattr("tune.trial.MANY_DOMAINS", 100)
    (whole,) = run_here(spec, tmp_path / "whole")
    assert (len(compact.scores["accuracy"]["out"]), len(whole.scores["accuracy"]["out"])) == (1, 40)
    expected = np.mean(
        [whole.scores["accuracy"]["out"][name] for name in whole.train_domains], axis=0
    )
    assert compact.scores["accuracy"]["mean"]["out"] == pytest.approx(expected)
    first, second = (casn.best_config(tmp_path / name) for name in ("compact", "whole"))
    assert (first.step, first.val_accuracy) == (second.step, second.val_accuracy)


@pytest.mark.parametrize(
    "domains", [{"val_domains": ["a", "b", "c"]}, {"val_domains": ["a", "b"], "train_domains": "c"}]
)
def test_a_spec_that_leaves_none_to_hold_out_is_refused(small, domains):
    with pytest.raises(InputError, match="val_domains"):
        plan_of(small(test_domains="all", **domains))


def test_leave_one_domain_out_selects_on_no_group_of_the_held_out_domain(small, table):
    spec = small(dataset=table("abcd"), algorithms="erm", selection="leave-one-domain-out")
    group = np.arange(80)
    group[20] = 0  # In a and b, which both train.
    assert plan_of(spec, group=group).test_domains == [("c",)]
    group[40] = 0
    with pytest.raises(InputError, match=r"\bc\b.*selection"):
        plan_of(spec, group=group)


def test_leave_one_domain_out_says_that_it_selects_by_test_rows(small, run_here, cli, tmp_path):
    parts = ["train", "train", "val", "test"]
    rows = [f"{i * i % 17},{i % 5 % 2},{'abc'[i // 20]},{parts[i % 4]}" for i in range(60)]
    (tmp_path / "t.csv").write_text("\n".join(["f,label,domain,part", *rows]))
    settings = {"algorithms": "erm", "search__trials": 1, "selection": "leave-one-domain-out"}
    spec = small(dataset=tmp_path / "t.csv", data__split_column="part", **settings)
    run_here(spec, tmp_path / "out")
    note = "domains' test rows"
    assert note in " ".join(cli("report", tmp_path / "out").out.split())
    other = cli("report", tmp_path / "out", "--selection", "training-domain").out
    assert note not in " ".join(other.split())
