"""Print the study's tables, and write its plot and every winner's settings.

python study/summarise.py runs/study

The folder holds a sweep folder for each file of study/specs, under that file's name.
"""

import argparse
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from bound import bound_trials, informative_winners, predictive_power
from plot import draw

import casn
from analysis.sources.open import open_record
from analysis.tables.build import build_table
from analysis.tables.significance import BETTER, WORSE, Comparison, Difference, compare
from analysis.tables.text import markdown_grid

HERE = Path(__file__).resolve().parent
TITLES = {
    "pacs": "PACS",
    "heart": "Heart",
    "diabetes": "Diabetes",
    "sentences": "Sentences",
    "digits": "Digits",
    "gas": "Gas",
    "colored-mnist": "ColoredMNIST",
}
ALSO_UNDER_ORACLE = "colored-mnist"
ABLATION, WITH_M = "casn-no-m", ("casn-base", "wide-delta")
NO_SETTINGS = ["status", "selected", "val_accuracy", "test_accuracy", "seconds", "error", "key"]


def comparisons(folders: Mapping[str, Path], baseline: str) -> dict[str, Comparison]:
    """Each sweep by itself, as `casn report` judges it."""
    tables = {TITLES[name]: build_table(open_record(path)) for name, path in folders.items()}
    if path := folders.get(ALSO_UNDER_ORACLE):
        tables[f"{TITLES[ALSO_UNDER_ORACLE]}, oracle"] = build_table(open_record(path), "oracle")
    return {title: compare([table], baseline)[0] for title, table in tables.items()}


def difference_text(found: Difference) -> str:
    if found.estimate is None:
        return "missing"
    text = f"{found.estimate:+.1f}"
    if found.verdict in (BETTER, WORSE):
        text = f"**{text}**"
    if found.low is not None:
        text += f" [{found.low:+.1f}, {found.high:+.1f}]"
    return text.replace("-", "−")


def differences(comparison: Comparison, statistic: str) -> dict[str, str]:
    """The baseline's own `average` or `worst`, then each row's difference from it."""
    lines = {line.row: line for line in comparison.table.lines}
    return {comparison.baseline: f"{getattr(lines[comparison.baseline], statistic).mean:.1f}"} | {
        one.row: difference_text(getattr(one, statistic))
        for one in comparison.contrasts
        if not lines[one.row].combined
    }


def show(title: str, frame: pd.DataFrame) -> None:
    body = frame.fillna("").reset_index().to_numpy().tolist()
    print(f"## {title}\n\n{markdown_grid(['', *frame.columns], body)}\n")


def winners(sweeps: Mapping[str, casn.Results]) -> pd.DataFrame:
    trials = pd.concat({name: one.trials for name, one in sweeps.items()}, names=["dataset", None])
    return trials[trials.selected].drop(columns=NO_SETTINGS).droplevel(1).convert_dtypes()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plot", type=Path, default=HERE.parent / "docs" / "study.png")
    parser.add_argument("--winners", type=Path, default=HERE / "winners.csv")
    parser.add_argument("--only", choices=TITLES, action="append", help="by default all data sets")
    options = parser.parse_args()
    folders = {name: options.folder / name for name in options.only or TITLES}
    try:
        sweeps = {name: casn.load_results(path) for name, path in folders.items()}
    except casn.ResultsError as error:
        parser.error(str(error))
    if unfinished := [name for name, results in sweeps.items() if not results.complete]:
        parser.error(f"Unfinished: {', '.join(unfinished)}. Run `casn sweep` again to resume.")

    def table(found: Mapping[str, Comparison], statistic: str) -> pd.DataFrame:
        columns = {title: pd.Series(differences(one, statistic)) for title, one in found.items()}
        return pd.concat(columns, axis=1)

    against_erm = comparisons(folders, "erm")
    averages = table(against_erm, "average")
    show("Average, against ERM", averages)
    show("Worst domain, against ERM", table(against_erm, "worst"))
    against_ablation = table(comparisons(folders, ABLATION), "average")
    show(f"Average, against {ABLATION}", against_ablation.loc[list(WITH_M)])
    trials = {TITLES[name]: bound_trials(results) for name, results in sweeps.items()}
    for title, measure in (
        ("Winners whose bound is not vacuous", informative_winners),
        ("Trials whose bound is not vacuous", predictive_power),
    ):
        show(title, pd.DataFrame({name: measure(its) for name, its in trials.items()}))
    # The majority class lies so far below the others that it would squeeze them together.
    draw(against_erm, list(averages.index.drop(["erm", "majority"], errors="ignore")), options.plot)
    winners(sweeps).to_csv(options.winners)


if __name__ == "__main__":
    main()
