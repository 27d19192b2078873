"""The lines that open a sweep and a dry run."""

from analysis.record.schema import domain_label
from analysis.record.wording import wrapped
from casn.data.problems import listed
from tune.sweep import Sweep

SEARCHES = {"random": "a random search", "grid": "a grid", "tpe": "Optuna's TPE search"}


def describe_plan(sweep: Sweep) -> str:
    """What a sweep compares, and how."""
    plan = sweep.plan
    held_out = [domain_label(domains) for domains in plan.test_domains]
    if not plan.holds_out:
        how = "No domain is held out: each is scored on its own test examples."
    else:
        turns = f" ({len(held_out):,} in turn)" if len(held_out) > 1 else ""
        how = f"Domains to hold out of training and score: {listed(held_out, 8)}{turns}"
    seeds, more = sweep.spec.seeds, ""
    if not isinstance(seeds, list):
        more = f", and up to {seeds.at_most} until the averages are known to ±{seeds.within:g}"
    lines = [
        f"Data: {sweep.data.name}",
        *(f"Note: {note}." for note in sweep.data.notes),
        f"Algorithms: {listed(list(plan.budgets), 12)}",
        how,
        f"Seeds: {listed(list(map(str, plan.seeds)), 8)}{more}",
        f"A trial is one training run, with settings from {SEARCHES[sweep.spec.search.method]}.",
    ]
    return "\n".join(map(wrapped, lines))
