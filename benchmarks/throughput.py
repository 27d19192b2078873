"""A sweep of trials of about 3 s, against the same trials in plain loops, one process to a core.

    python benchmarks/throughput.py FEATURES.npz [--trials 30] [--steps 1001] [--repeats 3]

The loops keep their results in memory and log nothing. Start-up is left aside on both sides: the
clock runs from when every process has ended its first trial.
"""

import tempfile
from pathlib import Path
from statistics import median

from sweeps import Sweep, arguments_with_table, last_domain, looped, seconds_per_trial, write_spec
from timing import cores, hardware, positive, print_table, ratio, spread, take_turns

from analysis.record.rules import TrainingDomain
from analysis.record.schema import Trial


def swept(spec: Path) -> list[Trial]:
    with tempfile.TemporaryDirectory() as place:
        return list(Sweep.run(spec, Path(place)).record.planned())


def main() -> None:
    parser = arguments_with_table(__doc__, repeats=3)
    parser.add_argument("--trials", type=positive, default=15 * cores())
    parser.add_argument("--steps", type=positive, default=1001)
    options = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as place:
        spec = write_spec(
            Path(place),
            options.table,
            algorithms=["casn-base"],
            test_domains=[last_domain(options.table)],
            seeds=[0],
            search={"trials": options.trials},
            space={"batch_size": 32},  # So that the trials are of one length.
            train={"steps": options.steps, "eval_every": 100, "patience": "none"},
        )
        sides = {"casn sweep": lambda: swept(spec), "plain loops": lambda: looped(spec)}
        results = take_turns(sides, options.repeats)
    rates = {
        name: [60 * cores() / seconds_per_trial(run) for run in runs]
        for name, runs in results.items()
    }
    print_table(
        (
            f"{options.trials} trials",
            "A trial",
            "Trials a minute",
            "The winner's held-out accuracy",
        ),
        [
            (
                name,
                spread([median(trial.seconds for trial in run) for run in runs], " s"),
                spread(rates[name]),
                spread([100 * TrainingDomain().select(run).test_accuracy for run in runs], "%"),
            )
            for name, runs in results.items()
        ],
    )
    print(f"\nThroughput against the loops: {ratio(rates['casn sweep'], rates['plain loops'])}")


if __name__ == "__main__":
    main()
