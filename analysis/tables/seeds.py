"""`seeds: {within: …}`: how many seeds a sweep needs for intervals of that width."""

import math
from dataclasses import replace

from analysis.record.sweep import Record
from analysis.selection.outcomes import count_trials, is_complete
from analysis.tables.answer import Answer
from analysis.tables.build import Table, build_table
from analysis.tables.significance import compare, error_rate

FIRST_SEEDS = 5


def seeds_needed(table: Table, within: float, at_most: int) -> int:
    """How many the sweep should have next, which may be as many as it has.

    It reads the widths of the intervals that the answer is about, and never where they lie.
    """
    from analysis.tables.intervals import t_quantile

    (comparison,), now = compare([table]), table.seeds
    averages = [one.average for one in Answer(comparison).asked]
    widest = max(averages, key=lambda one: one.half_width, default=None)
    if widest is None:
        return now
    tail = error_rate(table, comparison.family if widest.interval == "joint" else 1) / 2

    def foreseen(seeds: int) -> float:
        ratio = t_quantile(seeds, tail) / t_quantile(now, tail)
        return widest.half_width * ratio * math.sqrt(now / seeds)

    # A few seeds can overstate the noise a lot, so they at most double.
    most = max(now, min(at_most, 2 * now))
    return next((seeds for seeds in range(now, most) if foreseen(seeds) <= within), most)


def with_more_seeds(record: Record) -> Record | None:
    """The sweep with the seeds of its next round. None unless it is complete and needs more."""
    manifest, asked = record.manifest, record.manifest.spec.get("seeds")
    if not isinstance(asked, dict) or not is_complete(count_trials(record.planned(), record.size)):
        return None
    seeds = list(range(seeds_needed(build_table(record), **asked)))
    if seeds == manifest.plan.seeds:
        return None
    manifest = replace(manifest, plan=replace(manifest.plan, seeds=seeds))
    return Record(record.folder, manifest, record.everything())
