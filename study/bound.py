"""Where CaSN's bound M + 2·SF says something, and whether it then predicts the held-out error."""

import pandas as pd

import casn
from analysis.diagnostics.bounds import HELD_OUT_RISK, UPPER, is_vacuous, rank_correlation

ROWS = ("casn-base", "casn-irm", "casn-mmd", "wide-delta")
PLACE = ["algorithm", "test_domain", "seed", "trial", "step"]


def bound_trials(results: casn.Results) -> pd.DataFrame:
    """A line for each trial that has a bound, at the step that validation chose."""
    trials = results.trials[results.trials.algorithm.isin(ROWS)]
    return trials.merge(results.curves[[*PLACE, UPPER, HELD_OUT_RISK]], on=PLACE)


def informative_winners(trials: pd.DataFrame) -> dict[str, str]:
    """For each row, how many of its winners have a bound that is not vacuous."""
    return {
        str(row): f"{(~winners[UPPER].map(is_vacuous)).sum()} of {len(winners)}"
        for row, winners in trials[trials.selected].groupby("algorithm")
    }


def predictive_power(trials: pd.DataFrame) -> dict[str, str]:
    """Over the trials whose bound is not vacuous. A ρ is the median over the held-out domains."""
    usable = trials.assign(val_error=1 - trials.val_accuracy)[~trials[UPPER].map(is_vacuous)]

    def rho(predictor: str) -> str:
        found = pd.Series(
            [
                rank_correlation(list(its[predictor]), list(1 - its.test_accuracy))
                for _, its in usable.groupby("test_domain")
            ],
            dtype=float,
        ).dropna()
        return f"{found.median():+.2f}".replace("-", "−") if len(found) else "–"

    held = (usable[HELD_OUT_RISK] <= usable[UPPER]).sum()
    return {
        "Held-out risk within the bound": f"{held} of {len(usable)}",
        "ρ of the bound": rho(UPPER),
        "ρ of the validation error": rho("val_error"),
    }
