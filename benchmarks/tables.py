"""Reading a large CSV table: CaSN against `pandas.read_csv`.

    python benchmarks/tables.py [--rows 1000000] [--repeats 2]

The table has 15 columns of numbers, one of them with gaps, two of categories, a label and a domain.
Each side runs in a process of its own, and is timed after its imports. CaSN reads and checks the
table as a sweep does; `data check` also looks for duplicates. A quarter of the rows shows how time
and memory grow. Memory is the process's peak, with its libraries.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from timing import arguments, hardware, positive, print_table, ratio, spread, take_turns

PROGRAM = """
import json, pathlib, re, sys, time
import pandas
import casn.data.tables.examples, casn.data.tables.read
from casn.data.check import check_dataset
from casn.data.open import open_dataset
from casn.data.options import DataOptions

path, start = sys.argv[1], time.perf_counter()
rows = len({call})
seconds = time.perf_counter() - start
# Unlike getrusage, this leaves out the peak of the process that started this one.
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(json.dumps([rows, seconds, int(peak) / 1024]))
"""
CALLS = {
    "pandas.read_csv": "pandas.read_csv(path)",
    "CaSN": "open_dataset(path).y",
    "casn data check": "check_dataset(path, DataOptions()).data.y",
}


def write_table(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    columns = {f"f{i}": pa.array(rng.normal(size=rows).round(5)) for i in range(14)}
    columns["dose"] = pa.array(rng.integers(100, size=rows), mask=rng.random(rows) < 0.2)
    for name, words in (
        ("sex", ["F", "M"]),
        ("ward", ["east", "west", "north"]),
        ("label", ["no", "yes"]),
        ("domain", [f"site{i}" for i in range(5)]),
    ):
        columns[name] = pa.array(words).take(rng.integers(len(words), size=rows))
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def measure(call: str, path: Path, rows: int) -> tuple[float, float]:
    """Seconds, and MiB."""
    output = subprocess.check_output([sys.executable, "-c", PROGRAM.format(call=call), path])
    read, seconds, memory = json.loads(output)
    if read != rows:
        raise SystemExit(f"{call} read {read:,} of {rows:,} rows.")
    return seconds, memory


def main() -> None:
    parser = arguments(__doc__, repeats=2)
    parser.add_argument("--rows", type=positive, default=1_000_000)
    options = parser.parse_args()
    print(hardware())
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for rows in (options.rows // 4, options.rows):
            write_table(path, rows)
            sides = {name: partial(measure, call, path, rows) for name, call in CALLS.items()}
            results = take_turns(sides, options.repeats)
            seconds = {name: [one[0] for one in runs] for name, runs in results.items()}
            lines += [
                [
                    f"{rows:,} ({path.stat().st_size / 1e6:.0f} MB)",
                    name,
                    spread(seconds[name], " s"),
                    ratio(seconds[name], seconds["pandas.read_csv"]),
                    f"{statistics.median(one[1] for one in runs):,.0f} MiB",
                ]
                for name, runs in results.items()
            ]
    print_table(["Rows", "Reader", "Time", "Against pandas", "Peak memory"], lines)


if __name__ == "__main__":
    main()
