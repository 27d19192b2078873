"""The defaults that depend on other keys. Those that depend on the data stand in resolve.py."""

from typing import Any

from casn.algorithms.hyperparameters import Regime
from casn.training.defaults import EVALUATIONS, STEPS
from tune.spec.model import regime_of
from tune.spec.schema import Spec

ON_FEATURES: dict[str, Any] = {
    "algorithms": ["erm", "casn", "majority", "logistic", "boosting"],
    "seeds": [0, 1, 2, 3, 4],
    "search.trials": 3,
    "train.steps": STEPS,
    "train.eval_every": (STEPS - 1) // EVALUATIONS,
    "train.patience": "auto",
}
"""Where a backbone trains, DomainBed's protocol stands."""


def spec_defaults(spec: Spec) -> dict[str, Any]:
    if regime_of(spec) is not Regime.FEATURES:
        return {}
    if spec.data.text_column:
        return ON_FEATURES | {"algorithms": [*ON_FEATURES["algorithms"], "tfidf"]}
    return ON_FEATURES
