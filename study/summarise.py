"""Print the tables of some finished sweeps, and write every winner's settings.

python study/summarise.py runs/new/* --plot docs/study.png
"""

import argparse
from pathlib import Path

import pandas as pd
from plot import draw

import casn
from analysis.record.rows import VARIANTS
from analysis.tables.text import markdown_grid

TRIAL = ["algorithm", "test_domain", "seed", "trial"]
NO_SETTINGS = ["status", "selected", "seconds", "error", "key"]
M_ACTED = 0.5


def winners(results: casn.Results) -> pd.DataFrame:
    """Each cell's selected trial, with M at that trial's last evaluation."""
    last_m = results.curves.sort_values("step").groupby(TRIAL)["bound/m"].last()
    chosen = results.trials.query("selected").drop(columns=NO_SETTINGS)
    return chosen.join(last_m.rename("last_m"), on=TRIAL).convert_dtypes()


def differences(results: casn.Results, statistic: str, baseline: str) -> dict[str, str]:
    """Each row's difference from the baseline. Those with a clear sign are bold."""
    found = {}
    for one in results.verdicts(baseline=baseline).itertuples():
        if one.statistic == statistic:
            text = f"{one.difference:+.1f}"
            if one.verdict in ("better", "worse"):
                text = f"**{text}**"
            if pd.notna(one.low):
                text += f" [{one.low:+.1f}, {one.high:+.1f}]"
            found[str(one.algorithm)] = text.replace("-", "−")
    return found


def against_erm(results: casn.Results, statistic: str) -> dict[str, str]:
    scores = results.table()[statistic].filter(["majority", "erm"])
    own = {f"{row}'s score": f"{score:.1f}" for row, score in scores.items()}
    return own | differences(results, statistic, "erm")


def effect_of_m(results: casn.Results) -> dict[str, str]:
    last_m = winners(results).set_index("algorithm").last_m.loc[list(VARIANTS)]
    return {
        "casn-base minus casn-no-m": differences(results, "average", "casn-no-m")["casn-base"],
        f"Winners with M below {M_ACTED}": f"{(last_m < M_ACTED).sum()} of {len(last_m)}",
    }


def show(title: str, columns: dict[str, dict[str, str]]) -> None:
    body = pd.DataFrame(columns).fillna("").reset_index().to_numpy().tolist()
    print(f"## {title}\n\n{markdown_grid(['', *columns], body)}\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sweeps", type=Path, nargs="+")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--winners", type=Path, default=Path(__file__).parent / "winners")
    options = parser.parse_args()
    try:
        sweeps = {path.name: casn.load_results(path) for path in options.sweeps}
    except casn.ResultsError as error:
        parser.error(str(error))
    if unfinished := [name for name, results in sweeps.items() if not results.complete]:
        parser.error(f"Unfinished: {', '.join(unfinished)}. Run `casn sweep` again to resume.")

    for statistic in ("average", "worst"):
        show(statistic, {name: against_erm(one, statistic) for name, one in sweeps.items()})
    show("M", {name: effect_of_m(one) for name, one in sweeps.items()})
    if options.plot:
        draw(sweeps, options.plot)
    options.winners.mkdir(parents=True, exist_ok=True)
    for name, results in sweeps.items():
        winners(results).to_csv(options.winners / f"{name}.csv", index=False, float_format="%.6g")


if __name__ == "__main__":
    main()
