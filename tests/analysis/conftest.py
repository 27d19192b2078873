import json

import pytest


@pytest.fixture(scope="session")
def trial():
    """Makes a trial as the folder stores it, on the domains a and b, from its accuracies."""

    def make(row, held_out, seed, index, val, test, status="finished", **hparams):
        val, test = ([v] if isinstance(v, float) else v for v in (val, test))
        trained = "b" if held_out == "a" else "a"
        return {
            "key": f"{row}-{held_out}-{seed}-{index}",
            "row": row,
            "train_domains": [trained],
            "test_domains": [held_out],
            "seed": seed,
            "index": index,
            "hparams": hparams or {"lr": 0.1 + index + seed / 10},
            "status": status,
            "error": None if status == "finished" else "it broke",
            "steps": [10 * i for i in range(len(val))],
            # The held-out *out* split opposes validation, so that any use of it shows.
            "accuracy": {
                "in": {held_out: test},
                "out": {trained: val, held_out: [1 - v for v in val]},
            },
        }

    return make


@pytest.fixture
def write_sweep(tmp_path):
    """Writes a sweep folder by hand."""

    def write(trials, budgets, seeds=(0,), domains="ab", name="toy", **changes):
        folder = tmp_path / name
        (folder / "trials").mkdir(parents=True)
        manifest = {
            "format": 1,
            "id": "1",
            "name": name,
            "spec": {
                "selection": "training-domain",
                "search": {"method": "random", "trials": 20},
                "train": {"steps": 5001, "eval_every": 300},
                "seeds": list(seeds),
                "space": {},
                "train_domains": None,
            },
            "data": {"name": "letters", "domains": ["a", "b"]},
            "backbone": {"name": "timm:resnet18"},
            "precision": "fp32",
            "environments": [],
            "rows": {
                row: {"backbone": {"name": f"timm:{row.partition('@')[2]}"}}
                for row in budgets
                if "@" in row
            },
            "plan": {
                "budgets": budgets,
                "grids": {},
                "test_domains": [[domain] for domain in domains],
                "seeds": list(seeds),
            },
        }
        (folder / "sweep.json").write_text(json.dumps(manifest | changes))
        for one in trials:
            (folder / "trials" / f"{one['key']}.json").write_text(json.dumps(one))
        return folder

    return write


@pytest.fixture
def two_seeds(trial):
    """ERM scores 60 and 80 on a, and 90 and 70 on b. Its losers would have scored 99."""
    return [
        one
        for domain, seed, test in (("a", 0, 0.6), ("a", 1, 0.8), ("b", 0, 0.9), ("b", 1, 0.7))
        for one in (
            trial("erm", domain, seed, 0, [0.5, 0.9 - seed / 100, 0.7], [0.99, test, 0.99]),
            trial("erm", domain, seed, 1, 0.8, 0.99),
        )
    ]
