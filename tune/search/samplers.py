"""Which configuration a trial gets. It depends on the seed and the trial's index,
and under TPE on the validation scores of earlier trials in its own cell."""

import itertools
import math
import random
from collections.abc import Callable, Sequence
from typing import Any

from analysis.record.rules import Rule
from analysis.record.schema import Trial, canonical
from casn.algorithms.hyperparameters import Choice, Hyperparameter, Search, Value
from casn.hashing import derive_seed
from tune.search.space import AlgorithmSpec

RANDOM_START = 5
"""TPE's first trials are random. Optuna's own 10 would be half of a usual budget."""


def default_config(row: AlgorithmSpec) -> dict[str, Any]:
    """The defaults, or the nearest values where the spec's space leaves them out."""
    return _config(row, lambda h: row.row.defaults[h.name])


def random_config(row: AlgorithmSpec, seed: int, index: int) -> dict[str, Any]:
    if index == 0:
        return default_config(row)
    return _config(row, lambda h: _draw(row, seed, index, h.name))


def random_batch_size(row: AlgorithmSpec, seed: int, index: int) -> int:
    """That of `random_config`, without its other draws. 0 for a row that takes no batches."""
    if "batch_size" not in row.space:
        return 0
    return int(
        _draw(row, seed, index, "batch_size") if index else default_config(row)["batch_size"]
    )


def _draw(row: AlgorithmSpec, seed: int, index: int, name: str) -> Value:
    # A stream for each name: all rows draw alike, and one range moves no other's draws.
    return row.space[name].draw(random.Random(derive_seed(seed, index, name)))


def grid_bound(row: AlgorithmSpec) -> int:
    """At least the grid's size, without building it."""
    return math.prod(len(_values(search)) for search in row.space.values())


def grid_configs(row: AlgorithmSpec) -> list[dict[str, Any]]:
    configs = {}
    for values in itertools.product(*map(_values, row.space.values())):
        point = dict(zip(row.space, values, strict=True))
        config = _config(row, lambda h: point[h.name])  # noqa: B023
        configs[canonical(config)] = config
    return list(configs.values())


def tpe_history_size(index: int, parallel: int) -> int:
    """How many of its cell's first trials the trial waits for and learns from."""
    known = index - parallel + 1
    return known if known >= RANDOM_START else 0


def new_study() -> Any:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(direction="maximize")


def tpe_config(
    row: AlgorithmSpec,
    seed: int,
    index: int,
    history: Sequence[Trial],
    rule: Rule,
    study: Any = None,
) -> dict[str, Any]:
    """Optuna's proposal after `history`, of which the cell's `study` may know the start.

    Each proposal has a new sampler, seeded by the trial. One that lived on would propose something
    else after a resume.
    """
    history = [trial for trial in history if trial.status != "failed"]
    if not history:
        return random_config(row, seed, index)
    import optuna

    study, states = study or new_study(), optuna.trial.TrialState
    distributions = {name: _distribution(search) for name, search in row.space.items()}
    study.sampler = optuna.samplers.TPESampler(n_startup_trials=0, seed=derive_seed(seed, index))
    for trial in history[len(study.get_trials(deepcopy=False, states=[states.COMPLETE])) :]:
        # A default can lie outside its search, as a weight decay of 0 does on a log scale.
        params = {k: row.space[k].nearest(v) for k, v in trial.hparams.items() if k in row.space}
        pick = rule.pick(trial)
        study.add_trial(
            optuna.trial.create_trial(
                params=params,
                distributions={name: distributions[name] for name in params},
                value=pick.merit if pick else -math.inf,
            )
        )
    asked = study.ask(distributions)
    proposal = asked.params
    study.tell(asked, state=states.FAIL)  # TPE passes over it. Its result comes from the record.
    return _config(row, lambda h: row.space[h.name].nearest(proposal[h.name]))


def _config(row: AlgorithmSpec, choose: Callable[[Hyperparameter], Value]) -> dict[str, Any]:
    config = row.fixed
    for h in row.hyperparameters:
        if h.applies(config):
            config[h.name] = choose(h)
    return config


def _values(search: Search) -> tuple[Value, ...]:
    assert isinstance(search, Choice), "a grid's rows hold no ranges"
    return search.values


def _distribution(search: Search) -> Any:
    from optuna import distributions

    if isinstance(search, Choice):
        return distributions.CategoricalDistribution(search.values)
    if search.integer:
        return distributions.IntDistribution(int(search.low), int(search.top), log=search.log)
    return distributions.FloatDistribution(search.low, search.high, log=search.log)
