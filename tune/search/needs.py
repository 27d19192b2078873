"""What a row or one of its training options needs from the rest of the spec."""

from collections.abc import Iterator, Mapping

from casn.algorithms.hyperparameters import Choice, Regime, Search
from casn.algorithms.learner import Learner
from casn.algorithms.reference import Reference
from casn.training.evaluation import evaluated_steps
from tune.spec.model import regime_of
from tune.spec.schema import Spec, spec_error

SWAD_EVALUATIONS = 50


def check_needs(
    spec: Spec, row: str, algorithm: type[Learner], space: Mapping[str, Search]
) -> None:
    """Refuse a row or an option that cannot act."""
    regime = regime_of(spec)
    if issubclass(algorithm, Reference) and regime is not Regime.FEATURES:
        raise spec_error(
            spec,
            f"{row} needs a table or frozen features, and cannot train a backbone. Remove it from "
            "`algorithms`, or set a pretrained model.backbone and `model.frozen: true`.",
        )
    if _tries(algorithm, space, "balance", "subgroups") and not spec.data.subgroup_column:
        raise spec_error(
            spec,
            "`balance: subgroups` needs each example's subgroup. Name their column in "
            "data.subgroup_column, or use `balance: classes`.",
        )
    if _longest_probe(algorithm, space) and regime is not Regime.FINE_TUNING:
        raise spec_error(
            spec,
            "probe_steps delays the fine-tuning of a pretrained backbone, and none is fine-tuned "
            "here. Remove it, or set a pretrained model.backbone and `model.frozen: false`.",
        )


def option_warnings(
    spec: Spec, algorithm: type[Learner], space: Mapping[str, Search]
) -> Iterator[str]:
    steps = spec.train.steps
    if (probe := _longest_probe(algorithm, space)) >= steps:
        yield (
            f"probe_steps reaches {probe} in a run of {steps} steps, so the backbone never trains "
            "there. Lower it, or raise train.steps."
        )
    stretches = len(evaluated_steps(steps, spec.train.eval_every)) - 1
    if _tries(algorithm, space, "averaging", "swad") and stretches < SWAD_EVALUATIONS / 2:
        fix = f"Set train.eval_every to {steps // SWAD_EVALUATIONS}"
        yield (
            f"swad wants about {SWAD_EVALUATIONS} evaluations to see where the validation loss "
            f"is low, and has {stretches} after step 0. "
            f"{fix if steps >= SWAD_EVALUATIONS else 'Raise train.steps'}, or use sma."
        )


def _tries(algorithm: type[Learner], space: Mapping[str, Search], name: str, value: str) -> bool:
    return name in space and not algorithm._declares(name) and space[name].nearest(value) == value


def _longest_probe(algorithm: type[Learner], space: Mapping[str, Search]) -> int:
    search = None if algorithm._declares("probe_steps") else space.get("probe_steps")
    if search is None:
        return 0
    return max(map(int, search.values)) if isinstance(search, Choice) else int(search.top)
