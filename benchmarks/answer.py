"""From `casn init` to the report, as a user would run it, beside another checkout of CaSN.

    python benchmarks/answer.py [--against CHECKOUT] [--set KEY=VALUE]… [-- DATA INIT_OPTION…]

Without DATA it takes the tutorial's table. Each checkout writes its own spec, and so has its own
defaults, apart from what --set changes in both. The start lasts until the first trial begins, and
the end from when the last one has ended. The bare script only starts Ray, and runs one actor that
imports torch. Memory is sampled four times a second, and a worker's own leaves out what it shares.
"""

import contextlib
import json
import os
import re
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import psutil
from sweeps import existing
from timing import CASN, arguments, hardware, print_table, ratio, run_process, spread, take_turns

ROOT = Path(__file__).resolve().parents[1]
TUTORIAL = "pumps.csv --label-column failed --domain-column plant --positive yes --metric auroc"
FIRST = "From `casn sweep` to its first result"
BARE = """
import ray, time

@ray.remote(num_cpus=1)
class Actor:
    def run(self):
        import torch

ray.init(address="local", include_dashboard=False)
ray.get(Actor.remote().run.remote())
print(time.time())
"""
Figures = dict[tuple[str, str], float]
"""By name and unit."""


@contextlib.contextmanager
def peak_memory() -> Iterator[dict[int, tuple[int, int]]]:
    """By the id of each process below us: its resident bytes, and those that are its own."""
    peaks: dict[int, tuple[int, int]] = {}
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.25):
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    now, (resident, own) = process.memory_info(), peaks.get(process.pid, (0, 0))
                    peaks[process.pid] = max(resident, now.rss), max(own, now.rss - now.shared)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


def answer(checkout: Path, data: Sequence[str], settings: Sequence[str]) -> Figures:
    with tempfile.TemporaryDirectory() as place:
        run = partial(run_process, cwd=place, env=os.environ | {"PYTHONPATH": str(checkout)})
        if not data:
            page = (ROOT / "docs" / "tutorial.md").read_text()
            run([sys.executable, "-c", re.findall(r"```python\n(.*?)```", page, re.S)[0]])
        init = run([*CASN, "init", *(data or TUTORIAL.split()), "--output", "spec.yaml"])
        began = time.time()
        with peak_memory() as peaks:
            sweep = run(
                [*CASN, "sweep", "spec.yaml", "--out=out", *(f"--set={s}" for s in settings)]
            )
        assert Path(place, "out", "report.html").exists(), sweep.stderr
        assert "MLflow lacks" not in sweep.stderr, sweep.stderr
        trials = [json.loads(path.read_text()) for path in Path(place).glob("out/trials/*.json")]
    first = min(trial["started"] for trial in trials) - began
    ends = [trial["started"] + trial["seconds"] - began for trial in trials]
    resident, own = zip(*(peaks[trial["worker"]["pid"]] for trial in trials), strict=True)
    return {
        ("Trials", ""): len(trials),
        ("The whole", " s"): init.seconds + sweep.seconds,
        ("`casn init`", " s"): init.seconds,
        ("`casn sweep`", " s"): sweep.seconds,
        ("Its start", " s"): first,
        ("Its trials", " s"): max(ends) - first,
        ("Its end", " s"): sweep.seconds - max(ends),
        ("The end's share", "%"): 100 * (1 - max(ends) / sweep.seconds),
        (FIRST, " s"): min(ends),
        ("A worker's peak memory", " MB"): max(resident) / 1e6,
        ("Its own", " MB"): max(own) / 1e6,
    }


def bare() -> float:
    began = time.time()
    return float(run_process([sys.executable, "-c", BARE]).stdout.split()[-1]) - began


def main() -> None:
    parser = arguments(__doc__, repeats=1)
    parser.add_argument("--against", type=existing, help="the folder of another checkout")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("data", nargs="*", help="the arguments of `casn init`, after --")
    options = parser.parse_args()
    print(hardware())
    data = [str(existing(one)) for one in options.data[:1]] + options.data[1:]
    checkouts = {"This checkout": ROOT}
    if options.against:
        checkouts["The other"] = options.against
    sides = {name: partial(answer, path, data, options.set) for name, path in checkouts.items()}
    runs = take_turns(sides | {"bare": bare}, options.repeats)
    floor, lines = runs.pop("bare"), []
    for name, unit in runs["This checkout"][0]:
        each = [[run[name, unit] for run in side] for side in runs.values()]
        compared = [ratio(*each)] if options.against else []
        lines.append((name, *(spread(values, unit) for values in each), *compared))
    print_table(("", *checkouts, "Ratio")[: len(lines[0])], lines)
    firsts = [run[FIRST, " s"] for run in runs["This checkout"]]
    print(f"\nThe bare script takes {spread(floor, ' s')}.")
    print(f"The first result against it: {ratio(firsts, floor)}")


if __name__ == "__main__":
    main()
