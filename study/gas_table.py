"""Join the gas sensor batches that have all six gases into one CSV table.

python study/gas_table.py FOLDER data/gas.csv

FOLDER holds batch1.dat to batch10.dat of UCI's Gas Sensor Array Drift (Vergara et al., 2012).
"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_svmlight_file

BATCHES = (1, 2, 6, 8, 9)
FEATURES = [f"sensor{sensor}_{feature}" for sensor in range(1, 17) for feature in range(1, 9)]


def read_batch(folder: Path, batch: int) -> pd.DataFrame:
    x, y = load_svmlight_file(folder / f"batch{batch}.dat", n_features=len(FEATURES))
    names = pd.DataFrame({"batch": f"batch{batch}", "gas": y.astype(int)})
    return names.join(pd.DataFrame(x.toarray(), columns=FEATURES))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    table = pd.concat(read_batch(options.folder, batch) for batch in BATCHES)
    table.to_csv(options.output, index=False)


if __name__ == "__main__":
    main()
