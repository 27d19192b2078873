"""Reading a sweep under another selection rule than its own."""

import shlex

from analysis.errors import ResultsError
from analysis.record.rules import RULES, Oracle, Rule, is_usable
from analysis.record.sweep import Record
from analysis.record.wording import listed


def under_rule(record: Record, selection: str | None) -> Record:
    """The record under that rule, if its runs allow it."""
    name = (selection or record.rule.name).lower()
    if name not in RULES:
        raise ResultsError(f"{selection} is not a selection rule. Choose from {', '.join(RULES)}.")
    if name == record.rule.name:
        return record
    rule, settings = RULES[name], record.manifest.settings
    _check_measured(record, rule)
    if settings.early_stopping:
        raise ResultsError(
            f"{name} needs whole runs, and {record.folder} stopped trials early. Run the spec with "
            f"--set selection={name} --set search.early_stopping=false and another --out."
        )
    if steered_by_test_data(record):
        raise ResultsError(
            f"In {record.folder}, the oracle's scores steered TPE, so a table under {name} would "
            f"have seen test data too. Run the spec with --set selection={name} and another --out."
        )
    view = record.under(rule)
    if rule.needs_other_runs:
        _check_other_runs(view)
    return view


def steered_by_test_data(record: Record) -> bool:
    settings = record.manifest.settings
    return settings.adaptive and RULES[settings.selection].uses_test_data


def _check_measured(record: Record, rule: type[Rule]) -> None:
    name, folder = rule.name, record.folder
    other = f"Choose another rule, such as {record.manifest.settings.selection}."
    if rule.needs_val_domains and not record.manifest.settings.val_domains:
        again = "" if record.from_domainbed else " Or set val_domains, and sweep to another --out."
        raise ResultsError(
            f"{name} needs domains that only validate, and {folder} has none. {other}{again}"
        )
    if rule.needs_whole_runs and not record.manifest.plan.holds_out:
        raise ResultsError(f"{name} needs a held-out domain, and {folder} has none. {other}")
    if rule.uses_test_data and (lacking := without_oracle(record)):
        raise ResultsError(
            f"{name} selects by the held-out domain's val rows, and in {folder} none were "
            f"scored for {listed(lacking)}. {other}"
        )


def _check_other_runs(view: Record) -> None:
    rule, folder = view.rule, view.folder
    if not view.manifest.splitter.nests:
        raise ResultsError(f"{rule} needs `train_on: others`, and {folder} has another.")
    if any(len(view.needs(cell)) < 2 for cell in view.cells):
        raise ResultsError(f"{rule} needs two training domains, and {folder} has one.")
    if view.manifest.settings.adaptive:
        raise ResultsError(
            f"{rule} needs every cell to try the same configurations, and {folder} used TPE. Run "
            f"the spec with --set selection={rule} --set search.method=random and another --out."
        )
    if not any(view.groups[group] for group in view.served):
        raise ResultsError(lacking_runs(view))


def without_oracle(record: Record) -> list[str]:
    """The held-out domains whose trials have no score for the oracle to select by."""
    trials = (one for its in record.cells.values() for one in its.values() if is_usable(one))
    return sorted({name for one in trials for name in Oracle.lacks(one)})


def lacking_runs(record: Record) -> str | None:
    """What to run for a rule that needs more than the sweep's own, if anything."""
    if record.rule.name == record.manifest.settings.selection:
        return None
    budgets = record.manifest.plan.budgets
    lacking = sum(budgets[group.row] - len(record.groups[group]) for group in record.served)
    if not lacking:
        return None
    if record.manifest.settings.patience:
        remedy = f"It needs whole runs: sweep with --set selection={record.rule} and another --out."
    elif record.from_domainbed:
        remedy = "Launch DomainBed's sweep again without --single_test_envs."
    else:
        here = record.folder.is_absolute()  # One that was read from MLflow may be on another host.
        command = f"casn sweep SPEC --out {shlex.quote(str(record.folder)) if here else 'DIR'}"
        remedy = f"`{command} --set selection={record.rule}` adds them."
        if any(len(record.needs(cell)) == 2 for cell in record.cells):
            remedy += " They train on one domain, so leave out the rows that need two, such as irm."
    return (
        f"{record.rule} needs {lacking:,} more runs, which each hold out a training domain too. "
        + remedy
    )
