"""Scores that are equal as fractions tie, whatever their last bits."""

from fractions import Fraction

import numpy as np

import casn
from casn.inference.checkpoint import read_checkpoint


def test_winners_are_those_of_exact_arithmetic(small, run_here, blobs, tmp_path):
    """Three domains validate on ten examples each, so means tie often and round unequally."""
    np.savez(table := tmp_path / "four.npz", **blobs(domains=list("abcd"), size=50, width=2))
    spec = small(
        dataset=table,
        algorithms="erm",
        test_domains="d",
        seeds=list(range(12)),
        search__trials=3,
        train={"steps": 20, "eval_every": 1, "patience": None},
        space={"lr": {"low": 1e-4, "high": 1e-2, "log": True}, "averaging": "none"},
    )
    exact, rounded = {}, {}
    for trial in run_here(spec, tmp_path / "sweep"):
        for step in trial.steps[1:]:
            scores = [trial.scores["accuracy"]["out"][domain][step] for domain in "abc"]
            place = trial.index, -step  # The latest trial, at its earliest step.
            tenths = sum(Fraction(round(10 * score), 10) for score in scores)
            exact.setdefault(trial.seed, []).append((tenths, *place))
            rounded.setdefault(trial.seed, []).append((sum(scores) / 3, *place))
    assert any(max(exact[seed])[1:] != max(rounded[seed])[1:] for seed in exact)
    for seed, candidates in exact.items():
        best = casn.best_config(tmp_path / "sweep", seed=seed)
        assert (best.trial, -best.step) == max(candidates)[1:]
        assert read_checkpoint(best.checkpoint).header.members[0]["step"] == best.step
