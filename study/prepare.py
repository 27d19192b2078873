"""Turn a data set's published files into the one file that its spec reads.

python study/prepare.py NAME FOLDER data

docs/results.md says which files FOLDER must hold.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat
from sklearn.datasets import load_svmlight_file

PROJECTS = ("equinox", "jdt", "lucene", "mylyn", "pde")
PHOTO_SOURCES = ("amazon", "Caltech10", "dslr", "webcam")
BATCHES_WITH_EVERY_GAS = (1, 2, 6, 8, 9)
SENSORS = [f"sensor{sensor}_{feature}" for sensor in range(1, 17) for feature in range(1, 9)]


def bugs(folder: Path, out: Path) -> None:
    tables = []
    for project in PROJECTS:
        table = pd.read_csv(folder / f"{project}.csv", sep=";").rename(columns=str.strip)
        # The counts of bugs by severity would give the label away.
        history = table.filter(like=":").rename(columns=lambda name: name.rstrip(":"))
        tables.append(history.assign(project=project, buggy=table.bugs > 0))
    pd.concat(tables).to_csv(out / "bugs.csv", index=False)


def rain(folder: Path, out: Path) -> None:
    table = pd.read_csv(folder / "Weather.csv")
    # The readings alone: the amount of precipitation would give the label away.
    readings = table.filter(regex="^(high|avg|low)_")
    rained = table.events.str.contains("Rain", na=False)
    readings.assign(city=table.city, rain=rained).to_csv(out / "rain.csv", index=False)


def office(folder: Path, out: Path) -> None:
    files = [loadmat(folder / f"{source}_SURF_L10.mat") for source in PHOTO_SOURCES]
    counts = np.concatenate([file["fts"] for file in files]).astype("float32")
    np.savez(
        out / "office.npz",
        x=counts / counts.sum(axis=1, keepdims=True),  # A larger photo has more of every count.
        y=np.concatenate([file["labels"].ravel() for file in files]),
        domain=np.repeat(PHOTO_SOURCES, [len(file["fts"]) for file in files]),
    )


def gas(folder: Path, out: Path) -> None:
    tables = []
    for batch in BATCHES_WITH_EVERY_GAS:
        x, y = load_svmlight_file(folder / f"batch{batch}.dat", n_features=len(SENSORS))
        names = pd.DataFrame({"batch": f"batch{batch}", "gas": y.astype(int)})
        tables.append(names.join(pd.DataFrame(x.toarray(), columns=SENSORS)))
    pd.concat(tables).to_csv(out / "gas.csv", index=False)


def main() -> None:
    recipes = {"bugs": bugs, "rain": rain, "office": office, "gas": gas}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("name", choices=recipes)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    recipes[options.name](options.folder, options.out)


if __name__ == "__main__":
    main()
