"""`casn --help` and `casn status` against importing torch, Ray and MLflow.

    python benchmarks/startup.py SWEEP_FOLDER [--repeats 5]

Each is a fresh process, timed from start to exit after one run that warms the file cache.
"""

import os
import sys
from functools import partial
from pathlib import Path

from timing import CASN, arguments, hardware, print_table, ratio, run_process, spread, take_turns

IMPORTS = "import torch, ray, mlflow"


def main() -> None:
    parser = arguments(__doc__, repeats=5)
    parser.add_argument("folder", type=Path, help="a sweep folder, such as runs/demo")
    options = parser.parse_args()
    commands = {
        "casn status": (*CASN, "status", options.folder),
        "casn --help": (*CASN, "--help"),
        IMPORTS: (sys.executable, "-c", IMPORTS),
    }
    print(hardware())
    print(f"The sweep folder has {len(list(options.folder.glob('trials/*.json'))):,} trials.")
    environment = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true"}
    sides = {name: partial(run_process, words, env=environment) for name, words in commands.items()}
    take_turns(sides, 1)
    runs = take_turns(sides, options.repeats)
    times = {name: [run.seconds for run in runs[name]] for name in reversed(runs)}
    print_table(
        ("Command", "Time", "Against the imports"),
        [
            (name, spread(seconds, " s"), "" if name == IMPORTS else ratio(seconds, times[IMPORTS]))
            for name, seconds in times.items()
        ],
    )


if __name__ == "__main__":
    main()
