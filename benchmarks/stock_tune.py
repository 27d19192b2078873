"""200 short trials logged to MLflow: `casn sweep` against our trainer under stock Ray Tune.

    python benchmarks/stock_tune.py FEATURES.npz [--trials 200] [--repeats 3]

Both sides search one cell of casn-base by TPE, a trial to a core, with reused actors. A trial has
101 steps and three evaluations, all logged to a new SQLite store. The stock side is a Tuner with
OptunaSearch and MLflowLoggerCallback. Each side is timed as a whole process, and ours also writes
its record, checkpoints and report.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from sweeps import Sweep, arguments_with_table, last_domain, mirrored, write_spec
from timing import cores, hardware, positive, print_table, ratio, run_process, spread, take_turns

ROW, STEPS, EVAL_EVERY = "casn-base", 101, 50


def ours(spec: Path, trials: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as place:
        sweep = Sweep.run(spec, Path(place, "out"))
        assert mirrored(Path(place, "out", "mlflow.db")) == trials * 3
        return sweep.process.seconds, sweep.accuracy


def stock(spec: Path, trials: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as place:
        process = run_process([sys.executable, __file__, "--stock", spec, place], cwd=place)
        assert mirrored(Path(place, "mlflow.db")) == trials * 3
        return process.seconds, json.loads(Path(place, "winner.json").read_text())


def run_stock_tuner(spec_file: str, place: str) -> None:
    import ray
    import torch
    from ray import tune as ray_tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.tune.search.optuna import OptunaSearch

    from casn.algorithms.hyperparameters import Choice
    from casn.algorithms.registry import ALGORITHMS
    from casn.data.splits import make_splits
    from casn.training import TrainerConfig
    from casn.training.trainer import Trainer
    from tune.search.samplers import default_config
    from tune.sweep import prepare

    sweep = prepare(spec_file, Path(place, "unused"), (), None, None)
    row, (held_out,) = sweep.rows[ROW], sweep.plan.test_domains
    trained = tuple(name for name in sweep.data.domains if name not in held_out)
    space = default_config(row)
    for name, search in row.space.items():
        if not isinstance(search, Choice):
            space[name] = ray_tune.loguniform(search.low, search.high)
        elif len(search.values) > 1:
            space[name] = ray_tune.choice(list(search.values))

    def train(hparams: dict[str, Any], data: Any) -> None:
        torch.set_num_threads(1)
        config = TrainerConfig(
            algorithm=ALGORITHMS[ROW],
            hparams=hparams,
            seed=0,
            steps=STEPS,
            eval_every=EVAL_EVERY,
        )
        splits = make_splits(data.domain, data.domains, trained, held_out, seed=0)
        for seen in Trainer(data, splits, config, torch.device("cpu")).train():
            val = sum(seen.scores["out"][name]["accuracy"] for name in trained) / len(trained)
            test = seen.scores["in"][held_out[0]]["accuracy"]
            ray_tune.report({"val/accuracy": val, "test/accuracy": test, **seen.metrics})

    ray.init(address="local", include_dashboard=False)
    results = ray_tune.Tuner(
        ray_tune.with_parameters(train, data=sweep.data),
        param_space=space,
        tune_config=ray_tune.TuneConfig(
            metric="val/accuracy",
            mode="max",
            search_alg=OptunaSearch(seed=0),
            num_samples=sweep.spec.search.trials,
            max_concurrent_trials=cores(),
            reuse_actors=True,
        ),
        run_config=ray_tune.RunConfig(
            storage_path=place,
            verbose=0,
            callbacks=[
                MLflowLoggerCallback(f"sqlite:///{place}/mlflow.db", experiment_name="benchmark")
            ],
        ),
    ).fit()
    actors = len({result.metrics["pid"] for result in results})
    assert actors <= 2 * cores(), f"Tune started {actors} actors, which would flatter us"
    curves = results.get_best_result(scope="all").metrics_dataframe
    winner = curves["test/accuracy"][curves["val/accuracy"].idxmax()]
    Path(place, "winner.json").write_text(json.dumps(100 * winner))


def main() -> None:
    parser = arguments_with_table(__doc__, repeats=3)
    parser.add_argument("--trials", type=positive, default=200)
    options = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as place:
        spec = write_spec(
            Path(place),
            options.table,
            algorithms=[ROW],
            test_domains=[last_domain(options.table)],
            seeds=[0],
            search={"method": "tpe", "trials": options.trials, "parallel": cores()},
            space={"batch_size": 32},  # So that both searches ask for the same work.
            train={"steps": STEPS, "eval_every": EVAL_EVERY, "patience": "none"},
        )
        sides = {
            "casn sweep": lambda: ours(spec, options.trials),
            "stock Ray Tune": lambda: stock(spec, options.trials),
        }
        results = take_turns(sides, options.repeats)
    seconds = {name: [run[0] for run in runs] for name, runs in results.items()}
    print_table(
        (f"{options.trials} trials", "Time", "The winner's held-out accuracy"),
        [
            (name, spread(seconds[name], " s"), spread([run[1] for run in runs], "%"))
            for name, runs in results.items()
        ],
    )
    print(f"\nSpeed-up: {ratio(seconds['stock Ray Tune'], seconds['casn sweep'])}")


if __name__ == "__main__":
    run_stock_tuner(*sys.argv[2:]) if sys.argv[1:2] == ["--stock"] else main()
